"""Frees the store of what finished jobs left. Proofs and timings are in the ledger, and stay."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Row, func, or_, select
from sqlalchemy.orm import Session

from cuzk.storage.arrays import ArrayStore, input_age, name_in
from cuzk.storage.ledger import rows
from cuzk.storage.ledger.database import Database
from cuzk.storage.ledger.models import JobRow, Run, Status

_FEW = 16
_ARRIVAL_SECONDS = 3600
"""An input is stored before the ledger names it. One this young may still be on its way."""
# A failed job is waiting for a retry, unless its request could not even be read.
_DONE_WITH = or_(Run.status.in_((Status.COMPLETED, Status.CANCELLED)), JobRow.circuit.is_(None))


@dataclass(frozen=True)
class Pruned:
    jobs: int
    freed_bytes: int
    kept_bytes: int


def prune(database: Database, store: ArrayStore, max_age: float, budget: int) -> Pruned:
    """Oldest first, until nothing is older than `max_age` seconds and the store fits `budget`."""
    pruned = prune_jobs(database, store, max_age, budget)
    _prune_strays(database, store, max(max_age, _ARRIVAL_SECONDS))
    return pruned


def prune_jobs(database: Database, store: ArrayStore, max_age: float, budget: int) -> Pruned:
    """Goes by the ledger alone, and so is cheap enough to follow every request."""
    total = select(func.sum(JobRow.stored_bytes)).where(JobRow.stored_bytes > 0)
    used = int(database.read(lambda session: session.scalar(total)) or 0)
    sizes: list[int] = []
    for job_id, run_id, finished_at in _oldest(database):
        if used - sum(sizes) <= budget and time.time() - (finished_at or 0) <= max_age:
            break
        if size := _prune_job(database, store, job_id, run_id):
            sizes.append(size)
    return Pruned(len(sizes), sum(sizes), used - sum(sizes))


def _oldest(database: Database) -> Iterator[Row[Any, Any, Any]]:
    """Most prunings need only the first few."""
    candidates = (
        select(JobRow.id, Run.id, Run.finished_at)
        .join(Run, Run.id == JobRow.run_id)
        .where(JobRow.stored_bytes > 0, _DONE_WITH)
        .order_by(Run.finished_at)
    )
    yield from (first := database.read(lambda s: s.execute(candidates.limit(_FEW)).all()))
    if len(first) == _FEW:
        yield from database.read(lambda session: session.execute(candidates).all())


def _prune_job(database: Database, store: ArrayStore, job_id: str, run_id: int) -> int:
    # Listed first, so that nothing of a later run is among them.
    stored = store.names(job_id)
    unwanted = {name for name in stored if not _may_be_arriving(name)}

    def forget(session: Session) -> bool:
        job, run = rows.lock_job(session, job_id)
        if run.id == run_id:
            unwanted.update(name for name in stored if name == name_in(job.request))
            job.request = None
            rows.discard_results(session, job_id)
        return run.id == run_id

    def settle(session: Session) -> int:
        job, run = rows.lock_job(session, job_id)
        size = job.stored_bytes if run.id == run_id else 0
        job.stored_bytes -= size
        return size

    # The size goes last, so that the next pruning finishes one that was cut short.
    if not database.write(forget):
        return 0
    store.delete(job_id, unwanted)
    return database.write(settle)


def _may_be_arriving(name: str) -> bool:
    age = input_age(name)
    return age is not None and age < _ARRIVAL_SECONDS


def _prune_strays(database: Database, store: ArrayStore, max_age: float) -> None:
    """Inputs that the ledger does not name, such as those of a submitter that was killed."""
    holding = select(JobRow.id).where(JobRow.stored_bytes > 0)
    for job_id in set(store.names()) - database.read(lambda session: set(session.scalars(holding))):
        if old := {name for name in store.names(job_id) if (input_age(name) or 0) > max_age}:
            store.delete(job_id, old)
