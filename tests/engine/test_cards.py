"""Meeting a card for the first time. This needs CuPy and NVRTC, but no card."""

import pytest

from cuzk.backends.cuda.compiler import compile_module
from cuzk.backends.cuda.launch_shapes import PUBLISHED
from cuzk.engine import EngineSettings, devices
from cuzk.errors import DeviceLostError, InputError, OutOfMemoryError, ResourceError

pytest.importorskip("cupy")


def test_kernels_are_cached_by_architecture_and_a_damaged_entry_is_compiled_again(tmp_path):
    from cupy_backends.cuda.libs import nvrtc

    try:
        nvrtc.getVersion()
    except RuntimeError:
        pytest.skip("needs NVRTC")
    code = compile_module("sorting", PUBLISHED[75], tmp_path)
    [entry] = tmp_path.iterdir()
    written = entry.stat().st_ino
    assert (
        compile_module("sorting", PUBLISHED[75], tmp_path) == code
        and entry.stat().st_ino == written
    )
    entry.write_bytes(entry.read_bytes()[:-100])
    assert len(compile_module("sorting", PUBLISHED[75], tmp_path)) == len(code)
    assert (
        compile_module("sorting", PUBLISHED[86], tmp_path) != code
        and len(list(tmp_path.iterdir())) == 2
    )


@pytest.fixture
def cards(monkeypatch):
    """Makes the driver report cards of these compute capabilities."""
    from cuzk.backends.cuda import card as cuda

    def report(*majors):
        def properties(ordinal):
            return {
                "name": b"Some card",
                "major": majors[ordinal],
                "minor": 0,
                **dict.fromkeys(("pciDomainID", "pciBusID", "pciDeviceID"), ordinal),
                "multiProcessorCount": 1,
            }

        monkeypatch.setattr(devices, "count_cards", lambda: (len(majors), ""))
        monkeypatch.setattr(cuda.runtime, "getDeviceProperties", properties)
        monkeypatch.setattr(cuda.runtime, "deviceGetAttribute", lambda *_: 1024)
        monkeypatch.setattr(cuda.runtime, "driverGetVersion", lambda: 12040)

    return report


def opened(**settings):
    return [each.card for each in devices.open_devices(EngineSettings(**settings))]


def test_an_old_card_is_skipped_with_a_warning_unless_it_is_named(cards, caplog):
    cards(6, 8)
    assert opened() == [1, None]
    assert "card 0, Some card, is sm_60; cuzk needs sm_75" in caplog.text
    with pytest.raises(ResourceError, match="card 0, Some card, is sm_60; cuzk needs sm_75"):
        opened(devices=(0, 1))
    with pytest.raises(InputError, match="there is no card 2"):
        opened(devices=(2,))


def test_a_host_with_only_old_cards_proves_on_the_cpu_unless_told_not_to(cards, caplog):
    cards(7)
    assert opened() == [None] and "every card is too old" in caplog.text
    with pytest.raises(ResourceError, match="cannot run: every card is too old"):
        opened(backend="cuda")


@pytest.mark.parametrize("status", [1, 2, 801], ids=["invalid", "no memory", "not supported"])
def test_memory_that_cannot_be_pinned_is_used_as_it_is(cards, monkeypatch, caplog, status):
    from cuzk.backends.cuda import card as cuda

    def refuse(*_):
        error = cuda.runtime.CUDARuntimeError.__new__(cuda.runtime.CUDARuntimeError)
        error.status = status
        raise error

    cards(8)
    device = devices.open_devices(EngineSettings())[0].device
    monkeypatch.setattr(cuda.runtime, "hostRegister", refuse)
    monkeypatch.setattr(cuda.runtime, "deviceSynchronize", lambda: None)
    assert [device.allocate_host(4096, pinned=True).size for _ in range(2)] == [4096, 4096]
    assert caplog.text.count("Memory cannot be pinned") == 1

    monkeypatch.setattr(cuda.runtime, "deviceSynchronize", refuse)
    with pytest.raises((DeviceLostError, OutOfMemoryError)):
        device.allocate_host(4096, pinned=True)
