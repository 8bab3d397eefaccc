"""The times of many proofs, as arrays."""

import itertools
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import BigInteger, Select, Text, cast, func, select
from sqlalchemy.orm import Session

from cuzk.storage.history.selection import WHOLE_PROOF, Selection
from cuzk.storage.ledger.database import Database
from cuzk.storage.ledger.models import JobRow, Level, Run, TotalRow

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

    def without(self, names: Sequence[str] = ()) -> "Series":
        """As if these phases had taken no time. Those that none of the proofs had go too."""
        kept = [name for name, values in self.seconds.items() if name not in names and values.any()]
        return Series(
            self.run_ids,
            self.received_at,
            self.total - sum(self.critical.get(name, 0.0) for name in names),
            {name: self.seconds[name] for name in kept},
            {name: self.critical[name] for name in kept},
        )


def read_series(
    database: Database, selection: Selection, level: Level | None = Level.PHASE
) -> dict[str, Series]:
    """By circuit. With no level, only the proofs' whole times are read."""
    chosen = select(Run.id).join_from(Run, JobRow).where(WHOLE_PROOF, *selection.conditions())
    runs = chosen.add_columns(JobRow.circuit, Run.received_at, Run.total_ms).order_by(Run.id)

    def query(session: Session) -> dict[str, Series]:
        found = session.connection().execute(runs).all()
        if not found:
            return {}
        ids, circuits, received_at, total_ms = map(np.array, zip(*found, strict=True))
        seconds, critical = _read_totals(session, level, chosen, ids) if level else ({}, {})
        everything = Series(ids, received_at, total_ms / 1000, seconds, critical)
        order = np.lexsort((ids, received_at))
        return {
            str(name): everything[order[circuits[order] == name]].without()
            for name in np.unique(circuits)
        }

    return database.read(query)


def _read_totals(
    session: Session, level: Level, chosen: Select[int], ids: NDArray[np.int64]
) -> tuple[dict[str, Seconds], dict[str, Seconds]]:
    """Each column comes as one string, which is far quicker than a row for each value."""
    times = (cast(x * 1e6, BigInteger) for x in (TotalRow.seconds, TotalRow.critical_seconds))
    columns = (cast(column, Text) for column in (TotalRow.name, TotalRow.run_id, *times))
    query = select(*(func.aggregate_strings(column, "\n") for column in columns)).where(
        TotalRow.level == level, TotalRow.run_id.in_(chosen)
    )
    names, *numbers = session.connection().execute(query).one()
    if names is None:
        return {}, {}
    rows: dict[str, int] = defaultdict(itertools.count().__next__)
    row = np.fromiter(map(rows.__getitem__, names.split("\n")), np.int64)
    run_ids, *microseconds = (np.fromstring(text, np.int64, sep="\n") for text in numbers)
    known = np.isin(run_ids, ids)  # On PostgreSQL, more may have completed meanwhile.
    table = np.zeros((2, len(rows), len(ids)))
    table[:, row[known], np.searchsorted(ids, run_ids[known])] = np.array(microseconds)[:, known]
    seconds, critical = (dict(zip(rows, measure, strict=True)) for measure in table / 1e6)
    return seconds, critical


def split_by_track(database: Database, selection: Selection) -> list[Selection]:
    """One for each circuit, host and path among the selection's proofs."""
    query = (
        select(JobRow.circuit, Run.host, Run.direct)
        .join_from(Run, JobRow)
        .where(WHOLE_PROOF, Run.host.is_not(None), *selection.conditions())
        .distinct()
    )
    return [
        replace(selection, circuit=circuit, host=host, direct=direct)
        for circuit, host, direct in sorted(database.read(lambda s: s.execute(query).all()))
    ]


def nth_latest(database: Database, selection: Selection, n: int) -> float | None:
    """When that proof was received, if there are so many."""
    query = (
        select(Run.received_at)
        .join_from(Run, JobRow)
        .where(WHOLE_PROOF, *selection.conditions())
        .order_by(Run.received_at.desc())
        .offset(n - 1)
        .limit(1)
    )
    return database.read(lambda session: session.scalar(query))


def read_provenance(database: Database, run_ids: NDArray[np.int64]) -> list[dict[str, Any]]:
    """The distinct provenances among a spread of these runs, the first and last included."""
    spread = np.unique(run_ids[np.linspace(0, len(run_ids) - 1, 500).astype(int)]).tolist()
    query = (
        select(cast(Run.provenance, Text), Run.label, Run.direct, JobRow.key_digest)
        .join_from(Run, JobRow)
        .where(Run.id.in_(spread))
        .distinct()
    )
    return [
        (json.loads(text or "null") or {})
        | {"label": label, "path": "direct" if direct else "flow", "key": key}
        for text, label, direct, key in database.read(lambda session: session.execute(query).all())
    ]
