"""Host memory for assignments, which bounds how far synthesis runs ahead of the devices."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from cuzk.errors import OutOfMemoryError
from cuzk.field import Scalars

Place = tuple[int, ...]
_POLL_SECONDS = 0.2


class AssignmentMemory:
    """Lends arrays within a budget, in the order of the borrowers' places.

    An array that has come back is lent again, which spares its page faults.
    """

    def __init__(self, budget: int) -> None:
        self.budget = budget
        self._lent = 0
        self._spare: list[Scalars] = []
        self._waiting: list[Place] = []
        self._changed = threading.Condition()

    @contextmanager
    def lend(
        self, count: int, place: Place, stop_if_unwanted: Callable[[], None], share: float = 1
    ) -> Iterator[Scalars]:
        """Room for `count` scalars, once all loans fit in that share of the budget. A lone
        borrower may exceed it."""
        size = 32 * count
        with self._changed:
            self._waiting.append(place)
            try:
                while place > min(self._waiting) or (
                    self._lent and self._lent + size > share * self.budget
                ):
                    stop_if_unwanted()
                    self._changed.wait(_POLL_SECONDS)
            finally:
                self._waiting.remove(place)
                self._changed.notify_all()
            memory = self._reuse(count)
            self._lent += size
        try:
            yield memory
        finally:
            with self._changed:
                self._lent -= size
                self._spare.append(memory)
                self._changed.notify_all()

    def _reuse(self, count: int) -> Scalars:
        for index, spare in enumerate(self._spare):
            if len(spare) == count:
                return self._spare.pop(index)
        room = self.budget - self._lent - 32 * count
        while self._spare and sum(each.nbytes for each in self._spare) > room:
            del self._spare[0]
        try:
            return np.empty((count, 4), np.uint64)
        except MemoryError:
            raise OutOfMemoryError(f"the host has no room for {32 * count:,} bytes") from None
