"""The ledger's side of keeping Prefect's flow runs in step with it."""

from collections.abc import Set
from typing import Any, NamedTuple
from uuid import UUID

from sqlalchemy import Select, func, select, update

from cuzk.storage.ledger import rows
from cuzk.storage.ledger.database import Database
from cuzk.storage.ledger.models import JobRow, ProofRow, Run, Status
from cuzk.storage.ledger.records import JobState

_QUEUED = Run.status == Status.QUEUED
_URGENT = rows.PRIORITY >= 3
"""The priorities HIGH and CRITICAL are urgent."""


class Dispatch(NamedTuple):
    job: JobState
    dispatched_at: float | None
    started_at: float | None
    worker_id: str | None


def open_dispatches(database: Database) -> list[Dispatch]:
    """Return the runs that Prefect has heard of but whose end it may not know, oldest first."""
    # This is a range because SQLite's planner does not use an index for IS NOT NULL.
    dispatched = Run.dispatched_at > 0
    # These need not be their jobs' current runs: a cancelled one gives way to an earlier proof.
    query = select(JobRow, Run, ProofRow).join_from(Run, JobRow).outerjoin(ProofRow)
    found = _read(database, query.where(dispatched))
    return sorted(found, key=lambda dispatch: dispatch.job.run_id or 0)


def queue_head(database: Database, urgent: bool, count: int, skip: Set[int]) -> list[Dispatch]:
    """Return the next jobs of the urgent or the sealing queue, leaving out the runs in `skip`."""
    first = (
        select(Run.id)
        .join(JobRow, JobRow.run_id == Run.id)
        .where(_QUEUED, _URGENT if urgent else ~_URGENT, Run.id.not_in(skip))
        .order_by(*rows.QUEUE_ORDER)
        .limit(count)
        .correlate(None)
    )
    return _read(
        database, rows.select_states().where(Run.id.in_(first)).order_by(*rows.QUEUE_ORDER)
    )


def queue_mark(database: Database) -> tuple[int, ...]:
    """Return a value that changes when a job joins or leaves the queue. It is cheap to read."""
    query = select(func.count(), func.coalesce(func.max(Run.id), 0)).where(_QUEUED)
    return tuple(database.read(lambda session: session.execute(query).one()))


def offered_jobs(database: Database) -> list[str]:
    """Return the ids of the queued jobs that Prefect has heard of, in the queue's order."""
    offered = select(JobRow.id).join(Run, Run.id == JobRow.run_id)
    query = offered.where(Run.dispatched_at > 0, _QUEUED).order_by(*rows.QUEUE_ORDER)
    return database.read(lambda session: list(session.scalars(query)))


def _read(database: Database, query: Select[Any, Any, Any]) -> list[Dispatch]:
    return [
        Dispatch(rows.job_state(job, run, proof), run.dispatched_at, run.started_at, run.worker_id)
        for job, run, proof in database.read(lambda session: session.execute(query).all())
    ]


def move_dispatch(database: Database, dispatch: Dispatch, to: float | None) -> bool:
    """Set the run's `dispatched_at`. If several workers try this at once, only one gets True."""
    change = (
        update(Run)
        .where(Run.id == dispatch.job.run_id, Run.status == dispatch.job.status)
        .where(Run.dispatched_at == dispatch.dispatched_at)
        .values(dispatched_at=to)
    )
    return database.write(lambda session: session.connection().execute(change).rowcount) == 1


def bind_flow_run(database: Database, job: JobState, flow_run_id: UUID) -> None:
    """Record the job's flow run, unless another flow run has claimed the job meanwhile."""
    unclaimed = Run.started_at.is_(None) | Run.flow_run_id.is_not_distinct_from(job.flow_run_id)
    change = update(Run).where(Run.id == job.run_id, unclaimed).values(flow_run_id=str(flow_run_id))
    database.write(lambda session: session.connection().execute(change))
