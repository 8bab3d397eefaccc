"""Frees the store of what nobody can need any more. Proofs and totals stay in the ledger.

A checkpoint can be computed again and an input cannot, so all checkpoints go before any input.
"""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Row, func, select
from sqlalchemy.orm import Session

from cuzk.filecoin.registry import Kind
from cuzk.pipeline import Stage
from cuzk.storage.arrays import ArrayStore, input_age, is_checkpoint, name_in
from cuzk.storage.ledger import interests, rows
from cuzk.storage.ledger.database import Database
from cuzk.storage.ledger.models import Attempt, InterestRow, JobRow, Run, Status

_FEW = 16
_ARRIVAL_SECONDS = 3600
"""An input is stored before the ledger names it. One this young may still be on its way."""

_REFUSED = JobRow.circuit.is_(None)
_IS_POST = JobRow.kind.in_((Kind.WPOST, Kind.WINNING))
_FAILED_FOR_GOOD = (Run.status == Status.FAILED) & (Run.direct | _IS_POST)
"""A failed sector waits for a retry. A PoSt is soon worthless, and a direct caller has gone."""
_DONE_WITH = Run.status.in_((Status.COMPLETED, Status.CANCELLED)) | _REFUSED | _FAILED_FOR_GOOD
_MAY_BE_RETRIED = (Run.status != Status.COMPLETED) & ~Run.direct & ~_REFUSED
"""Direct runs are left out, because any caller could fill the store with their saved requests."""
_HAS_UNTOLD_INTEREST = (
    select(InterestRow.id)
    .where(InterestRow.job_id == JobRow.id, InterestRow.told_run_id.is_(None))
    .exists()
)
_IS_HELD_FOR_LOTUS = (Run.status == Status.FAILED) & (
    select(InterestRow.id)
    .where(InterestRow.job_id == JobRow.id, InterestRow.party == interests.Party.LOTUS)
    .where(InterestRow.wants)
    .exists()
)
"""Such an input is kept at any age, since an error brings Lotus nearer to sealing it again."""


@dataclass(frozen=True)
class Pruned:
    jobs: int
    freed_bytes: int
    kept_bytes: int


def prune(database: Database, store: ArrayStore, max_age: float, budget: int) -> Pruned:
    """Prune the ledger's jobs, and then the inputs that the ledger does not name."""
    interests.drop_lost_callers(database)
    pruned = prune_jobs(database, store, max_age, budget)
    _prune_strays(database, store, max(max_age, _ARRIVAL_SECONDS))
    return pruned


def prune_jobs(database: Database, store: ArrayStore, max_age: float, budget: int) -> Pruned:
    """Prune the oldest jobs until none is older than `max_age` and the store fits `budget`.

    This never lists the whole store, so it is cheap enough to follow every request.
    """
    total = select(func.sum(JobRow.stored_bytes)).where(JobRow.stored_bytes > 0)
    used = int(database.read(lambda session: session.scalar(total)) or 0)
    oldest_kept = time.time() - max_age
    input_is_needed = (_HAS_UNTOLD_INTEREST | _MAY_BE_RETRIED) & (Run.finished_at >= oldest_kept)
    input_is_needed |= _IS_HELD_FOR_LOTUS
    pruned, freed = set(), 0
    for with_input, chosen in (False, JobRow.checkpoint_bytes > 0), (True, ~input_is_needed):
        for job_id, run_id, finished_at in _oldest(database, chosen):
            if used - freed <= budget and (finished_at or 0) >= oldest_kept:
                break
            if size := _prune_job(database, store, job_id, run_id, with_input):
                pruned.add(job_id)
                freed += size
    return Pruned(len(pruned), freed, used - freed)


def _oldest(database: Database, chosen: ColumnElement[bool]) -> Iterator[Row[Any, Any, Any]]:
    """Most prunings need only the first few jobs, so the rest are read only on demand."""
    candidates = (
        select(JobRow.id, Run.id, Run.finished_at)
        .join(Run, Run.id == JobRow.run_id)
        .where(JobRow.stored_bytes > 0, _DONE_WITH, chosen)
        .order_by(Run.finished_at)
    )
    yield from (first := database.read(lambda s: s.execute(candidates.limit(_FEW)).all()))
    if len(first) == _FEW:
        yield from database.read(lambda session: session.execute(candidates).all())


def _prune_job(
    database: Database, store: ArrayStore, job_id: str, run_id: int, with_input: bool
) -> int:
    """Delete the job's checkpoints, and perhaps its input. Return the bytes that this freed."""
    # The names are listed first, so that nothing of a later run is among them.
    stored = store.names(job_id)
    if with_input:
        unwanted = {name for name in stored if not _may_be_arriving(name)}
    else:
        unwanted = set(filter(is_checkpoint, stored))

    def forget(session: Session) -> bool:
        job, run = rows.lock_job(session, job_id)
        if run.id != run_id:
            return False
        if with_input:
            unwanted.update(name for name in stored if name == name_in(job.request))
            job.request = None
            rows.discard_results(session, job_id)
        else:  # The partitions' sums are in the ledger, and still spare a retry its work.
            rows.discard_results(session, job_id, Attempt.stage == Stage.SYNTHESIS)
        return True

    def subtract(session: Session) -> int:
        job, run = rows.lock_job(session, job_id)
        if run.id != run_id:
            return 0
        size = job.stored_bytes if with_input else job.checkpoint_bytes
        job.stored_bytes -= size
        job.checkpoint_bytes = 0
        return size

    # The size is subtracted last, so that the next pruning finishes one that was cut short.
    if not database.write(forget):
        return 0
    store.delete(job_id, unwanted)
    return database.write(subtract)


def _may_be_arriving(name: str) -> bool:
    age = input_age(name)
    return age is not None and age < _ARRIVAL_SECONDS


def _prune_strays(database: Database, store: ArrayStore, max_age: float) -> None:
    """Delete inputs that the ledger does not name, such as those of a submitter that was killed."""
    holding = select(JobRow.id).where(JobRow.stored_bytes > 0)
    for job_id in set(store.names()) - database.read(lambda session: set(session.scalars(holding))):
        if old := {name for name in store.names(job_id) if (input_age(name) or 0) > max_age}:
            store.delete(job_id, old)
