"""What an operator should hear of. Code that has no ledger at hand reports it here."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import StrEnum, auto

DAY = 86400.0


class Trouble(StrEnum):
    """Gravest first."""

    POST_FAILED = auto()
    CRASH = auto()
    LEDGER_FAILED = auto()
    JOB_FAILED = auto()
    DEADLINE_MISSED = auto()
    DEADLINE_AT_RISK = auto()
    DISK_LOW = auto()
    KEY_MISSING = auto()
    KEY_DAMAGED = auto()
    UNDELIVERED = auto()
    FILE_REJECTED = auto()
    REQUEST_REFUSED = auto()
    FLOW_FAILED = auto()
    PARTITION_REDONE = auto()
    FALLBACK = auto()
    DISAGREEMENT = auto()
    SLOWDOWN = auto()

    @property
    def words(self) -> str:
        return self.replace("_", " ").replace("post", "PoSt")


@dataclass(frozen=True)
class Incident:
    kind: Trouble
    subject: str
    """The job, file, key or disk that it befell."""
    message: str
    job_id: str | None = None
    lasts: float = 0
    """For so many seconds, the same kind and subject again is still this incident."""
    at: float = field(default_factory=time.time)


_listeners: list[Callable[[Incident], None]] = []


def report(kind: Trouble, subject: object, message: object, lasts: float = 0) -> None:
    """Never waits. A service enters it in its ledger a moment later."""
    for listener in tuple(_listeners):
        listener(Incident(kind, str(subject), str(message), lasts=lasts))


@contextmanager
def listening(listener: Callable[[Incident], None]) -> Iterator[None]:
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)
