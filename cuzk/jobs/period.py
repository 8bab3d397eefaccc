"""A summary of a stretch of time, such as the last night."""

import socket
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any

import numpy as np
from sqlalchemy import select

from cuzk.deadlines import show_moment, show_span
from cuzk.filecoin.registry import Kind
from cuzk.incidents import DAY, Trouble
from cuzk.jobs.forecast import Forecast, forecast
from cuzk.jobs.jobs import Jobs
from cuzk.storage.history.pace import Pace
from cuzk.storage.history.selection import IS_COMPLETED
from cuzk.storage.history.windows import ended_lately
from cuzk.storage.history.wording import duration, miner_name, printable
from cuzk.storage.ledger import incidents
from cuzk.storage.ledger.models import JobRow, Run, Status
from cuzk.storage.ledger.records import DEVICE_COUNT
from cuzk.timings import covered
from cuzk.trace import Phase

Rows = list[dict[str, Any]]

_SEALING = (Kind.POREP, Kind.SNAP)
_MOST_MINERS = 10


@dataclass(frozen=True, kw_only=True)
class Period:
    """Each run counts in the period in which it ended. Returning a stored proof is not a run."""

    since: float
    until: float
    miner_id: int | None
    """If the summary is of one miner, this is its id."""
    proofs: int
    failed: int
    cancelled: int
    by_kind: dict[str, int]
    circuits: Rows
    """Each circuit's proofs, and their median and p95 seconds from request to proof."""
    miners: Rows
    watt_hours_a_sector: float | None
    """The cards' mean energy for a PoRep or a Snap, or None if no card reported it."""
    failures: Rows
    incidents: dict[str, int]
    busy_share: float
    """The share of the time for which the devices were busy, on the hosts that proved anything."""
    spare_sectors_a_day: int | None
    sector_circuit: str | None
    """The spare capacity is counted in sectors of this circuit, the one that was sealed most."""
    unfinished: int
    eta_seconds: float | None
    late: list[str]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @property
    def headline(self) -> str:
        return f"{self.proofs} proved, {self.failed} failed, {self.unfinished} unfinished"

    def lines(self) -> list[str]:
        def counts(found: dict[str, int]) -> str:
            return ", ".join(f"{name} {count}" for name, count in found.items()) or "none"

        spare = (
            f"about {self.spare_sectors_a_day:,} more {self.sector_circuit} a day"
            if self.sector_circuit
            else "unknown until a sector has been proved"
        )
        eta = "" if not self.eta_seconds else f", done in about {show_span(self.eta_seconds)}"
        sector = self.watt_hours_a_sector
        lines = [
            f"From {show_moment(self.since)} to {show_moment(self.until)}"
            + ("" if self.miner_id is None else f", for {miner_name(self.miner_id)}"),
            f"Proofs: {self.proofs}" + (f" ({counts(self.by_kind)})" if self.proofs else ""),
            *(
                f"- {row['circuit']}: {row['proofs']}, median {duration(row['median_seconds'])}, "
                f"p95 {duration(row['p95_seconds'])}"
                + (f", {energy:.3g} Wh each" if (energy := row["watt_hours"]) else "")
                for row in self.circuits
            ),
            *(
                f"- {miner_name(row['miner_id'])}: {row['proofs']}, of which sectors "
                f"{row['sectors']}; failed {row['failed']}"
                for row in (self.miners[:_MOST_MINERS] if len(self.miners) > 1 else ())
            ),
            *([f"The cards used {sector:.3g} Wh a sector."] if sector else []),
            f"Failed: {self.failed}. Cancelled: {self.cancelled}.",
            *(
                f"- {row['cause']}: {row['runs']}, last: {row['last_error']}"
                for row in self.failures
            ),
            f"Incidents: {counts({Trouble(kind).words: n for kind, n in self.incidents.items()})}",
            f"The devices were busy {self.busy_share:.1%} of the time. Spare capacity: {spare}.",
            f"Unfinished now: {self.unfinished}{eta}"
            + (f"; late: {len(self.late)}" if self.late else ""),
        ]
        return list(map(printable, lines))


