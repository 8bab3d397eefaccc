"""Deletes old single phases and incidents. Proofs, chain data, tasks and totals always stay."""

import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from sqlalchemy import Row, Select, delete, select
from sqlalchemy.orm import Session

from cuzk.storage.ledger.database import Database
from cuzk.storage.ledger.models import UNFINISHED, Attempt, IncidentRow, PhaseRow, Run

_AT_ONCE = 5000
"""So many rows go in one transaction, which keeps other writers waiting only for a moment."""


def age_out(database: Database, max_age: float) -> int:
    """Delete what is older than `max_age`, and return the number of rows."""
    before, deleted = time.time() - max_age, 0
    for table, old in (PhaseRow, _old_phases), (IncidentRow, _old_incidents):
        for ids in filter(None, old(database, before)):
            database.write(partial(_delete, table, ids))
            deleted += len(ids)
    return deleted


def _old_phases(database: Database, before: float) -> Iterator[list[int]]:
    """Yield the ids in batches. They rise with time, so the search ends among the new phases."""
    # A job that resumes takes its earlier runs' phases into its totals.
    going_on = select(Run.job_id).where(Run.status.in_(UNFINISHED))
    is_old = (Run.finished_at < before) & Run.job_id.not_in(going_on)
    columns = PhaseRow.id, PhaseRow.started, is_old.label("is_old")
    phases = select(*columns).join_from(PhaseRow, Attempt).join_from(Attempt, Run)
    last = 0
    while True:
        later = phases.where(PhaseRow.id > last).order_by(PhaseRow.id)
        found = database.read(partial(_first_rows, later))
        if not any(phase.started < before for phase in found):
            return
        yield [phase.id for phase in found if phase.is_old]
        last = found[-1].id


def _old_incidents(database: Database, before: float) -> Iterator[list[int]]:
    old = select(IncidentRow.id).where(IncidentRow.at < before)
    while found := database.read(partial(_first_rows, old)):
        yield [incident.id for incident in found]


def _first_rows(query: Select[*tuple[Any, ...]], session: Session) -> Sequence[Row[Any]]:
    return session.execute(query.limit(_AT_ONCE)).all()


def _delete(table: Any, ids: list[int], session: Session) -> None:
    session.connection().execute(delete(table).where(table.id.in_(ids)))
