"""NVRTC needs no card, so every kernel is compiled for every supported generation here."""

import os
import re
from importlib.util import find_spec

import pytest

from cuzk.backends import compiler
from cuzk.backends.compiler import KERNELS, MODULES, compile_module, run_nvrtc
from cuzk.errors import DeviceError, ResourceError

pytestmark = pytest.mark.skipif(
    not find_spec("cupy") and not os.environ.get("REQUIRE_PROGRAMS"), reason="needs cuzk[cuda13]"
)

ARCHITECTURES = 75, 86, 89, 90, 120
SLOW = "g1", "g2", "derive", "vectors"
BUILDS = [
    pytest.param(module, each, marks=[pytest.mark.long] * (each != 90 or module in SLOW))
    for module in MODULES
    for each in ARCHITECTURES
]


# Registers a thread, which decide how many blocks fit a multiprocessor, and bytes spilled.
BUDGETS = {"g1": (168, 512), "g2": (255, 2048), "ntt": (85, 128), "sorting": (64, 0)}
# G2's XYZZ loop, which two kernels share, spills a little more on sm_120.
KNOWN_SPILLS = {("g2", 120, name): 2304 for name in ("add_stretches", "add_listed_stretches")}
UNTUNED = 255, 4096
PTXAS_REPORT = re.compile(
    r"Function properties for (\w+)\n.*?(\d+) bytes spill stores.*\n.*Used (\d+) registers"
)


@pytest.mark.parametrize(("module", "architecture"), BUILDS)
def test_every_kernel_compiles_without_warnings_and_within_its_registers(module, architecture):
    code, log = run_nvrtc(module, architecture, "--ptxas-options=--verbose")
    assert not [line for line in log.splitlines() if "warning" in line]

    kernels = PTXAS_REPORT.findall(log)
    source = (KERNELS / MODULES[module][0]).read_text("utf-8").split("#ifndef __CUDACC__")[0]
    names = re.findall(r"^\w*KERNEL\((?:\d+, )*(\w+)[,)]", source, re.MULTILINE)
    assert names and set(names) <= {name for name, *_ in kernels}
    assert all(f".text.{name}\0".encode() in code for name in names)

    most_registers, most_spilled = BUDGETS.get(module, UNTUNED)
    for name, spilled, registers in kernels:
        # The others ask for one block, and so may have every register.
        bounded = name.endswith(("_pass", "_pairs", "_stretches", "_heads", "_buckets"))
        assert int(registers) <= (most_registers if bounded else 255), name
        assert int(spilled) <= KNOWN_SPILLS.get((module, architecture, name), most_spilled), name


def test_a_launch_has_room_for_every_kernel_s_arguments():
    from cuzk.backends.cuda import _MOST_ARGUMENTS

    sources = "".join(path.read_text("utf-8") for path in KERNELS.glob("*.cu"))
    signatures = re.findall(r"^\w*KERNEL\(([^)]*)\)", sources, re.MULTILINE)
    assert max(len(each.split(",")) for each in signatures) <= _MOST_ARGUMENTS


def test_a_launch_bound_that_a_card_ignores_warns_and_still_compiles(tmp_path, monkeypatch):
    source = 'extern "C" __global__ __launch_bounds__(128, 16) void idle() {}'
    (tmp_path / "idle.cu").write_text(source)
    monkeypatch.setitem(MODULES, "idle", (str(tmp_path / "idle.cu"),))
    assert "warning" in run_nvrtc("idle", 86)[1]
    assert b".text.idle" in compile_module("idle", 86)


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
