"""NVRTC needs no card, so every kernel is compiled for every supported generation here."""

import os
import re
from importlib.util import find_spec

import pytest

from cuzk.backends import compiler
from cuzk.backends.compiler import KERNELS, MODULES, compile_module
from cuzk.errors import DeviceError, ResourceError

pytestmark = pytest.mark.skipif(
    not find_spec("cupy") and not os.environ.get("REQUIRE_PROGRAMS"), reason="needs cuzk[cuda13]"
)

ARCHITECTURES = 75, 86, 89, 90, 120
SLOW = "g2", "derive", "vectors"
BUILDS = [
    pytest.param(module, each, marks=[pytest.mark.long] * (each != 90 or module in SLOW))
    for module in MODULES
    for each in ARCHITECTURES
]


@pytest.mark.parametrize(("module", "architecture"), BUILDS)
def test_every_kernel_compiles(module, architecture):
    source = (KERNELS / MODULES[module][0]).read_text("utf-8").split("#ifndef __CUDACC__")[0]
    names = re.findall(r"^\w*KERNEL\((?:\d+, \d+, )?(\w+),", source, re.MULTILINE)
    assert names
    code = compile_module(module, architecture)
    assert all(f".text.{name}\0".encode() in code for name in names)


def test_stale_or_damaged_code_is_never_used(tmp_path, monkeypatch):
    code = compile_module("sorting", 90, tmp_path)
    [cached] = tmp_path.iterdir()
    cached.write_bytes(cached.read_bytes()[:-100])
    assert compile_module("sorting", 90, tmp_path) == code

    compile_module("sorting", 75, tmp_path)
    monkeypatch.setattr(compiler, "source_hash", lambda: "edited")
    compile_module("sorting", 90, tmp_path)
    assert len(list(tmp_path.iterdir())) == 3


def test_a_card_that_nvrtc_does_not_know_is_named():
    with pytest.raises(DeviceError, match="sm_11"):
        compile_module("sorting", 11)


def test_a_missing_nvrtc_is_explained(monkeypatch):
    def missing():
        raise RuntimeError("libnvrtc.so.13: no such file")

    monkeypatch.setattr("cupy_backends.cuda.libs.nvrtc.getVersion", missing)
    with pytest.raises(ResourceError, match="install cuzk"):
        compile_module("sorting", 90)
