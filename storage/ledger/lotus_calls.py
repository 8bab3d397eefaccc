"""A Lotus miner's calls whose results it has not yet acknowledged."""

from collections.abc import Sequence

from sqlalchemy import delete, select

from cuzk.storage.ledger.database import Database
from cuzk.storage.ledger.models import LotusCall


def save(database: Database, call: LotusCall) -> None:
    database.write(lambda session: session.merge(call))


def unreturned(database: Database) -> Sequence[LotusCall]:
    query = select(LotusCall).order_by(LotusCall.received_at)
    return database.read(lambda session: session.scalars(query).all())


def forget(database: Database, call_id: str) -> None:
    database.write(lambda session: session.execute(delete(LotusCall).filter_by(id=call_id)))
