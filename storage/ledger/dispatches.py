"""The ledger's side of keeping Prefect's flow runs in step with it."""

from typing import NamedTuple
from uuid import UUID

from sqlalchemy import or_, update

from cuzk.storage.ledger import rows
from cuzk.storage.ledger.database import Database
from cuzk.storage.ledger.models import Run, Status
from cuzk.storage.ledger.records import JobState


class Dispatch(NamedTuple):
    job: JobState
    dispatched_at: float | None
    started_at: float | None
    worker_id: str | None


def open_dispatches(database: Database, only_new: bool = False) -> list[Dispatch]:
    """Jobs that Prefect has yet to hear of, or whose end it may not know. Oldest first."""
    new = (Run.status == Status.QUEUED) & Run.dispatched_at.is_(None)
    # A range, because SQLite's planner does not use an index for IS NOT NULL.
    query = rows.select_states().where(new if only_new else or_(new, Run.dispatched_at > 0))
    found = database.read(lambda session: session.execute(query).all())
    return [
        Dispatch(rows.job_state(job, run, proof), run.dispatched_at, run.started_at, run.worker_id)
        for job, run, proof in sorted(found, key=lambda row: row[1].id)
    ]


def move_dispatch(database: Database, dispatch: Dispatch, to: float | None) -> bool:
    """Of several workers that try this at once, one succeeds."""
    change = (
        update(Run)
        .where(Run.id == dispatch.job.run_id, Run.status == dispatch.job.status)
        .where(Run.dispatched_at == dispatch.dispatched_at)
        .values(dispatched_at=to)
    )
    return database.write(lambda session: session.connection().execute(change).rowcount) == 1


def bind_flow_run(database: Database, job: JobState, flow_run_id: UUID) -> None:
    """Unless another flow run has claimed the job meanwhile."""
    unclaimed = Run.started_at.is_(None) | Run.flow_run_id.is_not_distinct_from(job.flow_run_id)
    change = update(Run).where(Run.id == job.run_id, unclaimed).values(flow_run_id=str(flow_run_id))
    database.write(lambda session: session.connection().execute(change))
