"""Which runs a question is about."""

from dataclasses import dataclass

from sqlalchemy import ColumnElement

from cuzk.storage.ledger.models import JobRow, Run, Status

WARM_UP = "warm-up"
"""The label of a proof that only readies a service for those that are timed."""


@dataclass(frozen=True, kw_only=True)
class Selection:
    """None admits everything. The times are of receipt, `since` included and `until` not."""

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
        """For a query that joins runs to their jobs."""
        found = [
            getattr(JobRow if hasattr(JobRow, name) else Run, name) == value
            for name, value in vars(self).items()
            if value is not None and name not in ("since", "until")
        ]
        if self.since is not None:
            found.append(Run.received_at >= self.since)
        if self.until is not None:
            found.append(Run.received_at < self.until)
        return found

    def proofs(self) -> list[ColumnElement[bool]]:
        """The conditions for its completed runs. Warm-ups are admitted only by their label."""
        real = [Run.label.is_distinct_from(WARM_UP)] if self.label is None else []
        return [Run.status == Status.COMPLETED, *real, *self.conditions()]

    def whole_proofs(self) -> list[ColumnElement[bool]]:
        """Only these runs' times can be compared."""
        return [~Run.resumed, *self.proofs()]
