"""Which work goes first."""

from enum import IntEnum

from cuzk.filecoin.registry import Kind


class Priority(IntEnum):
    LOW = 1
    NORMAL = 2
    HIGH = 3
    CRITICAL = 4

    @classmethod
    def of(cls, kind: Kind) -> "Priority":
        """WinningPoSt is late after seconds, and WindowPoSt after minutes."""
        return {Kind.WINNING: cls.CRITICAL, Kind.WPOST: cls.HIGH}.get(kind, cls.NORMAL)

    @property
    def has_deadline(self) -> bool:
        """Such work waits for no batch to fill, and displaces running work of lower priority."""
        return self > Priority.NORMAL
