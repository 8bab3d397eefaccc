"""Finding the devices that the settings ask for."""

import logging
from dataclasses import dataclass

from cuzk.backends.cpu import CpuDevice
from cuzk.backends.device import Device
from cuzk.errors import InputError, ResourceError
from cuzk.settings import EngineSettings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LogicalDevice:
    device: Device
    card: int | None = None
    """The CUDA ordinal, which two logical devices may share. None for the CPU."""
    helper: bool = False
    """The CPU beside cards, which has work only when B_G2 is placed on it."""
    bus_id: str | None = None
    """Where NVML finds the card."""


def open_devices(settings: EngineSettings) -> list[LogicalDevice]:
    """The CPU alone, or the cards and then their helper."""
    host = CpuDevice(settings.threads)
    if settings.backend == "cpu":
        return [LogicalDevice(host)]
    cards, why_none = count_cards()
    if not cards:
        return _without_cards(settings, host, why_none)
    if devices := _open_cards(settings, cards, host):
        return [*devices, LogicalDevice(CpuDevice(settings.threads), helper=True)]
    return _without_cards(settings, host, "every card is too old")


def _without_cards(settings: EngineSettings, host: CpuDevice, why: str) -> list[LogicalDevice]:
    if settings.backend == "cuda":
        raise ResourceError(f"the CUDA backend cannot run: {why}")
    log.warning("Proving on the CPU, with %d threads: %s.", host.threads, why)
    return [LogicalDevice(host)]


def _open_cards(settings: EngineSettings, cards: int, host: CpuDevice) -> list[LogicalDevice]:
    """A card that is too old, such as one that only drives a display, is left out unless the
    settings name it."""
    from cuzk.backends.cuda.card import CudaDevice, OldCardError

    ordinals = settings.devices or range(cards)
    if missing := [ordinal for ordinal in ordinals if not 0 <= ordinal < cards]:
        raise InputError(f"there is no card {missing[0]}: this host has cards 0 to {cards - 1}")
    devices = []
    for position, ordinal in enumerate(ordinals):
        name = f"cuda:{ordinal}" + "'" * ordinals[:position].count(ordinal)
        try:
            card = CudaDevice(ordinal, name, host, settings.cache)
            devices.append(LogicalDevice(card, ordinal, bus_id=card.bus_id))
        except OldCardError as error:
            if settings.devices:
                raise
            log.warning("Skipping a card: %s.", error)
    return devices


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
