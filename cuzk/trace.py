"""Where a job's time went, phase by phase.

Recording is always on. A phase costs 4 µs, and on a card two CUDA events. Writing a direct sector's
phases to SQLite takes 28 ms, after its proof is finished (measured on one AMD EPYC core).
"""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Self

_clocks_apart = 0.0


def since_epoch(moment: float) -> float:
    """What the wall clock, as it is now set, showed when `time.monotonic()` gave `moment`."""
    global _clocks_apart
    before, wall, after = time.monotonic(), time.time(), time.monotonic()
    # It moves only as far as it must, so that phases that meet still meet.
    _clocks_apart = apart = min(max(_clocks_apart, wall - after), wall - before)
    return moment + apart


@dataclass(frozen=True)
class Phase:
    """One stretch of one kind of work. Work that a batch shares is split evenly among it."""

    name: str
    started: float
    """Seconds since the epoch."""
    seconds: float
    partition: int | None = None
    device: str | None = None
    """None for work on the host."""
    device_seconds: float | None = None
    bytes_moved: int = 0
    """Between host and device, or from disk."""
    peak_bytes: int = 0
    """The most working memory in use on the device."""
    behind: str | None = None
    """For a wait, the work that held the device."""

    @classmethod
    def since(cls, name: str, clock: float, partition: int | None = None, **rest: Any) -> Self:
        """One that ends now, and began when `time.monotonic()` gave `clock`."""
        return cls(name, since_epoch(clock), time.monotonic() - clock, partition, **rest)

    @classmethod
    def between(cls, name: str, started: float, ended: float) -> Self:
        """For moments that only the wall clock has recorded. It may have stepped back."""
        return cls(name, started, max(ended - started, 0))


@dataclass
class Trace:
    """Collects phases from any thread."""

    phases: list[Phase] = field(default_factory=list)

    def add(self, phase: Phase) -> None:
        self.phases.append(phase)
        if os.environ.get("CUZK_TIMING") == "1":
            _print_timing(phase.name, phase.seconds, phase.partition)
            if phase.name == "msm_h":  # Upstream times these two as one.
                own = (p for p in self.phases if p.partition == phase.partition)
                ntt = sum(p.seconds for p in own if p.name == "ntt")
                _print_timing("ntt_msm_h", ntt + phase.seconds, phase.partition)

    @contextmanager
    def phase(self, name: str, partition: int | None = None) -> Iterator[None]:
        """Time work on the host."""
        started, clock = time.time(), time.perf_counter()
        try:
            yield
        finally:
            self.add(Phase(name, started, time.perf_counter() - clock, partition))


def _print_timing(name: str, seconds: float, partition: int | None) -> None:
    where = "" if partition is None else f" partition={partition}"
    line = f"CUZK_TIMING: {name}_ms={seconds * 1000:.1f}{where}\n"
    print(line, end="", file=sys.stderr, flush=True)
