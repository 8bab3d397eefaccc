"""Reads one card's sensors. A value that the card or its driver does not report is None."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

THROTTLING = {"power": 0x04 | 0x80, "temperature": 0x20 | 0x40, "hardware": 0x08}
"""NVML's bits for each reason why a busy card runs below its clock."""
_IDLE = 0x01
_UNNAMED = "a process outside this container"


class Process(NamedTuple):
    name: str
    pid: int | None


class Reading(NamedTuple):
    at: float
    watts: float | None
    joules: float | None
    """The card's counter, which starts when the driver is loaded."""
    clock_mhz: int | None
    idle: bool
    throttling: tuple[str, ...] | None


class Condition(NamedTuple):
    """What changes slowly, or costs more to read."""

    celsius: int | None
    limit_watts: float | None
    top_clock_mhz: int | None
    memory_clock_mhz: int | None
    corrected_errors: int | None
    uncorrected_errors: int | None
    neighbours: tuple[Process, ...]
    """The other processes that compute on the card."""


class NoSensorsError(Exception):
    """NVML is not installed, or does not know the card."""


class Sensors:
    def __init__(self, bus_id: str) -> None:
        try:
            import pynvml
        except ImportError:
            raise NoSensorsError("the package nvidia-ml-py is not installed") from None
        self._nvml = pynvml
        try:
            pynvml.nvmlInit()
            # NVML numbers the cards differently from CUDA, and a sandbox may hide their buses.
            if pynvml.nvmlDeviceGetCount() == 1:
                self._card = pynvml.nvmlDeviceGetHandleByIndex(0)
            else:
                self._card = pynvml.nvmlDeviceGetHandleByPciBusId(bus_id.encode())
        except pynvml.NVMLError as error:
            raise NoSensorsError(f"NVML answers: {error}") from None

    def read(self) -> Reading:
        nvml, ask = self._nvml, self._ask
        bits = ask(nvml.nvmlDeviceGetCurrentClocksThrottleReasons)
        reasons = tuple(name for name, mask in THROTTLING.items() if mask & (bits or 0))
        return Reading(
            watts=_from_thousandths(ask(nvml.nvmlDeviceGetPowerUsage)),
            clock_mhz=ask(nvml.nvmlDeviceGetClockInfo, nvml.NVML_CLOCK_SM),
            idle=bool(_IDLE & (bits or 0)),
            throttling=None if bits is None else reasons,
            joules=_from_thousandths(ask(nvml.nvmlDeviceGetTotalEnergyConsumption)),
            at=time.time(),
        )

    def condition(self) -> Condition:
        nvml, ask = self._nvml, self._ask

        def errors(kind: int) -> Any:
            return ask(nvml.nvmlDeviceGetTotalEccErrors, kind, nvml.NVML_VOLATILE_ECC)

        listed = ask(nvml.nvmlDeviceGetComputeRunningProcesses) or ()
        return Condition(
            celsius=ask(nvml.nvmlDeviceGetTemperature, nvml.NVML_TEMPERATURE_GPU),
            limit_watts=_from_thousandths(ask(nvml.nvmlDeviceGetEnforcedPowerLimit)),
            top_clock_mhz=ask(nvml.nvmlDeviceGetMaxClockInfo, nvml.NVML_CLOCK_SM),
            memory_clock_mhz=ask(nvml.nvmlDeviceGetClockInfo, nvml.NVML_CLOCK_MEM),
            corrected_errors=errors(nvml.NVML_MEMORY_ERROR_TYPE_CORRECTED),
            uncorrected_errors=errors(nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED),
            neighbours=neighbours_among([process.pid for process in listed]),
        )

    def _ask(self, query: Callable[..., Any], *arguments: int) -> Any:
        with suppress(self._nvml.NVMLError):
            return query(self._card, *arguments)


def neighbours_among(pids: list[int]) -> tuple[Process, ...]:
    """Name the card's processes other than this one, which has a context on the card."""
    if pids.count(os.getpid()) == 1:
        return tuple(_named(pid) for pid in pids if pid != os.getpid())
    # In a container the driver gives the host's ids, or none. One of its entries is this process.
    if len(pids) == 1:
        return ()
    return tuple(map(_named, _others_using_cuda())) or (Process(_UNNAMED, None),) * (len(pids) - 1)


def _others_using_cuda() -> list[int]:
    found = []
    for pid in set(psutil.pids()) - {os.getpid()}:
        with suppress(OSError):
            files = (file.readlink() for file in Path(f"/proc/{pid}/fd").iterdir())
            if Path("/dev/nvidia-uvm") in files:
                found.append(pid)
    return sorted(found)


def _named(pid: int) -> Process:
    try:
        return Process(psutil.Process(pid).name(), pid)
    except psutil.Error:
        return Process("a process whose name is hidden", pid)


def _from_thousandths(value: int | None) -> float | None:
    return None if value is None else value / 1000
