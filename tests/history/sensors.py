"""NVIDIA's own Python package, with a made-up card behind the calls that cuzk makes."""

import os
import time
from types import SimpleNamespace

import pynvml


class MadeUpCard:
    """It draws `watts` all the time. A value that is None is one that it does not support."""

    def __init__(self, monkeypatch):
        self.watts, self.clock, self.reasons, self.pids = 400, 1980, 0, [os.getpid()]
        self.errors, self.has_a_counter, began = (0, 0), True, time.time() - 100
        answers = {
            "GetCount": lambda: 2,
            "GetHandleByPciBusId": lambda bus: {b"00000000:3b:00.0": self}.get(bus),
            "GetPowerUsage": lambda _: 1000 * self.watts,
            "GetEnforcedPowerLimit": lambda _: 700_000,
            "GetTotalEnergyConsumption": lambda _: (
                round(1000 * self.watts * (time.time() - began)) if self.has_a_counter else None
            ),
            "GetClockInfo": lambda _, kind: self.clock if kind == pynvml.NVML_CLOCK_SM else 2619,
            "GetMaxClockInfo": lambda *_: 1980,
            "GetCurrentClocksThrottleReasons": lambda _: self.reasons,
            "GetTemperature": lambda *_: 64,
            "GetTotalEccErrors": lambda _, kind, __: self.errors and self.errors[kind],
            "GetComputeRunningProcesses": lambda _: [SimpleNamespace(pid=p) for p in self.pids],
        }
        monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
        monkeypatch.setattr("cuzk.card_health.monitor._monitors", {})
        monkeypatch.setattr("cuzk.card_health.monitor.READING_SECONDS", 0.02)
        for name, answer in answers.items():
            monkeypatch.setattr(pynvml, f"nvmlDevice{name}", _as_nvml(answer))


def _as_nvml(answer):
    def call(*arguments):
        if (value := answer(*arguments)) is None:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
        return value

    return call
