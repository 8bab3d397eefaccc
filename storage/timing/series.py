"""The times of many proofs, as arrays."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import BigInteger, Text, cast, func, select
from sqlalchemy.orm import Session

from storage.database import Database
from storage.models import Job, Level, Run, TotalRow
from storage.timing.selection import WHOLE_PROOF, Selection

Seconds = NDArray[np.float64]


@dataclass(frozen=True)
class Series:
    """Proofs of one circuit, oldest first. A proof that lacks a phase has zero for it."""

    run_ids: NDArray[np.int64]
    received_at: Seconds
    total: Seconds
    seconds: Mapping[str, Seconds]
    critical: Mapping[str, Seconds]

    def __len__(self) -> int:
        return len(self.total)

    def __getitem__(self, which: slice | NDArray[Any]) -> "Series":
        return Series(
            self.run_ids[which],
            self.received_at[which],
            self.total[which],
            {name: values[which] for name, values in self.seconds.items()},
            {name: values[which] for name, values in self.critical.items()},
        )

    def without(self, names: Sequence[str]) -> "Series":
        """As if these phases had taken no time."""
        return Series(
            self.run_ids,
            self.received_at,
            self.total - sum(self.critical.get(name, 0.0) for name in names),
            {name: values for name, values in self.seconds.items() if name not in names},
            {name: values for name, values in self.critical.items() if name not in names},
        )


def read_series(
    database: Database, selection: Selection, level: Level | None = Level.PHASE
) -> dict[str, Series]:
    """By circuit. With no level, only the proofs' whole times are read."""
    chosen = (WHOLE_PROOF, *selection.conditions())
    runs = select(Job.circuit, Run.id, Run.received_at, Run.total_ms).join_from(Run, Job)

    def query(session: Session) -> dict[str, Series]:
        found = session.connection().execute(runs.where(*chosen)).all()
        if not found:
            return {}
        circuits, ids, received_at, total_ms = map(np.array, zip(*found, strict=True))
        seconds, critical = _read_totals(session, level, ids) if level else ({}, {})
        everything = Series(ids, received_at, total_ms / 1000, seconds, critical)
        order = np.lexsort((ids, received_at))
        by_circuit = {
            str(name): everything[order[circuits[order] == name]] for name in np.unique(circuits)
        }
        return {
            name: series.without(
                [key for key, values in series.seconds.items() if not values.any()]
            )
            for name, series in by_circuit.items()
        }

    return database.read(query)


def _read_totals(
    session: Session, level: Level, ids: NDArray[np.int64]
) -> tuple[dict[str, Seconds], dict[str, Seconds]]:
    """Each name's column comes as one string: a Python row for each value takes thrice as long."""
    seconds, critical = (
        cast(column * 1e6, BigInteger) for column in (TotalRow.seconds, TotalRow.critical_seconds)
    )
    first, last = int(ids.min()), int(ids.max())
    columns = (
        func.aggregate_strings(cast(x, Text), " ") for x in (TotalRow.run_id, seconds, critical)
    )
    query = (
        select(TotalRow.name, *columns)
        .where(TotalRow.level == level, TotalRow.run_id.between(first, last))
        .group_by(TotalRow.name)
    )
    found: tuple[dict[str, Seconds], dict[str, Seconds]] = ({}, {})
    for name, *texts in session.connection().execute(query):
        run_ids, *measures = (np.fromstring(text, np.int64, sep=" ") for text in texts)
        for by_name, microseconds in zip(found, measures, strict=True):
            dense = np.zeros(last - first + 1)
            dense[run_ids - first] = microseconds / 1e6
            by_name[name] = dense[ids - first]
    return found


def read_provenance(database: Database, run_ids: NDArray[np.int64]) -> list[dict[str, Any]]:
    """The distinct provenances among a spread of these runs, the first and last included."""
    spread = np.unique(run_ids[np.linspace(0, len(run_ids) - 1, 500).astype(int)]).tolist()
    query = (
        select(cast(Run.provenance, Text), Run.label, Run.direct, Job.key_digest)
        .join_from(Run, Job)
        .where(Run.id.in_(spread))
        .distinct()
    )
    return [
        (json.loads(text or "null") or {})
        | {"label": label, "path": "direct" if direct else "flow", "key": key}
        for text, label, direct, key in database.read(lambda session: session.execute(query).all())
    ]
