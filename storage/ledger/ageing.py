"""Deletes old single phases and incidents. Proofs, chain data, tasks and totals always stay."""

import time
from functools import partial
from typing import Any

from sqlalchemy import Select, delete, select
from sqlalchemy.orm import Session

from cuzk.storage.ledger.database import Database
from cuzk.storage.ledger.models import UNFINISHED, Attempt, IncidentRow, PhaseRow, Run

_AT_ONCE = 5000
"""So many rows go in one transaction, which keeps other writers waiting only for a moment."""


def age_out(database: Database, max_age: float) -> int:
    """Delete what is older than `max_age`, and return the number of rows."""
    before = time.time() - max_age
    # A job that resumes takes its earlier runs' phases into its totals.
    going_on = select(Run.job_id).where(Run.status.in_(UNFINISHED))
    phases = (
        select(PhaseRow.id)
        .join(Attempt)
        .join(Run)
        .where(Run.finished_at < before, Run.job_id.not_in(going_on))
    )
    incidents = select(IncidentRow.id).where(IncidentRow.at < before)
    deleted = 0
    for table, old in (PhaseRow, phases), (IncidentRow, incidents):
        # The rows are found outside the write, since that may take a while in a large ledger.
        while ids := database.read(partial(_first_ids, old)):
            database.write(partial(_delete, table, ids))
            deleted += len(ids)
    return deleted


def _first_ids(query: Select[int], session: Session) -> list[int]:
    return list(session.scalars(query.limit(_AT_ONCE)))


def _delete(table: Any, ids: list[int], session: Session) -> None:
    session.connection().execute(delete(table).where(table.id.in_(ids)))
