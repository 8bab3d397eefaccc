"""The timings of `cuzk ab`. They are kept so that several sittings add up to one experiment."""

from typing import Any

import numpy as np
from sqlalchemy import select

from cuzk.storage.history.series import Seconds, Series
from cuzk.storage.ledger.database import Database
from cuzk.storage.ledger.models import Level, Trial
from cuzk.storage.ledger.totals import totals
from cuzk.trace import Phase


def record_trial(
    database: Database, phases: list[Phase], started_at: float, seconds: float, **facts: Any
) -> None:
    """`facts` are the rest of a Trial's columns."""
    named = totals(phases, started_at, started_at + seconds)[Level.PHASE]
    times = {name: [total.seconds, total.critical_seconds] for name, total in named.items()}
    database.write(
        lambda session: session.add(
            Trial(started_at=started_at, seconds=seconds, phases=times, **facts)
        )
    )


def read_trials(database: Database, label: str, circuit: str) -> list[Trial]:
    """Return an experiment's trials, oldest first."""
    query = select(Trial).where(Trial.label == label, Trial.circuit == circuit).order_by(Trial.id)
    return database.read(lambda session: list(session.scalars(query)))


def as_series(trials: list[Trial]) -> Series:
    def column(measure: int) -> dict[str, Seconds]:
        return {
            name: np.array([trial.phases.get(name, (0.0, 0.0))[measure] for trial in trials])
            for name in {name for trial in trials for name in trial.phases}
        }

    return Series(
        np.array([trial.id for trial in trials]),
        np.array([trial.started_at for trial in trials]),
        np.array([trial.label for trial in trials], object),
        np.array([trial.seconds for trial in trials]),
        column(0),
        column(1),
    )
