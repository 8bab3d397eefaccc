"""A job whose flow run is paused is queued, with a note that says why it does not start."""

from sqlalchemy.orm import Session

from cuzk.errors import CuzkError
from cuzk.storage.ledger import rows
from cuzk.storage.ledger.database import Database
from cuzk.storage.ledger.models import Run, Status
from cuzk.storage.ledger.records import JobState

_CAUSE = "Paused"
_NOTE = "it is paused in Prefect; Resume there, or `cuzk retry`, lets it go on"


class PauseExpiredError(CuzkError):
    """Nobody resumed the flow run within the time that was given with the pause."""


def is_paused(job: JobState | Run) -> bool:
    return job.status == Status.QUEUED and job.cause == _CAUSE


def set_paused(run: Run, paused: bool) -> None:
    run.cause, run.error = (_CAUSE, _NOTE) if paused else (None, None)


def note_pause(database: Database, job: JobState, paused: bool) -> None:
    def change(session: Session) -> None:
        _, run = rows.lock_job(session, job.job_id)
        if (run.id, run.status) == (job.run_id, Status.QUEUED):
            set_paused(run, paused)

    database.write(change)


def expire_pause(database: Database, job: JobState) -> None:
    def change(session: Session) -> None:
        _, run = rows.lock_job(session, job.job_id)
        if is_paused(run):
            reason = "it was paused and never resumed. Retry keeps its finished tasks"
            rows.end_run(session, run, PauseExpiredError(reason))

    database.write(change)
