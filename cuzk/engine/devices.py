"""Finding the devices that the settings ask for."""

import logging

from cuzk.backends.cpu import CpuDevice
from cuzk.backends.device import Device
from cuzk.engine.settings import EngineSettings
from cuzk.errors import InputError, ResourceError

log = logging.getLogger(__name__)


def open_devices(settings: EngineSettings) -> list[Device]:
    host = CpuDevice(settings.threads)
    if settings.backend == "cpu":
        return [host]
    cards, why_none = count_cards()
    if not cards:
        if settings.backend == "cuda":
            raise ResourceError(f"the CUDA backend cannot run: {why_none}")
        log.warning("Proving on the CPU, with %d threads: %s.", host.threads, why_none)
        return [host]

    from cuzk.backends.cuda import CudaDevice

    ordinals = settings.devices or range(cards)
    if missing := [ordinal for ordinal in ordinals if not 0 <= ordinal < cards]:
        raise InputError(f"there is no card {missing[0]}: this host has cards 0 to {cards - 1}")
    return [
        CudaDevice(
            ordinal,
            f"cuda:{ordinal}" + "'" * ordinals[:position].count(ordinal),
            host,
            settings.cache,
        )
        for position, ordinal in enumerate(ordinals)
    ]


def count_cards() -> tuple[int, str]:
    """How many NVIDIA cards can be used, and why not if there are none."""
    try:
        from cupy_backends.cuda.api import runtime
    except ImportError:
        return 0, "CuPy is not installed (for a GPU, install cuzk[cuda12] or cuzk[cuda13])"
    try:
        return runtime.getDeviceCount(), "no NVIDIA card is visible"
    except RuntimeError as error:
        return 0, f"no usable NVIDIA card or driver was found ({error})"
