"""What an operator knows a job by: the labels and the files under which it was submitted.

A job is its content, so it may gain more of them at any time, even after it is proved.
"""

import time
from collections.abc import Sequence

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from cuzk.storage.ledger import rows
from cuzk.storage.ledger.database import Database
from cuzk.storage.ledger.models import Alias, JobRow, Run
from cuzk.storage.ledger.records import JobState

MOST_FILES = 8
"""Only this many of a request's files become names. A WindowPoSt may come in thousands."""
_MOST_SHOWN = 24
_LONGEST = 255
_AT_ONCE = 100


def add(database: Database, job_id: str, label: str | None, files: Sequence[str]) -> None:
    names = dict.fromkeys(name[:_LONGEST] for name in (label, *files[:MOST_FILES]) if name)

    def change(session: Session) -> None:
        now = time.time()
        for n, name in enumerate(names):
            if session.get(Alias, (job_id, name)) is None:
                session.add(Alias(job_id=job_id, name=name, added_at=now + 1e-6 * n, shown=False))

    if names:
        database.write(change)


def read(database: Database, job: JobState) -> list[str]:
    """Return the job's label and its latest names, oldest first."""
    query = select(Alias.name).filter_by(job_id=job.job_id).order_by(Alias.added_at)
    found = database.read(lambda session: list(session.scalars(query)))
    label = [job.label[:_LONGEST]] if job.label else []
    return list(dict.fromkeys(label + found[-_MOST_SHOWN:]))


def unshown(database: Database) -> list[tuple[JobState, str]]:
    """Return the names that a job's flow run may not show yet, each with its job.

    Jobs whose flow run is still being created are skipped.
    """
    query = (
        rows.select_states()
        .add_columns(Alias.name)
        .join(Alias, Alias.job_id == JobRow.id)
        .where(Alias.shown.is_(False), Run.flow_run_id.is_not(None) | Run.dispatched_at.is_(None))
        .limit(_AT_ONCE)
    )
    found = database.read(lambda session: session.execute(query).all())
    return [(rows.job_state(job, run, proof), name) for job, run, proof, name in found]


def mark_shown(database: Database, found: Sequence[tuple[JobState, str]]) -> None:
    values = [{"job_id": job.job_id, "name": name, "shown": True} for job, name in found]
    database.write(lambda session: session.execute(update(Alias), values))
