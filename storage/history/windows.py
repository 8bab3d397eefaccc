"""How far back a query looks when nobody has said, so that a long history costs no more.

With a million simulated jobs in SQLite, one a minute, `report` took 3.8 CPU-s and 183 MiB, and
`summary` 0.9 CPU-s and 78 MiB, on a 2.8 GHz Xeon.
"""

from dataclasses import replace

from sqlalchemy import ColumnElement, func, select

from cuzk.storage.history.selection import Selection
from cuzk.storage.ledger.database import Database
from cuzk.storage.ledger.models import JobRow, Run

WINDOW_SECONDS = 30 * 86400
WINDOW_RUNS = 50_000


def default_window(database: Database, selection: Selection) -> Selection:
    """Narrow a selection that has no start to its last 30 days, and to its last 50,000 runs.

    The days end with its newest run, so that an idle host still has something to show. The
    selection is returned as it is if it holds nothing older.
    """

    def received_at(chosen: Selection, newer: int = 0) -> float | None:
        """Return when the chosen run was received that has so many `newer` ones."""
        query = select(Run.received_at).join_from(Run, JobRow).where(*chosen.conditions())
        query = query.order_by(Run.received_at.desc()).offset(newer).limit(1)
        return database.read(lambda session: session.scalar(query))

    if selection.since is not None or (newest := received_at(selection)) is None:
        return selection
    since = newest - WINDOW_SECONDS
    since = received_at(replace(selection, since=since), WINDOW_RUNS - 1) or since
    has_older = received_at(replace(selection, until=since)) is not None
    return replace(selection, since=since) if has_older else selection


def ended_lately() -> ColumnElement[bool]:
    """Return the condition that a run is among the last 50,000 to end.

    A search for the latest run of some sort needs it, in case there is no such run at all.
    """
    ends = select(Run.finished_at).where(Run.finished_at > 0).order_by(Run.finished_at.desc())
    earliest = ends.offset(WINDOW_RUNS - 1).limit(1).correlate(None).scalar_subquery()
    return Run.finished_at >= func.coalesce(earliest, 0)
