"""Meeting a card for the first time. This needs CuPy and NVRTC, but no card."""

import pytest

from cuzk.backends.compiler import compile_module
from cuzk.engine import Engine, EngineSettings, devices
from cuzk.errors import InputError, ResourceError

pytest.importorskip("cupy")


def test_kernels_are_cached_by_architecture_and_a_damaged_entry_is_compiled_again(tmp_path):
    from cupy_backends.cuda.libs import nvrtc

    try:
        nvrtc.getVersion()
    except RuntimeError:
        pytest.skip("needs NVRTC")
    code = compile_module("sorting", 75, tmp_path)
    [entry] = tmp_path.iterdir()
    written = entry.stat().st_ino
    assert compile_module("sorting", 75, tmp_path) == code and entry.stat().st_ino == written
    entry.write_bytes(entry.read_bytes()[:-100])
    assert len(compile_module("sorting", 75, tmp_path)) == len(code)
    assert compile_module("sorting", 86, tmp_path) != code and len(list(tmp_path.iterdir())) == 2


def test_a_card_that_is_too_old_or_absent_is_named_at_start_up(monkeypatch):
    from cuzk.backends import cuda

    volta = {"name": b"Tesla V100", "major": 7, "minor": 0}
    monkeypatch.setattr(devices, "count_cards", lambda: (1, ""))
    monkeypatch.setattr(cuda.runtime, "getDeviceProperties", lambda _: volta)
    monkeypatch.setattr(cuda.runtime, "driverGetVersion", lambda: 12040)
    with pytest.raises(ResourceError, match="Tesla V100 is sm_70; cuzk needs sm_75"):
        Engine().start()
    with pytest.raises(InputError, match="there is no card 1"):
        Engine(EngineSettings(devices=(1,))).start()
