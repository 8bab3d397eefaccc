"""Copies a whole ledger between SQLite and PostgreSQL, row by row."""

from sqlalchemy import func, select, text
from sqlalchemy.orm import Session

from cuzk.storage.ledger.database import Database
from cuzk.storage.ledger.models import Base

_AT_ONCE = 2000


def copy_tables(source: Database, target: Database) -> None:
    """Copy one moment of `source` into `target`, which has no jobs, in one transaction."""

    def copy(reading: Session, writing: Session) -> None:
        for table in reversed(Base.metadata.sorted_tables):
            writing.execute(table.delete())
        for table in Base.metadata.sorted_tables:
            rows = reading.execute(select(table).execution_options(yield_per=_AT_ONCE))
            for batch in rows.mappings().partitions():
                writing.execute(table.insert(), [dict(row) for row in batch])
            if not target.sqlite and (key := table.autoincrement_column) is not None:
                # PostgreSQL's counter does not notice rows that bring their own numbers.
                counter = func.pg_get_serial_sequence(table.name, key.name)
                writing.execute(select(func.setval(counter, func.max(key))))

    def read(reading: Session) -> None:
        if not source.sqlite:
            reading.execute(text("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"))
        target.write(lambda writing: copy(reading, writing))

    source.read(read)
