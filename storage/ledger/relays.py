"""The record of requests that went to the other prover."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import select, update

from cuzk.storage.ledger.database import Database
from cuzk.storage.ledger.models import Relay, Status, Verdict
from cuzk.storage.ledger.records import JobState

_VERDICTS = {Status.COMPLETED: Verdict.VALID, Status.FAILED: Verdict.FAILED}


def our_columns(state: JobState) -> dict[str, Any]:
    """Describe our side of a relay. All our proofs are verified, so a completed job's is valid."""
    return {
        "ours": _VERDICTS.get(state.status, Verdict.NONE),
        "ours_ms": state.timings_ms.get("total") if state.proof else None,
        "ours_error": state.error,
    }


def add(database: Database, relay: Relay) -> None:
    database.write(lambda session: session.merge(relay))


def shadowed(database: Database, job_id: str) -> Sequence[Relay]:
    query = select(Relay).filter_by(role="shadow", job_id=job_id)
    return database.read(lambda session: session.scalars(query).all())


def amend(database: Database, relay_id: str, **columns: Any) -> None:
    change = update(Relay).filter_by(id=relay_id).values(**columns)
    database.write(lambda session: session.execute(change))
