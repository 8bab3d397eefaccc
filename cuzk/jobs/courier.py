"""The one loop that tells interests how their jobs ended, until each has acknowledged."""

import logging
import threading
import time
from collections.abc import Callable
from enum import Enum, auto

from cuzk.errors import CuzkError
from cuzk.jobs.jobs import Jobs
from cuzk.storage.ledger import interests
from cuzk.storage.ledger.interests import Interest, Notice, Party
from cuzk.storage.ledger.records import JobState, explain

_LAST_ROUND_SECONDS = 5.0

log = logging.getLogger("cuzk.courier")


class Reply(Enum):
    """What a party says when it is told."""

    DONE = auto()
    """It has the result, and its interest ends."""
    STAYS = auto()
    """It has the news, and wants to hear more if the job is retried."""
    NOT_YET = auto()
    """It is to be told again in the next round."""


Tell = Callable[[Interest, JobState | None], Reply]
"""Tells one party of its job. It may be called twice for the same news, as after a crash."""


class Courier:
    """Delivers for one kind of party, on a thread of its own, so that none holds up another.

    A round starts every `pause` seconds, and as soon as a run ends in this process. A party whose
    `tell` raises is tried again after `retry_after` seconds, and holds up no other.
    """

    def __init__(
        self,
        jobs: Jobs,
        party: Party,
        tell: Tell,
        *,
        owner: str = "",
        pause: float = 1.0,
        retry_after: float = 0.0,
        prepare: Callable[[], None] = lambda: None,
    ) -> None:
        self._jobs, self._party, self._owner, self._tell = jobs, party, owner, tell
        self._pause, self._retry_after = pause, retry_after
        self._prepare: Callable[[], None] | None = prepare
        """This runs before the first round, and is tried again until it succeeds."""
        self._retry_at: dict[str, float] = {}
        self._troubles: dict[str, str] = {}
        """The last error that was logged, by the id of the interest that met it."""
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run, name=f"{party}-courier", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def close(self, timeout: float = _LAST_ROUND_SECONDS) -> None:
        """Make one last round. What it leaves undelivered stays in the ledger."""
        self._closed.set()
        self._jobs.notify()
        if self._thread.is_alive():
            self._thread.join(timeout)

    def deliver(self) -> None:
        """Make one round."""
        if self._prepare:
            self._prepare()
            self._prepare = None
        # All are told before any is acknowledged, so a ledger that cannot be written delays none.
        replies: dict[Reply, list[Notice]] = {reply: [] for reply in Reply}
        for notice in interests.due(self._jobs.database, self._party, self._owner):
            replies[self._try_telling(notice.interest, notice.job)].append(notice)
        interests.acknowledge(self._jobs.database, replies[Reply.DONE], replies[Reply.STAYS])

    def _try_telling(self, interest: Interest, job: JobState | None) -> Reply:
        if time.monotonic() < self._retry_at.get(interest.id, 0):
            return Reply.NOT_YET
        try:
            reply = self._tell(interest, job)
        except Exception as error:
            self._retry_at[interest.id] = time.monotonic() + self._retry_after
            self._warn(interest.id, error)
            return Reply.NOT_YET
        self._retry_at.pop(interest.id, None)
        self._troubles.pop(interest.id, None)
        return reply

    def _run(self) -> None:
        while True:
            is_last = self._closed.is_set()
            try:
                self.deliver()
                self._troubles.pop("", None)
            except Exception as error:
                self._warn("", error)
            if is_last:
                return
            if not self._closed.is_set():
                self._jobs.pause(self._pause)

    def _warn(self, interest_id: str, error: Exception) -> None:
        """Log each trouble once, however many rounds it lasts."""
        if self._troubles.get(interest_id) != (trouble := explain(error)):
            self._troubles[interest_id] = trouble
            unexpected = not isinstance(error, CuzkError)
            message = "A result for %s is held up, and will be tried again: %s"
            log.warning(message, self._party, trouble, exc_info=unexpected)
