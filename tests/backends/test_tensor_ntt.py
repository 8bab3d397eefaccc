"""The NTT's passes for tensor cores, on an emulated card. On a real one, test_ntt.py runs them."""

import ctypes
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from cuzk.backends.cpu import CpuDevice
from cuzk.backends.cuda.compiler import KERNELS
from cuzk.backends.device import as_words
from cuzk.backends.ntt import TWIDDLE_BYTES, Transforms
from cuzk.backends.workspace import Workspace
from cuzk.field import R, to_scalars
from tests.backends.test_ntt import scalars


class EmulatedCard(CpuDevice):
    tensor_cores = True

    def __init__(self, library):
        super().__init__(1)
        self.library, self.emulated = ctypes.CDLL(str(library)), set()

    def launch(self, kernel, items, *arguments):
        module, name = kernel.split(".")
        if module != "tensor_ntt":
            return super().launch(kernel, items, *arguments)
        words = (ctypes.c_uint64 * len(arguments))(*as_words(arguments))
        getattr(self.library, f"emulate_{name}")(ctypes.c_uint64(items), words)
        self.emulated.add(name)


@pytest.fixture(scope="module")
def card(tmp_path_factory):
    folder = shutil.copytree(KERNELS, tmp_path_factory.mktemp("emulated") / "kernels")
    shutil.copytree(Path(__file__).with_name("emulation"), folder, dirs_exist_ok=True)
    flags = "-std=c++17 -O1 -shared -fPIC -fno-strict-aliasing -DCUZK_GPU_LIMBS"
    flags += " -I. -include kernel.hpp"
    command = [os.environ.get("CXX", "c++"), *flags.split(), "-xc++", "tensor_ntt.cu", "-o", "k.so"]
    subprocess.run(command, cwd=folder, check=True)
    return EmulatedCard(folder / "k.so")


def after_each_transform(device, values):
    space = Workspace(device, device.allocate(TWIDDLE_BYTES + 3 * values.nbytes + (1 << 20)))
    ntt = Transforms(space, space.take(TWIDDLE_BYTES))
    x, y = space.put(values), space.put(values[::-1].copy())
    for transform, more in (
        (ntt.differentiate, ()),
        (ntt.interpolate, ()),
        (ntt.evaluate_on_coset, ()),
        (ntt.interpolate_product_on_coset, (y,)),
    ):
        transform(space, x, *more)
        yield device.download(x)()


@pytest.mark.parametrize(
    ("bits", "pattern"),
    [
        (10, None),
        (12, None),
        (10, [R - 1]),
        (10, [0, 0, R - 1, R - 1]),
    ],
    ids=["random", "three more stages", "largest", "alternating"],
)
@pytest.mark.slow
def test_tensor_cores_give_the_same_transforms(card, bits, pattern):
    values = to_scalars(pattern * (2**bits // len(pattern)) if pattern else scalars(2**bits, bits))
    both = (after_each_transform(device, values) for device in (card, CpuDevice(1)))
    for found, expected in zip(*both, strict=True):
        assert np.array_equal(found, expected)
    assert card.emulated == {"split_pass", "merge_pass", "weigh_pass"}
