"""The record of incidents. Alerts, metrics and Prefect's events are all made from it."""

import socket
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, func, select, update
from sqlalchemy.orm import InstrumentedAttribute, Session

from cuzk.incidents import Incident, Trouble
from cuzk.secrecy import hide_secrets
from cuzk.storage.ledger.database import Database
from cuzk.storage.ledger.models import IncidentRow, JobRow

_LONGEST_SUBJECT, _LONGEST_MESSAGE = 500, 2000
_KEYS = ("id", "at", "kind", "subject", "message", "job_id", "host", "notified")


class Topic(NamedTuple):
    """What one alert is about."""

    kind: Trouble
    is_winning: bool
    """A failed WinningPoSt is a topic of its own. Its subject names its kind or its circuit."""


def add(session: Session, incident: Incident) -> None:
    """Add an incident in the transaction of what went wrong, so that no crash separates the two."""
    subject = harmless(incident.subject, _LONGEST_SUBJECT)
    same = select(IncidentRow.id).filter_by(kind=incident.kind, subject=subject).limit(1)
    # If `lasts` is zero, this finds only what an earlier try at this same transaction wrote.
    since = IncidentRow.at.between(incident.at - incident.lasts, incident.at + incident.lasts)
    if session.scalar(same.where(since)) is None:
        session.add(
            IncidentRow(
                kind=incident.kind,
                subject=subject,
                message=harmless(incident.message, _LONGEST_MESSAGE),
                job_id=incident.job_id,
                host=socket.gethostname(),
                at=incident.at,
            )
        )


def record(database: Database, *incidents: Incident) -> None:
    def change(session: Session) -> None:
        for incident in incidents:
            add(session, incident)

    if incidents:
        database.write(change)


def count(database: Database, *where: ColumnElement[bool]) -> dict[str, int]:
    """Count the matching incidents of each kind."""
    query = select(IncidentRow.kind, func.count()).where(*where).group_by(IncidentRow.kind)
    found = database.read(lambda session: dict(session.execute(query).all()))
    return {kind.value: found[kind] for kind in Trouble if kind in found}


def count_here(database: Database) -> dict[str, int]:
    """Count the incidents that this host recorded, so that a fleet's counts add up."""
    return count(database, IncidentRow.host == socket.gethostname())


def between(since: float | None, until: float | None) -> list[ColumnElement[bool]]:
    return [
        *([] if since is None else [IncidentRow.at >= since]),
        *([] if until is None else [IncidentRow.at < until]),
    ]


def newest(database: Database, limit: int, *where: ColumnElement[bool]) -> list[dict[str, Any]]:
    return _read(database, IncidentRow.id.desc(), limit, where)


def unemitted(database: Database, limit: int) -> list[dict[str, Any]]:
    """Return incidents that Prefect has no event for yet, oldest first."""
    return _read(database, IncidentRow.id, limit, [IncidentRow.emitted == False])  # noqa: E712


def unsent(database: Database) -> dict[Topic, list[int]]:
    """Return the ids of the incidents that no alert has told of, the most serious topic first."""
    is_winning = (IncidentRow.kind == Trouble.POST_FAILED) & IncidentRow.subject.icontains(
        "winning"
    )
    query = select(IncidentRow.kind, is_winning, IncidentRow.id).filter_by(notified=False)
    ids: dict[tuple[str, bool], list[int]] = {}
    for kind, winning, number in database.read(lambda session: session.execute(query).all()):
        ids.setdefault((kind, winning), []).append(number)
    topics = (Topic(kind, winning) for kind in Trouble for winning in (True, False))
    return {topic: sorted(ids[topic]) for topic in topics if topic in ids}


def miner_of(database: Database, job_id: str | None) -> str | None:
    query = select(JobRow.miner_id).where(JobRow.id == job_id)
    number = database.read(lambda session: session.scalar(query))
    return None if number is None else f"f0{number}"


def mark(database: Database, flag: InstrumentedAttribute[bool], ids: Sequence[int]) -> None:
    def change(session: Session) -> None:
        for at in range(0, len(ids), 500):
            chosen = update(IncidentRow).where(IncidentRow.id.in_(ids[at : at + 500]))
            session.connection().execute(chosen.values({flag: True}))

    database.write(change)


def _read(
    database: Database, order: Any, limit: int, where: Iterable[ColumnElement[bool]]
) -> list[dict[str, Any]]:
    columns = (getattr(IncidentRow, key) for key in _KEYS)
    query = select(*columns).where(*where).order_by(order).limit(limit)
    return [row._asdict() for row in database.read(lambda session: session.execute(query).all())]


def harmless(text: str, longest: int) -> str:
    """What is recorded here leaves the host, and errors may quote addresses."""
    return hide_secrets(text)[:longest]
