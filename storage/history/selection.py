"""A selection of runs, which every query over the history takes."""

from dataclasses import dataclass

from sqlalchemy import ColumnElement

from cuzk.storage.ledger.models import JobRow, Run, Status

WARM_UP = "warm-up"
"""The label of a proof that only readies a service for those that are timed."""
IS_COMPLETED = Run.status.not_in([each for each in Status if each != Status.COMPLETED])
"""Given an equality, SQLite would read nearly every run by its status, and ignore the window."""
BY_ID = Run.id + 0
"""Given the bare id to sort by, SQLite would likewise read every run, to spare itself the sort."""


@dataclass(frozen=True, kw_only=True)
class Selection:
    """A field that is None admits every run.

    The times are those at which runs were received. `since` is included, and `until` is not.
    """

    since: float | None = None
    until: float | None = None
    kind: str | None = None
    circuit: str | None = None
    partitions: int | None = None
    miner_id: int | None = None
    sector_number: int | None = None
    label: str | None = None
    status: str | None = None
    host: str | None = None
    direct: bool | None = None

    def conditions(self) -> list[ColumnElement[bool]]:
        """Return the SQL conditions, for a query that joins runs to their jobs."""
        found = [
            getattr(JobRow if hasattr(JobRow, name) else Run, name) == value
            for name, value in vars(self).items()
            if value is not None and name not in ("since", "until", "status")
        ]
        if self.status is not None:
            is_completed = self.status == Status.COMPLETED
            found.append(IS_COMPLETED if is_completed else Run.status == self.status)
        if self.since is not None:
            found.append(Run.received_at >= self.since)
        if self.until is not None:
            found.append(Run.received_at < self.until)
        return found

    def proofs(self) -> list[ColumnElement[bool]]:
        """Return the conditions for completed runs. A warm-up counts only by its label."""
        real = [Run.label.is_distinct_from(WARM_UP)] if self.label is None else []
        return [IS_COMPLETED, *real, *self.conditions()]

    def whole_proofs(self) -> list[ColumnElement[bool]]:
        """Return the conditions for runs that made a whole proof, whose times can be compared."""
        return [~Run.resumed, *self.proofs()]
