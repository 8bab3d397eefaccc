"""Who wants each job's proof, and the rules that follow from that.

1. A job is abandoned when its last interest goes: `withdraw`.
2. When a job ends, each interest is told until it acknowledges: `due` and `acknowledge`.
3. An input is kept while an interest or a retry could need it: `pruning.py`.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple
from uuid import uuid4

from sqlalchemy import ColumnElement, delete, select, update
from sqlalchemy.orm import Session

from cuzk.errors import CancelledError
from cuzk.storage.ledger import rows
from cuzk.storage.ledger.database import Database
from cuzk.storage.ledger.models import (
    LEFT_TO_ITS_NODE,
    UNFINISHED,
    InterestRow,
    JobRow,
    ProofRow,
    Run,
    SectorRow,
    Status,
)
from cuzk.storage.ledger.records import JobState

_LOST_CALLER_SECONDS = 3600


class Party(StrEnum):
    """The kind of party that has an interest."""

    CLIENT = "client"
    """A command, a batch, `cuzk.Client` or Prefect's Retry. It fetches the result by itself."""
    GRPC = "grpc"
    INBOX = "inbox"
    LOTUS = "lotus"


@dataclass(frozen=True)
class Interest:
    """One party's wish for a job's proof."""

    party: Party
    id: str = field(default_factory=lambda: str(uuid4()))
    owner: str = ""
    """Which process or inbox can reach the party, where several share a ledger."""
    name: str = ""
    """What the party calls its request, such as an inbox file's name."""
    details: dict[str, Any] = field(default_factory=dict)
    """Whatever else is needed to tell the party."""


class Notice(NamedTuple):
    """What an interest has yet to be told."""

    interest: Interest
    job: JobState | None
    """It has ended, or has been retried since the last notice. None if there is no job yet."""
    added_at: float


def of_client(job_id: str) -> Interest:
    """All of a job's clients share one interest, since none of them is told anything."""
    return Interest(Party.CLIENT, f"client {job_id}")


def add(session: Session, interest: Interest, job_id: str | None, wants: bool = True) -> None:
    """Record the interest, in place of any that has its id. The caller has locked the job."""
    state = {"job_id": job_id, "wants": wants, "told_run_id": None, "added_at": time.time()}
    session.merge(InterestRow(**vars(interest), **state))
    if interest.party in (Party.GRPC, Party.LOTUS):
        waiting = update(SectorRow).filter_by(job_id=job_id, aggregate_id=None)
        session.execute(waiting.values(**LEFT_TO_ITS_NODE))


def record(database: Database, interest: Interest, job_id: str | None) -> None:
    """Follow a job that is in the ledger. This does not undo a cancellation that is under way."""

    def change(session: Session) -> None:
        cancelling = job_id is not None and rows.lock_job(session, job_id)[1].cancelling
        add(session, interest, job_id, wants=not cancelling)

    database.write(change)


def read(database: Database, party: Party, **columns: str) -> list[tuple[Interest, str | None]]:
    """Return the party's matching interests, oldest first, each with its job's id."""
    query = select(InterestRow).filter_by(party=party, **columns).order_by(InterestRow.added_at)
    found = database.read(lambda session: session.scalars(query).all())
    return [(_interest(row), row.job_id) for row in found]


def wanting(database: Database, party: Party) -> list[tuple[Interest, JobState]]:
    """Return the party's interests that have a job and have not been given up, oldest first."""
    query = (
        rows.select_states()
        .add_columns(InterestRow)
        .join(InterestRow, InterestRow.job_id == JobRow.id)
        .where(InterestRow.party == party, InterestRow.wants)
        .order_by(InterestRow.added_at)
    )
    found = database.read(lambda session: session.execute(query).all())
    return [(_interest(row), rows.job_state(*state)) for *state, row in found]


def still_wants(database: Database, interest: Interest) -> bool:
    query = select(InterestRow.wants).filter_by(id=interest.id)
    return bool(database.read(lambda session: session.scalar(query)))


def give_up(session: Session, job_id: str, party: Party) -> None:
    """The party is still told how the job ended, but nothing more is done on its behalf."""
    session.execute(update(InterestRow).filter_by(job_id=job_id, party=party).values(wants=False))


def amend(database: Database, interest: Interest) -> None:
    """Store new details for an interest, if it is still there."""
    change = update(InterestRow).filter_by(id=interest.id).values(details=interest.details)
    database.write(lambda session: session.connection().execute(change))


