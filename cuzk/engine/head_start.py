"""Quotients that an idle card computes while their job is still on its way through the flow."""

import threading
from collections.abc import Callable

from cuzk.engine.queue import Ticket, Work

PARTITIONS = 8
"""At 32 GiB they take four seconds. A job's way takes one, or three in a burst of submissions."""


class HeadStart:
    """Each partition's quotient is queued once: from here, or by its task if that comes first."""

    def __init__(self) -> None:
        self._works: dict[int, Work | None] = {}
        self._lock = threading.Lock()

    def offer(self, work: Work, submit: Callable[[Work], None]) -> bool:
        """Submits it, unless the partition's task has begun."""
        with self._lock:
            if work.partition in self._works:
                return False
            submit(work)
            self._works[work.partition] = work
            return True

    def take(self, k: int, ticket: Ticket) -> Work | None:
        """At most once, so that a redo computes it again. One that has failed is forgotten."""
        with self._lock:
            work, self._works[k] = self._works.get(k), None
        if work is None or work.ticket is not ticket:
            return None
        return None if work.outcome.done() and work.outcome.exception() else work
