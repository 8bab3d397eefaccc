"""NVRTC needs no card, so every kernel is compiled for every supported generation here."""

import os
import re
from importlib.util import find_spec

import pytest

from cuzk.backends.cuda import compiler
from cuzk.backends.cuda.compiler import KERNELS, MODULES, PLAIN_MODULES, compile_module, run_nvrtc
from cuzk.backends.cuda.launch_shapes import PUBLISHED, Multiprocessor
from cuzk.errors import DeviceError, ResourceError

pytestmark = pytest.mark.skipif(
    not find_spec("cupy") and not os.environ.get("REQUIRE_PROGRAMS"),
    reason="needs cuzk[cuda12] or cuzk[cuda13]",
)

HOT = "g1", "g2", "ntt", "tensor_ntt", "sorting"
# Compiling takes minutes. So the modules that fill no card are left out for sm_80, 86 and 100,
# which are close to others, and the second builds of G1 and G2 have one GeForce generation.
ARCHITECTURES = dict.fromkeys(MODULES, (75, 89, 90, 120)) | dict.fromkeys(HOT, tuple(PUBLISHED))
ARCHITECTURES |= dict.fromkeys(PLAIN_MODULES, (86,))
ARCHITECTURES["tensor_ntt"] = [each for each in PUBLISHED if PUBLISHED[each].tensor_cores]
QUICK = "ntt", "tensor_ntt", "sorting", "matrix"
BUILDS = [
    pytest.param(
        module,
        each,
        id=f"{module}-sm_{each}",
        marks=[pytest.mark.long] * (each != 89 or module not in QUICK),
    )
    for module in MODULES
    for each in ARCHITECTURES[module]
]

# The kernels that take a proof's time, and the threads of each that must fit a multiprocessor.
# Those of the additions and the NTT are all that their registers allow.
HOT_KERNEL = re.compile(r"_(pass|pairs|stretches|heads|buckets)$")
LEAST_THREADS = {"g1": 384, "g2": 256, "ntt": 512, "tensor_ntt": 512, "sorting": 1024}
MOST_SPILLED = {"g1": 576, "g2": 2304, "ntt": 128, "tensor_ntt": 256, "sorting": 0}
UNTUNED_SPILLS = 4096
PTXAS_REPORT = re.compile(
    r"Function properties for (\w+)\n.*?(\d+) bytes spill stores.*\n"
    r".*Used (\d+) registers(?:.*?(\d+) bytes smem)?"
)


def threads_of_a_block(module, kernel, card):
    """As the source's launch bounds have it."""
    sorting = {"group_pass": 512 if card.shared_bytes > 130 << 10 else 1024, "count_pass": 512}
    others = {"ntt": 512, "tensor_ntt": 256, "sorting": sorting.get(kernel, 1024)}
    return others.get(module, 128)


@pytest.mark.parametrize(("module", "architecture"), BUILDS)
def test_every_kernel_compiles_without_warnings_and_the_hot_ones_fill_the_card(
    module, architecture
):
    card, family = PUBLISHED[architecture], module.removesuffix("_plain")
    code, log = run_nvrtc(module, card, "--ptxas-options=--verbose")
    assert not [line for line in log.splitlines() if "warning" in line]

    kernels = PTXAS_REPORT.findall(log)
    source = (KERNELS / MODULES[module][0]).read_text("utf-8").split("#ifndef __CUDACC__")[0]
    names = re.findall(r"^\w*KERNEL\((?:[\dA-Z][^,]*, )*([a-z]\w+)[,)]", source, re.MULTILINE)
    assert names and set(names) <= {name for name, *_ in kernels}
    assert all(f".text.{name}\0".encode() in code for name in names)

    for name, spilled, registers, declared in kernels:
        assert int(spilled) <= MOST_SPILLED.get(family, UNTUNED_SPILLS), name
        if family in HOT and HOT_KERNEL.search(name):
            threads = threads_of_a_block(family, name, card)
            size = int(declared or 0) + card.tile_bytes(f"{family}.{name}")
            blocks = card.resident_blocks(threads, int(registers), size)
            assert blocks * threads >= LEAST_THREADS[family], name


@pytest.mark.long
def test_nvrtc_is_the_one_that_cupy_was_built_for():
    """Otherwise a run meant for CUDA 12 could quietly compile with 13."""
    from cupy_backends.cuda.api import driver
    from cupy_backends.cuda.libs import nvrtc

    assert nvrtc.getVersion()[0] == driver.get_build_version() // 1000


def test_a_launch_bound_that_a_card_ignores_warns_and_still_compiles(tmp_path, monkeypatch):
    source = 'extern "C" __global__ __launch_bounds__(128, 16) void idle() {}'
    (tmp_path / "idle.cu").write_text(source)
    monkeypatch.setitem(MODULES, "idle", (str(tmp_path / "idle.cu"),))
    assert "warning" in run_nvrtc("idle", PUBLISHED[86])[1]
    assert b".text.idle" in compile_module("idle", PUBLISHED[86])


def test_stale_or_damaged_code_is_never_used(tmp_path, monkeypatch):
    code = compile_module("sorting", PUBLISHED[90], tmp_path)
    [cached] = tmp_path.iterdir()
    cached.write_bytes(cached.read_bytes()[:-100])
    assert compile_module("sorting", PUBLISHED[90], tmp_path) == code

    compile_module("sorting", PUBLISHED[75], tmp_path)
    monkeypatch.setattr(compiler, "source_hash", lambda: "edited")
    compile_module("sorting", PUBLISHED[90], tmp_path)
    assert len(list(tmp_path.iterdir())) == 3


def test_a_card_that_nvrtc_does_not_know_is_named():
    with pytest.raises(DeviceError, match="sm_11"):
        compile_module("sorting", Multiprocessor(11, 16 << 10, 768))


def test_a_missing_nvrtc_is_explained(monkeypatch):
    def missing():
        raise RuntimeError("libnvrtc.so.13: no such file")

    monkeypatch.setattr("cupy_backends.cuda.libs.nvrtc.getVersion", missing)
    with pytest.raises(ResourceError, match="install cuzk"):
        compile_module("sorting", PUBLISHED[90])