def withdraw(database: Database, interest: Interest, job_id: str) -> bool:
    """Drop an interest, and cancel its job if nobody else wants it. Return whether it did that."""

    def change(session: Session) -> bool:
        job, run = rows.lock_job(session, job_id)
        session.execute(delete(InterestRow).filter_by(id=interest.id))
        abandoned = run.status in UNFINISHED and not _is_wanted(session, job)
        if abandoned:
            cancel(session, job, run)
        return abandoned

    return database.write(change)


def cancel(session: Session, job: JobRow, run: Run) -> None:
    """Stop an unfinished job on behalf of all who want it. They are still told how it ends."""
    session.execute(update(InterestRow).filter_by(job_id=job.id).values(wants=False))
    if run.status == Status.RUNNING:
        run.cancelling = True
        return
    rows.end_run(session, run, CancelledError("the job was cancelled"))
    if run.flow_run_id and run.dispatched_at is None:
        run.dispatched_at = time.time()  # The flow run of an earlier try must hear of this.
    conclude(session, job, run)


def conclude(session: Session, job: JobRow, run: Run) -> None:
    """Decide what becomes of a job whose run has just ended."""
    if job.run_id != run.id:
        return  # A new run has been queued already.
    cancelled = run.status == Status.CANCELLED
    if cancelled and run.cancelling and _is_wanted(session, job):
        rows.queue_run(session, job, run)  # Somebody submitted it while it was stopping.
        return
    session.execute(delete(InterestRow).filter_by(job_id=job.id, party=Party.CLIENT))
    if cancelled and (proved := rows.last_proved(session, job.id)):
        job.run_id = proved.run_id  # Giving up on a second proof does not take away the first.


def due(database: Database, party: Party, owner: str) -> list[Notice]:
    """Return the notices that one owner has to deliver, oldest interest first."""
    has_ended = Run.status.not_in(UNFINISHED)
    was_told = InterestRow.told_run_id.is_not(None)
    has_news = InterestRow.told_run_id.is_distinct_from(Run.id) & (has_ended | was_told)
    query = (
        select(InterestRow, JobRow, Run, ProofRow)
        .outerjoin_from(InterestRow, JobRow, JobRow.id == InterestRow.job_id)
        .outerjoin(Run, Run.id == JobRow.run_id)
        .outerjoin(ProofRow, ProofRow.run_id == Run.id)
        .where(InterestRow.party == party, InterestRow.owner == owner)
        .where(InterestRow.job_id.is_(None) | has_news)
    )
    found: Sequence[Any] = database.read(lambda session: session.execute(query).all())
    notices = [
        Notice(_interest(row), job and rows.job_state(job, run, proof), row.added_at)
        for row, job, run, proof in found
    ]
    return sorted(notices, key=lambda notice: notice.added_at)


def acknowledge(
    database: Database, done: Sequence[Notice] = (), staying: Sequence[Notice] = ()
) -> None:
    """End the interests that are `done`. The others are told again when their jobs change."""

    def its_row(notice: Notice) -> ColumnElement[bool]:
        """An interest that was recorded again meanwhile is a new one, and has not been told."""
        return (InterestRow.id == notice.interest.id) & (InterestRow.added_at == notice.added_at)

    def change(session: Session) -> None:
        for notice in done:
            session.connection().execute(delete(InterestRow).where(its_row(notice)))
        for notice in staying:
            told = notice.job.run_id if notice.job and notice.job.finished else None
            row = update(InterestRow).where(its_row(notice))
            session.connection().execute(row.values(told_run_id=told))

    if done or staying:
        database.write(change)


def drop_lost_callers(database: Database) -> None:
    """Drop the gRPC interests of jobs that ended long ago. The process that had them is gone."""
    ended = (
        select(JobRow.id)
        .join(Run, Run.id == JobRow.run_id)
        .where(JobRow.id == InterestRow.job_id)
        .where(Run.finished_at < time.time() - _LOST_CALLER_SECONDS)
    )
    lost = InterestRow.added_at < time.time() - _LOST_CALLER_SECONDS, ended.exists()
    query = select(InterestRow.id).where(InterestRow.party == Party.GRPC, *lost)
    if ids := database.read(lambda session: session.scalars(query).all()):
        change = delete(InterestRow).where(InterestRow.id.in_(ids))
        database.write(lambda session: session.connection().execute(change))


def _is_wanted(session: Session, job: JobRow) -> bool:
    query = select(InterestRow.id).filter_by(job_id=job.id, wants=True).limit(1)
    return session.scalar(query) is not None


def _interest(row: InterestRow) -> Interest:
    return Interest(Party(row.party), row.id, row.owner, row.name, row.details)
