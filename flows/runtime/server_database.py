"""The SQLite database of cuzk's own Prefect server: making it, and keeping it within its budget.

Prefect deletes only by age, and its API cannot delete events, so `trim_database` uses SQL.
"""

import gzip
import sqlite3
import time
from contextlib import closing
from pathlib import Path

from cuzk.errors import CuzkError
from cuzk.files import why_unwritable

SCHEMA = Path(__file__).with_name("prefect_schema.sql.gz")
"""The empty database of the oldest Prefect that cuzk accepts; see tests/flows/prefect_schema.py."""
GRACE_SECONDS = 600
"""A run that has just ended is kept, since the ledger may not have been compared with it yet."""
_RECENT_SECONDS = 600
_AT_ONCE = 20
_PAUSE_SECONDS = 0.05

_OLDEST_RUNS = f"""
    SELECT id, end_time FROM flow_run
    WHERE end_time < datetime(?, 'unixepoch')
      AND +state_type IN ('COMPLETED', 'FAILED', 'CANCELLED', 'CRASHED')
    ORDER BY end_time LIMIT {_AT_ONCE}
"""  # The plus makes SQLite use the index of end_time, which spares it a sort.
_PLAIN_TASKS_EARLIER_STATES = """
    FROM task_run_state WHERE type IN ('PENDING', 'RUNNING') AND task_run_id IN (
        SELECT id FROM task_run WHERE +state_type = 'COMPLETED' AND run_count = 1
        AND flow_run_id IN (SELECT id FROM flow_run WHERE end_time > datetime(?, 'unixepoch'))
    )
"""  # These are a fifth of what a sector leaves, and the task run itself has their times.
_PREFECTS_OLD_EVENTS = "FROM events WHERE occurred <= ? AND event LIKE 'prefect.%'"
# The resources of events have an index on the resource, and none on the event.
_THEIR_RESOURCES = f"""
    FROM event_resources WHERE updated <= datetime(?, '+1 minute')
    AND event_id IN (SELECT id {_PREFECTS_OLD_EVENTS})
"""


def create_database(folder: Path) -> None:
    """Spare a first start Prefect's migrations, which take as long as all the rest of it.

    A newer Prefect still runs those that are newer than the schema.
    """
    for leftover in folder.glob("prefect.db*"):  # An earlier first start may have been cut short.
        leftover.unlink()
    try:
        with closing(sqlite3.connect(folder / "prefect.db")) as database:
            database.executescript(gzip.decompress(SCHEMA.read_bytes()).decode())
    except sqlite3.Error as error:
        cause = why_unwritable(folder) or error
        raise CuzkError(f"cannot create Prefect's database in {folder}: {cause}") from None


def trim_database(folder: Path, budget: int) -> None:
    """Thin out the runs that have just ended, and delete the oldest until the rest fits.

    Prefect's events of those runs' time go with them. The file does not shrink, since SQLite uses
    the freed pages again.
    """
    with closing(
        sqlite3.connect(f"{(folder / 'prefect.db').as_uri()}?mode=rw", 30, uri=True)
    ) as db:
        db.execute("PRAGMA foreign_keys = ON")  # A run then takes its tasks and states with it.
        with db:
            db.execute(f"DELETE {_PLAIN_TASKS_EARLIER_STATES}", [time.time() - _RECENT_SECONDS])
        while used_bytes(db) > budget and _delete_oldest(db):
            time.sleep(_PAUSE_SECONDS)  # The server's own writes get a turn.


def used_bytes(database: sqlite3.Connection) -> int:
    pages, free, size = (
        database.execute(f"PRAGMA {name}").fetchone()[0]
        for name in ("page_count", "freelist_count", "page_size")
    )
    return int((pages - free) * size)


def _delete_oldest(database: sqlite3.Connection) -> bool:
    with database:
        database.execute("BEGIN IMMEDIATE")
        runs = database.execute(_OLDEST_RUNS, [time.time() - GRACE_SECONDS]).fetchall()
        if not runs:
            return False
        ids, last_end = [[run_id] for run_id, _ in runs], runs[-1][1]
        database.executemany("DELETE FROM flow_run WHERE id = ?", ids)
        for table in "log", "artifact", "artifact_collection":
            database.executemany(f"DELETE FROM {table} WHERE flow_run_id = ?", ids)
        database.execute(f"DELETE {_THEIR_RESOURCES}", [last_end, last_end])
        database.execute(f"DELETE {_PREFECTS_OLD_EVENTS}", [last_end])
        return True
