"""A run's phases, summed by name, stage and partition, with their part in its critical path."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import insert
from sqlalchemy.orm import Session

from cuzk.storage.ledger.models import Level, Run, TotalRow
from cuzk.storage.ledger.stages import stage_of
from cuzk.trace import Phase

QUEUE = "queue"
OTHER = "other"
"""This stands for the time that is in no phase: orchestration, SQL and Python."""


@dataclass
class Total:
    seconds: float = 0.0
    critical_seconds: float = 0.0
    device_seconds: float = 0.0
    bytes_moved: int = 0
    peak_bytes: int = 0

    def add(self, phase: Phase, critical_seconds: float) -> None:
        # All of a sector's partitions wait at once, and mostly for each other.
        self.seconds += critical_seconds if phase.name == QUEUE else phase.seconds
        self.critical_seconds += critical_seconds
        self.device_seconds += phase.device_seconds or 0.0
        self.bytes_moved += phase.bytes_moved
        self.peak_bytes = max(self.peak_bytes, phase.peak_bytes)


def _precedence(phase: Phase) -> int:
    """Rank a phase. Of phases that overlap, the run is waiting for the one with the lowest rank."""
    if phase.name == QUEUE:
        # While other work holds the device, hurrying the host gains nothing.
        return 2 if phase.behind else 4
    if phase.device is not None:
        return 1 if phase.device.startswith("cpu") else 0
    return 5 if phase.name == "checkpoint" else 3


def critical_path(phases: Sequence[Phase], start: float, end: float) -> list[float]:
    """Return each phase's seconds on the critical path.

    Every moment goes to the phase that the run is waiting for, or is shared among equals.
    """
    edges = sorted(
        (min(max(moment, start), end), index)
        for index, phase in enumerate(phases)
        for moment in (phase.started, phase.started + phase.seconds)
    )
    shares, now = [0.0] * len(phases), start
    going: dict[int, set[int]] = defaultdict(set)
    for moment, index in edges:
        if moment > now:
            leaders = next((going[rank] for rank in sorted(going) if going[rank]), set())
            for leader in leaders:
                shares[leader] += (moment - now) / len(leaders)
            now = moment
        # A phase enters the set at its first edge, and leaves it at its second.
        going[_precedence(phases[index])] ^= {index}
    return shares


def totals(phases: Sequence[Phase], start: float, end: float) -> dict[Level, dict[str, Total]]:
    """Sum the phases at each level. The phases' critical seconds add up to the whole run."""
    found: dict[Level, dict[str, Total]] = {level: defaultdict(Total) for level in Level}
    shares = critical_path(phases, start, end)
    for phase, share in zip(phases, shares, strict=True):
        found[Level.PHASE][phase.name].add(phase, share)
        if phase.name != QUEUE:
            found[Level.STAGE][stage_of(phase).value].add(phase, share)
            if phase.partition is not None and phase.name not in ("key_load", "pin_abc"):
                found[Level.PARTITION][str(phase.partition)].add(phase, share)
    rest = max(end - start - sum(shares), 0.0)
    found[Level.PHASE][OTHER] = Total(rest, rest)
    return found


def record_totals(session: Session, run: Run, phases: Sequence[Phase]) -> None:
    """Store the sums once, so that no query has to read millions of rows of single phases."""
    assert run.finished_at is not None
    values = [
        {"run_id": run.id, "level": level.value, "name": name, **vars(total)}
        for level, named in totals(phases, run.received_at, run.finished_at).items()
        for name, total in named.items()
    ]
    session.connection().execute(insert(TotalRow), values)
