"""A job whose flow run is paused is queued, with a note that says why it does not start."""

import time

from sqlalchemy.orm import Session

from cuzk.storage.ledger import rows
from cuzk.storage.ledger.database import Database
from cuzk.storage.ledger.models import Run, Status
from cuzk.storage.ledger.records import JobState

_CAUSE = "Paused"
_NOTE = "it is paused in Prefect; Resume there, or `cuzk retry`, lets it go on"


def is_paused(job: JobState | Run) -> bool:
    return job.status == Status.QUEUED and job.cause == _CAUSE


def set_paused(run: Run, paused: bool) -> None:
    if is_paused(run) and not paused:
        run.queued_at = time.time()  # The pause does not count as waiting in the queue.
    run.cause, run.error = (_CAUSE, _NOTE) if paused else (None, None)


def note_pause(database: Database, job: JobState, paused: bool) -> None:
    """Record that the job's queued run is paused, or that it no longer is."""

    def change(session: Session) -> None:
        _, run = rows.lock_job(session, job.job_id)
        if (run.id, run.status) == (job.run_id, Status.QUEUED):
            set_paused(run, paused)

    database.write(change)
