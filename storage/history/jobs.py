"""Reads jobs, their runs and their tasks from the ledger."""

from collections import defaultdict
from typing import Any

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from cuzk.storage.history.selection import Selection
from cuzk.storage.ledger import resumed, rows
from cuzk.storage.ledger.database import Database
from cuzk.storage.ledger.models import Attempt, JobRow, ProofRow, Run
from cuzk.storage.ledger.records import JobState

# These are public, as keys of `cuzk history JOB`. The tables' other columns are not.
_RUN_KEYS = (
    *("status", "label", "priority", "direct", "resumed", "redone", "host", "worker_id"),
    *("flow_run_id", "received_at", "started_at", "finished_at", "cause", "error", "provenance"),
    *("joules", "throttled_share", "clock_mhz", "neighbours"),
)
_TASK_KEYS = (
    *("run_id", "partition", "stage", "attempt", "status", "started_at", "seconds"),
    *("cause", "error"),
)


def recent_jobs(
    database: Database, limit: int, selection: Selection | None = None, every_run: bool = False
) -> list[JobState]:
    """Return jobs, the newest first.

    Each is described by its current run, or by its last run under the selected label.
    """
    selection = selection or Selection()
    query = select(JobRow, Run, ProofRow).join_from(Run, JobRow).outerjoin(ProofRow)
    if selection.label is not None and not every_run:
        last = select(func.max(Run.id)).where(Run.label == selection.label).group_by(Run.job_id)
        query = query.where(Run.id.in_(last))
    elif not every_run:
        query = query.where(Run.id == JobRow.run_id)
    query = query.where(*selection.conditions()).order_by(Run.id.desc()).limit(limit)
    found = database.read(lambda session: session.execute(query).all())
    return [rows.job_state(*row) for row in found]


def job_runs(database: Database, job_id: str) -> list[dict[str, Any]]:
    """Return the job's runs, oldest first."""
    query = select(Run).where(Run.job_id == job_id).order_by(Run.id)
    return [
        {"run_id": run.id, **_pick(run, _RUN_KEYS), "timings_ms": rows.timings_of(run)}
        for run in database.read(lambda session: session.scalars(query).all())
    ]


def job_tasks(database: Database, job_id: str) -> list[dict[str, Any]]:
    """Return every attempt of every run, oldest first, each with its phases."""

    def query(session: Session) -> list[dict[str, Any]]:
        attempts = select(Attempt).join(Run).where(Run.job_id == job_id).order_by(Attempt.id)
        phases = defaultdict(list)
        found = session.scalars(attempts).all()
        for attempt_id, phase in rows.read_phases(session, Run.job_id == job_id):
            phases[attempt_id].append(vars(phase))
        return [_pick(attempt, _TASK_KEYS) | {"phases": phases[attempt.id]} for attempt in found]

    return database.read(query)


def tasks_behind(database: Database, job: JobState) -> list[dict[str, Any]]:
    """Return the attempts of the job's current run, and of the earlier runs that it resumed."""
    runs = database.read(lambda s: resumed.runs_behind(s, s.get_one(Run, job.run_id)))
    run_ids = {run.id for run in runs}
    return [task for task in job_tasks(database, job.job_id) if task["run_id"] in run_ids]


def _pick(row: Run | Attempt, keys: tuple[str, ...]) -> dict[str, Any]:
    return {key: getattr(row, key) for key in keys}
