"""Whether the card itself changed between two sets of proofs: its clock, or who else used it."""

from collections import Counter
from dataclasses import dataclass
from statistics import median

import numpy as np
from sqlalchemy import select

from cuzk.card_health.usage import Usage
from cuzk.storage.history.series import Series
from cuzk.storage.ledger.database import Database
from cuzk.storage.ledger.models import Run

_MOST_RUNS = 500
_SLIGHTEST_DROP = 0.03
"""A card's clock wanders by a percent or two from run to run."""
_LEAST_RISE = 0.25
"""A neighbour counts if the share of the runs that it was beside rose by this much."""


@dataclass(frozen=True)
class CardState:
    """The medians over one side's runs. Each is None if no run recorded it."""

    joules: float | None
    throttled_share: float | None
    clock_mhz: float | None
    neighbours: dict[str, float]
    """Each other process on the card, with the share of the runs that it was beside."""


@dataclass(frozen=True)
class CardChange:
    a: CardState
    b: CardState

    @property
    def lines(self) -> list[str]:
        """Say what would make the second side slower."""
        a, b, lines = self.a, self.b, []
        if a.clock_mhz and b.clock_mhz and b.clock_mhz < (1 - _SLIGHTEST_DROP) * a.clock_mhz:
            lines.append(
                f"The card's clock was lower: {a.clock_mhz:.0f} MHz became {b.clock_mhz:.0f}."
            )
            if (b.throttled_share or 0) > (before := a.throttled_share or 0):
                lines[0] += (
                    f" Its throttled share rose from {before:.0%} to {b.throttled_share:.0%}."
                )
        for name, share in b.neighbours.items():
            if share - a.neighbours.get(name, 0) >= _LEAST_RISE:
                lines.append(
                    f"Another process was on the card in {share:.0%} of the slower proofs: {name}."
                )
        return lines


def card_change(database: Database, a: Series, b: Series) -> CardChange | None:
    """Return None unless the slower side, `b`, ran on cards with sensors."""
    before, after = (_usages(database, side) for side in (a, b))
    return CardChange(_state(before), _state(after)) if after else None


def _usages(database: Database, side: Series) -> list[Usage]:
    spread = side.run_ids[np.linspace(0, len(side) - 1, _MOST_RUNS).astype(int)].tolist()
    query = select(*(getattr(Run, name) for name in Usage._fields))
    query = query.where(Run.id.in_(set(spread)), Run.neighbours.is_not(None))
    return [Usage(*row) for row in database.read(lambda session: session.execute(query).all())]


def _state(runs: list[Usage]) -> CardState:
    def typical(name: str) -> float | None:
        known = [value for run in runs if (value := getattr(run, name)) is not None]
        return median(known) if known else None

    seen = Counter(name for run in runs for name in run.neighbours)
    shares = {name: count / len(runs) for name, count in seen.most_common(5)}
    return CardState(typical("joules"), typical("throttled_share"), typical("clock_mhz"), shares)