def read_period(jobs: Jobs, since: float, until: float, miner_id: int | None = None) -> Period:
    """With a `miner_id`, only that miner's runs and jobs count, except in the hosts' capacity."""
    query = (
        select(JobRow.kind, JobRow.circuit, JobRow.partitions, Run.status, Run.host, Run.cause)
        .add_columns(Run.error, Run.started_at, Run.finished_at, Run.total_ms, Run.gpu_ms)
        .add_columns(JobRow.miner_id, Run.joules, Run.resumed)
        .add_columns(Run.provenance[DEVICE_COUNT].as_string().label("devices"))
        .join_from(Run, JobRow)
        .where(Run.finished_at >= since, Run.finished_at < until)
        .order_by(Run.finished_at)
    )
    runs = jobs.database.read(lambda session: session.execute(query).all())
    chosen = [run for run in runs if miner_id in (None, run.miner_id)]
    proved, failed, cancelled = (
        [run for run in chosen if run.status == status]
        for status in (Status.COMPLETED, Status.FAILED, Status.CANCELLED)
    )
    by_host = defaultdict(list)
    for run in runs:
        if run.started_at and run.status != Status.CRASHED:
            by_host[run.host].append(run)
    sealed = Counter((r.circuit, r.partitions) for r in proved if r.kind in _SEALING)
    sector = max(sealed, key=sealed.__getitem__, default=None) or _last_sector(jobs)
    spare = sector and _spare(jobs, by_host or {socket.gethostname(): []}, since, until, *sector)
    backlog = Forecast([o for o in forecast(jobs).jobs if miner_id in (None, o.job.miner_id)])
    return Period(
        since=since,
        until=until,
        miner_id=miner_id,
        proofs=len(proved),
        failed=len(failed),
        cancelled=len(cancelled),
        by_kind=dict(Counter(run.kind for run in proved).most_common()),
        circuits=_circuits(proved),
        miners=_miners(proved, failed),
        watt_hours_a_sector=_watt_hours([run for run in proved if run.kind in _SEALING]),
        failures=_failures(failed),
        incidents=incidents.count(jobs.database, *incidents.between(since, until)),
        busy_share=_busy_share(list(by_host.values()), since, until),
        spare_sectors_a_day=spare,
        sector_circuit=sector[0] if sector and spare is not None else None,
        unfinished=len(backlog.jobs),
        eta_seconds=backlog.eta_seconds,
        late=[each.job.job_id for each in backlog.jobs if each.late],
    )


def _circuits(proved: Sequence[Any]) -> Rows:
    seconds, runs = defaultdict(list), defaultdict(list)
    for run in proved:
        seconds[run.circuit, run.kind].append(run.total_ms / 1000)
        runs[run.circuit].append(run)
    return [
        {"circuit": circuit, "kind": kind, "proofs": len(times)}
        # The percentiles go by nearest rank, as in `cuzk history`.
        | {"median_seconds": float(np.quantile(times, 0.5, method="inverted_cdf"))}
        | {"p95_seconds": float(np.quantile(times, 0.95, method="inverted_cdf"))}
        | {"watt_hours": _watt_hours(runs[circuit])}
        for (circuit, kind), times in sorted(seconds.items())
    ]


def _watt_hours(proved: Sequence[Any]) -> float | None:
    """A run that was resumed made only a part of its proof, so it is left out."""
    joules = [run.joules for run in proved if run.joules is not None and not run.resumed]
    return fmean(joules) / 3600 if joules else None


def _miners(proved: Sequence[Any], failed: Sequence[Any]) -> Rows:
    """The busiest miner comes first."""
    proofs, failures = (Counter(run.miner_id for run in runs) for runs in (proved, failed))
    sectors = Counter(run.miner_id for run in proved if run.kind in _SEALING)
    return [
        {"miner_id": miner, "proofs": proofs[miner], "sectors": sectors[miner]}
        | {"failed": failures[miner]}
        for miner, _ in (proofs + failures).most_common()
    ]


def _failures(failed: Sequence[Any]) -> Rows:
    last = {run.cause: run.error for run in failed}
    return [
        {"cause": cause, "runs": count, "last_error": incidents.harmless(last[cause] or "", 200)}
        for cause, count in Counter(run.cause for run in failed).most_common()
    ]


def _busy_share(hosts: Sequence[Sequence[Any]], since: float, until: float) -> float:
    def within(run: Any) -> float:
        whole: float = max(run.finished_at - run.started_at, 1e-9)
        return float(min((run.finished_at - since) / whole, 1))

    busy = sum((run.gpu_ms or 0) / 1000 * within(run) for runs in hosts for run in runs)
    devices = sum(max(int(run.devices or 1) for run in runs) for runs in hosts)
    return min(busy / (until - since) / max(devices, 1), 1.0)


def _spare(
    jobs: Jobs,
    by_host: dict[Any, list[Any]],
    since: float,
    until: float,
    circuit: str,
    partitions: int,
) -> int | None:
    """Estimate how many more sectors a day the hosts could have proved while they were idle."""
    found = []
    for host, runs in by_host.items():
        pace = Pace(jobs.database, host, until).seconds_a_partition(circuit, crowded=True)
        starts = [(max(run.started_at, since), run.finished_at) for run in runs]
        taken = covered(Phase("run", start, end - start) for start, end in starts)
        if pace:
            found.append((1 - taken / (until - since)) * DAY / (pace * partitions))
    return int(sum(found)) if found else None


def _last_sector(jobs: Jobs) -> tuple[str, int] | None:
    query = (
        select(JobRow.circuit, JobRow.partitions)
        .join_from(Run, JobRow)
        .where(IS_COMPLETED, JobRow.kind.in_((Kind.POREP, Kind.SNAP)), ended_lately())
        .order_by(Run.finished_at.desc())
        .limit(1)
    )
    row = jobs.database.read(lambda session: session.execute(query).first())
    return row and (str(row[0]), row[1])
