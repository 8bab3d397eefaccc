"""Answers about many runs. Each is a list of rows, keyed by the names in its tuple of columns."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import numpy as np
from sqlalchemy import BigInteger, Select, cast, func, select

from cuzk.storage.history.selection import BY_ID, Selection
from cuzk.storage.history.series import Seconds, read_series
from cuzk.storage.ledger.database import Database
from cuzk.storage.ledger.models import Attempt, JobRow, Level, Run, Status, TotalRow

Rows = list[dict[str, Any]]

PERCENTILES = ("proofs", "p50", "p90", "p99", "longest")
SLOWEST = ("job_id", "circuit", "partition", "seconds", "device_seconds", "label", "host")
FAILURES = ("cause", "runs", "tasks", "last", "last_job_id", "last_error")
MINERS = ("miner_id", "circuit", "failed", *PERCENTILES)
THROUGHPUT = ("hour", "circuit", "proofs")

_FAILED = (Status.FAILED, Status.CRASHED)


def percentiles_by_part(database: Database, selection: Selection, level: Level) -> Rows:
    """Seconds a proof in each stage or phase, among the proofs that had it. Longest first."""
    rows = [
        {**workload._asdict(), level.value: name, **_percentiles(seconds[seconds > 0])}
        for workload, series in read_series(database, selection, level).items()
        for name, seconds in series.seconds.items()
    ]
    return sorted(rows, key=lambda row: (row["circuit"], row["partitions"], -row["p50"]))


def percentiles_by_day(database: Database, selection: Selection) -> Rows:
    """Seconds a proof, by the day in UTC on which it was received."""
    return [
        {**workload._asdict(), "day": _utc(day)[:10], **_percentiles(seconds)}
        for workload, series in read_series(database, selection, None).items()
        for day, seconds in _by_day(series.received_at, series.total)
    ]


def percentiles_by_label(database: Database, selection: Selection) -> Rows:
    """Seconds a proof. The label used last comes first."""
    query = (
        select(JobRow.circuit, JobRow.partitions, Run.label, Run.total_ms)
        .join_from(Run, JobRow)
        .where(*selection.whole_proofs())
        .order_by(BY_ID.desc())
    )
    times: dict[tuple[str, int, str | None], list[float]] = {}
    for circuit, size, label, total_ms in _all(database, query):
        times.setdefault((circuit, size, label), []).append(total_ms)
    return [
        {"circuit": circuit, "partitions": size, "label": label}
        | _percentiles(np.array(total_ms) / 1000)
        for (circuit, size, label), total_ms in times.items()
    ]


def proofs_by_miner(database: Database, selection: Selection) -> Rows:
    """Each miner's proofs and failed runs of each circuit, with the seconds that a proof took."""
    runs = select(JobRow.miner_id, func.coalesce(JobRow.circuit, JobRow.kind)).join_from(
        Run, JobRow
    )
    failed = Counter(
        map(tuple, _all(database, runs.where(Run.status == Status.FAILED, *selection.conditions())))
    )
    times = defaultdict(list)
    proofs = runs.add_columns(Run.total_ms).where(*selection.proofs())
    for miner_id, circuit, total_ms in _all(database, proofs):
        times[miner_id, circuit].append(total_ms / 1000)
    no_proof = dict.fromkeys(PERCENTILES) | {"proofs": 0}
    return [
        {"miner_id": key[0], "circuit": key[1], "failed": failed[key]}
        | (_percentiles(np.array(times[key])) if key in times else no_proof)
        for key in sorted({*times, *failed}, key=lambda key: (key[0] is None, key[0], key[1]))
    ]


def slowest_partitions(database: Database, selection: Selection, limit: int) -> Rows:
    """By the work that went into each, its waits aside."""
    chosen = select(Run.id).join_from(Run, JobRow).where(*selection.whole_proofs())
    top = (
        select(TotalRow)
        .where(TotalRow.level == Level.PARTITION, TotalRow.run_id.in_(chosen))
        .order_by(TotalRow.seconds.desc())
        .limit(limit)
        .subquery()
    )
    times = (top.c.seconds, top.c.device_seconds)
    query = (
        select(JobRow.id, JobRow.circuit, cast(top.c.name, BigInteger), *times, Run.label, Run.host)
        .join_from(top, Run, Run.id == top.c.run_id)
        .join(JobRow)
        .order_by(top.c.seconds.desc())
    )
    return [dict(zip(SLOWEST, row, strict=True)) for row in _all(database, query)]


def failures_by_cause(database: Database, selection: Selection) -> Rows:
    """Commonest first. Tasks count also where a later attempt saved their run."""
    found: dict[str, dict[str, Any]] = {}
    for table, column, moment in (
        (Attempt, "tasks", Attempt.started_at),
        (Run, "runs", Run.finished_at),
    ):
        source = select().select_from(table)
        source = (source.join(Run) if table is Attempt else source).join(JobRow)
        counts = (
            source.add_columns(table.cause, func.count(), func.max(table.id))
            .where(table.status.in_(_FAILED), *selection.conditions())
            .group_by(table.cause)
        )
        for cause, count, latest in _all(database, counts):
            details = source.add_columns(moment, JobRow.id, table.error).where(table.id == latest)
            [(at, job_id, error)] = _all(database, details)
            row = found.setdefault(cause, {"cause": cause, "runs": 0, "tasks": 0, "last": ""})
            row[column] = count
            if _utc(at) >= row["last"]:
                row.update(last=_utc(at), last_job_id=job_id, last_error=error)
    return sorted(found.values(), key=lambda row: (-row["runs"], -row["tasks"]))


def proofs_by_hour(database: Database, selection: Selection) -> Rows:
    """By the hour in which they were finished. For PoRep and Snap, a proof is a sector."""
    # SQLite's cast truncates and PostgreSQL's rounds; not every SQLite has floor().
    hours = Run.finished_at / 3600
    hour = cast(hours if database.sqlite else func.floor(hours), BigInteger).label("hour")
    query = (
        select(hour, JobRow.circuit, func.count())
        .join_from(Run, JobRow)
        .where(*selection.proofs())
        .group_by("hour", JobRow.circuit)
        .order_by("hour", JobRow.circuit)
    )
    return [
        dict(zip(THROUGHPUT, (_utc(3600 * hour), *rest), strict=True))
        for hour, *rest in _all(database, query)
    ]


def _percentiles(seconds: Seconds) -> dict[str, Any]:
    """Nearest rank, as in the SQL views: each is a time that some proof took."""
    ranks = -(-np.array([50, 90, 99, 100]) * len(seconds) // 100)
    values = np.sort(seconds)[ranks - 1].tolist()
    return dict(zip(PERCENTILES, (len(seconds), *values), strict=True))


def _by_day(moments: Seconds, values: Seconds) -> Iterator[tuple[float, Seconds]]:
    days, firsts = np.unique(moments // 86400 * 86400, return_index=True)
    return zip(days.tolist(), np.split(values, firsts[1:]), strict=True)


def _utc(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment, UTC):%Y-%m-%dT%H:%M:%SZ}"


def _all(database: Database, query: Select[*tuple[Any, ...]]) -> list[Any]:
    return database.read(lambda session: list(session.connection().execute(query)))
