"""Reads the present state of the work from the ledger. No query grows with the history."""

import time
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import case, func, select

from cuzk.filecoin.registry import Kind
from cuzk.incidents import DAY
from cuzk.jobs.forecast import Forecast, forecast
from cuzk.jobs.jobs import Jobs
from cuzk.pipeline import Stage
from cuzk.service.lotus.health import Health, health
from cuzk.storage.history.relays import hand_overs
from cuzk.storage.history.selection import IS_COMPLETED
from cuzk.storage.history.windows import ended_lately
from cuzk.storage.ledger import batches, incidents, rows
from cuzk.storage.ledger.database import Database
from cuzk.storage.ledger.models import Attempt, JobRow, PartialResult, ProofRow, Run, Status
from cuzk.storage.ledger.records import JobState

MOST_ROWS = 10
HOUR = 3600.0


class Progress(NamedTuple):
    stages: list[str]
    """The stages of the tasks that are running."""
    partitions: int
    """How many partitions have their largest sum."""


class Batch(NamedTuple):
    label: str
    counts: Counter[str]
    is_finished: bool
    finish: float | None
    """When its last job ended, or should end. None if there is no forecast."""


class Miner(NamedTuple):
    miner_id: int | None
    last_hour: int
    last_day: int


@dataclass(frozen=True, kw_only=True)
class Overview:
    at: float
    services: list[dict[str, Any]]
    backlog: Forecast
    progress: dict[str, Progress]
    """By the id of each running job."""
    batches: list[Batch]
    posts: list[JobState]
    hand_overs: dict[str, list[dict[str, Any]]]
    """By the id of each of those PoSts that went to the other prover."""
    lotus: Health
    incidents: list[dict[str, Any]]
    miners: list[Miner]


def read_overview(jobs: Jobs) -> Overview:
    """What has ended is shown for a day."""
    now, database = time.time(), jobs.database
    services, backlog = jobs.services(), forecast(jobs)
    posts = _posts(database, now - DAY)
    return Overview(
        at=now,
        services=services,
        backlog=backlog,
        progress=_progress(database),
        batches=_batches(database, backlog, now),
        posts=posts,
        hand_overs=hand_overs(database, [post.job_id for post in posts]),
        lotus=health(jobs, services),
        incidents=incidents.newest(database, MOST_ROWS, *incidents.between(now - DAY, None)),
        miners=_miners(database, now),
    )


def last_successes(database: Database) -> dict[str, float]:
    """Return when the latest proof of each kind was made."""
    query = select(JobRow.kind, func.max(Run.finished_at)).join_from(Run, JobRow)
    query = query.where(IS_COMPLETED, ended_lately()).group_by(JobRow.kind)
    return {kind: at for kind, at in _all(database, query)}


def _progress(database: Database) -> dict[str, Progress]:
    is_running = Run.status == Status.RUNNING
    tasks = select(Run.job_id, Attempt.stage).join_from(Run, Attempt).order_by(Attempt.id)
    sums = select(PartialResult.job_id, func.count()).join_from(PartialResult, Attempt)
    sums = sums.where(PartialResult.job_id.in_(select(Run.job_id).where(is_running)))
    sums = sums.where(Attempt.stage == Stage.NTT_MSM).group_by(PartialResult.job_id)
    stages, done = defaultdict(list), dict(_all(database, sums))
    for job_id, stage in _all(database, tasks.where(is_running, Attempt.status == Status.RUNNING)):
        stages[job_id].append(stage)
    return {job: Progress(stages[job], done.get(job, 0)) for job in {*stages, *done}}


def _batches(database: Database, backlog: Forecast, now: float) -> list[Batch]:
    """The unfinished come first, and then the latest to finish."""
    etas = {each.job.job_id: each.eta_seconds for each in backlog.jobs}
    # Counting is what costs, so of very many labels those with waiting jobs get the turns.
    waiting = {each.job.label for each in backlog.jobs}
    labels = batches.active_labels(database, now - DAY)
    found = []
    for label in sorted(labels, key=lambda label: (label in waiting, label))[-5 * MOST_ROWS :]:
        counts, unfinished, finish = batches.tally(database, label)
        if unfinished:
            known = [eta for job_id in unfinished if (eta := etas.get(job_id)) is not None]
            finish = now + max(known) if len(known) == len(unfinished) else None
        found.append(Batch(label, counts, not unfinished, finish))
    found.sort(key=lambda each: (each.is_finished, -(each.finish or 0)))
    return found[: max(MOST_ROWS, sum(not each.is_finished for each in found))]


def _posts(database: Database, since: float) -> list[JobState]:
    query = (
        select(JobRow, Run, ProofRow)
        .join_from(Run, JobRow)
        .outerjoin(ProofRow)
        .where(Run.finished_at >= since, JobRow.kind.in_((Kind.WINNING, Kind.WPOST)))
        .order_by(Run.finished_at.desc())
        .limit(MOST_ROWS)
    )
    return [rows.job_state(*row) for row in _all(database, query)]


def _miners(database: Database, now: float) -> list[Miner]:
    in_the_hour = func.count(case((Run.finished_at >= now - HOUR, 1)))
    query = (
        select(JobRow.miner_id, in_the_hour, func.count())
        .join_from(Run, JobRow)
        .where(Run.finished_at >= now - DAY, IS_COMPLETED, JobRow.kind.in_((Kind.POREP, Kind.SNAP)))
        .group_by(JobRow.miner_id)
        .order_by(func.count().desc())
        .limit(2 * MOST_ROWS)
    )
    return [Miner(*row) for row in _all(database, query)]


def _all(database: Database, query: Any) -> list[Any]:
    return database.read(lambda session: list(session.execute(query)))
