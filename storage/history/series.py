"""The times of many proofs, as arrays."""

import itertools
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import BigInteger, Select, Text, cast, func, select
from sqlalchemy.orm import Session

from cuzk.storage.history.selection import BY_ID, Selection
from cuzk.storage.ledger.database import Database
from cuzk.storage.ledger.models import JobRow, Level, Run, TotalRow

Seconds = NDArray[np.float64]


class Workload(NamedTuple):
    """Proofs with the same workload are the same amount of work."""

    circuit: str
    partitions: int

    @property
    def size(self) -> str:
        return f"{self.partitions} partition{'s' * (self.partitions != 1)}"

    def __str__(self) -> str:
        return f"{self.circuit} ({self.size})"


@dataclass(frozen=True)
class Series:
    """Proofs of one workload, oldest first. A proof that lacks a phase has zero for it."""

    run_ids: NDArray[np.int64]
    received_at: Seconds
    labels: NDArray[np.object_]
    total: Seconds
    seconds: Mapping[str, Seconds]
    critical: Mapping[str, Seconds]

    def __len__(self) -> int:
        return len(self.total)

    def __getitem__(self, which: slice | NDArray[Any]) -> "Series":
        return Series(
            self.run_ids[which],
            self.received_at[which],
            self.labels[which],
            self.total[which],
            {name: values[which] for name, values in self.seconds.items()},
            {name: values[which] for name, values in self.critical.items()},
        )

    def without(self, names: Sequence[str] = ()) -> "Series":
        """Return the series as if the named phases had taken no time.

        Phases that none of the proofs had are dropped too.
        """
        kept = [name for name, values in self.seconds.items() if name not in names and values.any()]
        return Series(
            self.run_ids,
            self.received_at,
            self.labels,
            self.total - sum(self.critical.get(name, 0.0) for name in names),
            {name: self.seconds[name] for name in kept},
            {name: self.critical[name] for name in kept},
        )


def read_series(
    database: Database, selection: Selection, level: Level | None = Level.PHASE
) -> dict[Workload, Series]:
    """Read each workload's proofs. Without a `level`, only their total times are read."""
    chosen = select(Run.id).join_from(Run, JobRow).where(*selection.whole_proofs())
    columns = Run.received_at, Run.total_ms, JobRow.circuit, JobRow.partitions, Run.label
    runs = chosen.add_columns(*columns).order_by(BY_ID)

    def query(session: Session) -> dict[Workload, Series]:
        found = session.connection().execute(runs).all()
        if not found:
            return {}
        *others, labels = zip(*found, strict=True)
        ids, received_at, total_ms, circuits, sizes = map(np.array, others)
        seconds, critical = _read_totals(session, level, chosen, ids) if level else ({}, {})
        everything = Series(
            ids, received_at, np.array(labels, object), total_ms / 1000, seconds, critical
        )
        order = np.lexsort((ids, received_at))
        return {
            Workload(name, size): everything[
                order[((circuits == name) & (sizes == size))[order]]
            ].without()
            for name, size in sorted(set(zip(circuits.tolist(), sizes.tolist(), strict=True)))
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
    known = np.isin(run_ids, ids)  # On PostgreSQL, more runs may have completed meanwhile.
    table = np.zeros((2, len(rows), len(ids)))
    table[:, row[known], np.searchsorted(ids, run_ids[known])] = np.array(microseconds)[:, known]
    seconds, critical = (dict(zip(rows, measure, strict=True)) for measure in table / 1e6)
    return seconds, critical


def split_by_track(database: Database, selection: Selection) -> list[Selection]:
    """Return a selection for each workload, host and path among the selection's proofs."""
    query = (
        select(JobRow.circuit, JobRow.partitions, Run.host, Run.direct)
        .join_from(Run, JobRow)
        .where(Run.host.is_not(None), *selection.whole_proofs())
        .distinct()
    )
    return [
        replace(selection, circuit=circuit, partitions=size, host=host, direct=direct)
        for circuit, size, host, direct in sorted(database.read(lambda s: s.execute(query).all()))
    ]


def nth_latest(database: Database, selection: Selection, n: int) -> float | None:
    """Return when the nth latest proof was received, if there are that many."""
    query = (
        select(Run.received_at)
        .join_from(Run, JobRow)
        .where(*selection.whole_proofs())
        .order_by(Run.received_at.desc())
        .offset(n - 1)
        .limit(1)
    )
    return database.read(lambda session: session.scalar(query))


def read_provenance(database: Database, run_ids: NDArray[np.int64]) -> list[dict[str, Any]]:
    """Return the distinct provenances in a sample of these runs, the first and last included."""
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
