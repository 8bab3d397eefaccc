"""Whether one set of proofs is slower than another, and which phases make it so.

A phase is named if it moved by half the threshold and beyond its noise, with the intervals widened
to hold for all phases at once.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from typing import Any

import numpy as np

from cuzk.errors import InputError
from cuzk.storage.history.card_changes import CardChange, card_change
from cuzk.storage.history.selection import Selection
from cuzk.storage.history.series import Series, Workload, read_provenance, read_series
from cuzk.storage.history.statistics import (
    ALPHA,
    FEWEST_RUNS,
    Estimate,
    difference,
    relative_change,
    typical,
)
from cuzk.storage.ledger.database import Database

_SLIGHTEST_SECONDS = 0.0002
"""A smaller change in a phase is put down to the clock and the scheduler, even if it is steady."""


class Verdict(StrEnum):
    """The verdicts, in order from the most serious."""

    SLOWER = "slower"
    UNCLEAR = "unclear"
    """The change is beyond the threshold, but within the noise."""
    TOO_FEW = "too_few_runs"
    FASTER = "faster"
    SAME = "same"
    """No change beyond the threshold was found."""


@dataclass(frozen=True)
class PhaseChange:
    name: str
    a: float
    b: float
    change: Estimate
    """The change in the phase's own seconds. The confidence holds for all the phases at once."""
    critical: float
    """The part of the change that is on the critical path."""
    changed: bool

    @property
    def overlapped(self) -> bool:
        """Whether other work hid nearly all of the change."""
        return self.critical * self.change.value < 0.1 * self.change.value**2


@dataclass(frozen=True)
class Comparison:
    runs: tuple[int, int]
    a: float
    b: float
    change: Estimate
    relative: Estimate
    """The change as a fraction of A's time."""
    threshold: float
    verdict: Verdict
    phases: list[PhaseChange]
    """The phases that changed come first, in order of their part in the whole change."""
    provenance: dict[str, tuple[list[Any], list[Any]]] = field(default_factory=dict)
    """For each fact of provenance that differs, the values that each side had."""
    card: CardChange | None = None

    @property
    def causes(self) -> list[PhaseChange]:
        """The phases that moved the critical path in the same direction as the whole proof."""
        sign = self.change.value if self.change.beyond_noise else 0
        return [p for p in self.phases if p.changed and not p.overlapped and p.critical * sign >= 0]

    def to_json(self) -> dict[str, Any]:
        return {
            "verdict": self.verdict,
            "runs": dict(zip("ab", self.runs, strict=True)),
            "seconds": {"a": self.a, "b": self.b},
            "change": asdict(self.change),
            "relative_change": asdict(self.relative),
            "threshold": self.threshold,
            "causes": [phase.name for phase in self.causes],
            "overlapped": [p.name for p in self.phases if p.changed and p.overlapped],
            "phases": [asdict(phase) for phase in self.phases],
            "provenance": {key: {"a": a, "b": b} for key, (a, b) in self.provenance.items()},
            "card": self.card and asdict(self.card),
        }


def compare(a: Series, b: Series, threshold: float, alpha: float = ALPHA) -> Comparison:
    """Compare B with A. `threshold` is a fraction of A's time; half of it is enough to name a
    phase.
    """
    names = sorted({*a.seconds, *b.seconds})
    phases = [_phase_change(name, a, b, threshold / 2, alpha / len(names)) for name in names]
    phases.sort(key=lambda p: (not p.changed, -abs(p.critical) * p.changed, -max(p.a, p.b)))
    before, change = typical(a.total), difference(a.total, b.total, alpha)
    if min(len(a), len(b)) < FEWEST_RUNS:
        verdict = Verdict.TOO_FEW
    elif abs(change.value) <= threshold * before:
        verdict = Verdict.SAME
    elif not change.beyond_noise:
        verdict = Verdict.UNCLEAR
    else:
        verdict = Verdict.SLOWER if change.value > 0 else Verdict.FASTER
    runs, after = (len(a), len(b)), before + change.value
    relative = relative_change(a.total, b.total, alpha)
    return Comparison(runs, before, after, change, relative, threshold, verdict, phases)


def compare_sides(
    database: Database, chosen: Sequence[tuple[str, Selection]], threshold: float
) -> dict[Workload, Comparison]:
    """Compare two named selections, for each workload that was proved in both."""
    (a, _), (b, _) = chosen
    sides = [read_series(database, selection) for _, selection in chosen]
    for (name, selection), side in zip(chosen, sides, strict=True):
        if not side and selection.label is None:
            raise InputError(f"no completed proof among those chosen was received in {name!r}")
        if not side:
            where = "" if selection == Selection(label=name) else " among those chosen"
            raise InputError(
                f"no completed proof{where} has the label {name!r}; "
                "`cuzk history --by label` lists the labels"
            )
    if not (shared := sorted(sides[0].keys() & sides[1].keys())):
        raise InputError(
            f"the two sides share no circuit with as many partitions: "
            f"{a!r} has {', '.join(map(str, sides[0]))}, "
            f"and {b!r} has {', '.join(map(str, sides[1]))}"
        )
    found = {}
    for workload in shared:
        before, after = (side[workload] for side in sides)
        differences = provenance_differences(database, before, after)
        differences.pop("label", None)
        comparison = compare(before, after, threshold, ALPHA / len(shared))
        card = card_change(database, before, after)
        found[workload] = replace(comparison, provenance=differences, card=card)
    return found


def provenance_differences(
    database: Database, a: Series, b: Series
) -> dict[str, tuple[list[Any], list[Any]]]:
    sides = [
        [dict(_flattened(record)) for record in read_provenance(database, side.run_ids)]
        for side in (a, b)
    ]
    found = {}
    for key in sorted({key for side in sides for record in side for key in record}):
        # As JSON, since values may be lists, or of several types.
        left, right = (sorted({json.dumps(record.get(key)) for record in side}) for side in sides)
        if left != right:
            found[key] = (list(map(json.loads, left)), list(map(json.loads, right)))
    return found


def _flattened(record: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if key == "settings" and isinstance(value, dict):
            yield from ((f"settings.{name}", setting) for name, setting in value.items())
        else:
            yield key, value


def _phase_change(name: str, a: Series, b: Series, least: float, alpha: float) -> PhaseChange:
    own = [side.seconds.get(name, np.zeros(len(side))) for side in (a, b)]
    critical = [side.critical.get(name, np.zeros(len(side))) for side in (a, b)]
    before, change = typical(own[0]), difference(own[0], own[1], alpha)
    changed = change.beyond_noise and abs(change.value) > max(least * before, _SLIGHTEST_SECONDS)
    on_path = typical(critical[1]) - typical(critical[0])
    return PhaseChange(name, before, before + change.value, change, on_path, changed)
