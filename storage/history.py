"""Reading what happened."""

from collections import defaultdict
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from storage import rows
from storage.database import Database
from storage.models import Attempt, Run
from storage.records import JobState


def recent_jobs(database: Database, limit: int) -> list[JobState]:
    """Newest first."""
    query = rows.select_states().order_by(Run.id.desc()).limit(limit)
    found = database.read(lambda session: session.execute(query).all())
    return [rows.job_state(*row) for row in found]


def job_runs(database: Database, job_id: str) -> list[dict[str, Any]]:
    """Oldest first."""
    query = select(Run).where(Run.job_id == job_id).order_by(Run.id)
    return [_columns(run) for run in database.read(lambda session: session.scalars(query).all())]


def job_tasks(database: Database, job_id: str) -> list[dict[str, Any]]:
    """Every attempt of every run, oldest first, each with its phases."""

    def query(session: Session) -> list[dict[str, Any]]:
        attempts = select(Attempt).join(Run).where(Run.job_id == job_id).order_by(Attempt.id)
        phases = defaultdict(list)
        found = session.scalars(attempts).all()
        for attempt_id, phase in rows.read_phases(session, Run.job_id == job_id):
            phases[attempt_id].append(vars(phase))
        return [_columns(attempt) | {"phases": phases[attempt.id]} for attempt in found]

    return database.read(query)


def _columns(row: Run | Attempt) -> dict[str, Any]:
    return {column.name: getattr(row, column.name) for column in row.__table__.columns}
