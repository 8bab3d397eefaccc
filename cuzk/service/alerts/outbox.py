"""Gets each message to each address. No message waits for another, and no address for another."""

import logging
import math
import time
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass

from cuzk.notifier import Address, Message, Notifier

RETRY_SECONDS = 30.0
MOST_OWED = 100
"""An address is owed at most so many messages, which also bounds the threads that it can hold."""

log = logging.getLogger("cuzk.alerts")


@dataclass(eq=False)
class _Copy:
    """One message that is owed to one address."""

    message: Message
    incident_ids: Sequence[int]
    sending: Future[str | None] | None = None
    failed_at: float = -math.inf
    refusals: int = 0


class Outbox:
    """A new message is sent at once. Those that failed are tried again one by one, in turn."""

    def __init__(self, notifier: Notifier) -> None:
        self._notifier = notifier
        self._owed: dict[Address, list[_Copy]] = {each: [] for each in notifier.addresses}
        self.delivered: set[int] = set()
        """The incidents that some address has taken. The owner empties it."""

    def incident_ids(self) -> set[int]:
        """Return the incidents that are in a message already."""
        owed = (copy.incident_ids for copies in self._owed.values() for copy in copies)
        return self.delivered.union(*owed)

    def add(self, message: Message, incident_ids: Sequence[int] = ()) -> None:
        for address, copies in self._owed.items():
            if len(copies) >= MOST_OWED:
                # If no address has it, its incidents are still unsent, and join a later message.
                log.warning("Too many alerts wait for %s, so one is dropped", address.name)
                if not (idle := [each for each in copies if each.sending is None]):
                    continue
                copies.remove(idle[0])
            copies.append(_Copy(message, incident_ids, self._notifier.start(message, address)))

    def advance(self, retry_now: bool = False) -> None:
        """Note how the sends have ended, and start the retries that are due."""
        for address, copies in self._owed.items():
            for copy in list(copies):
                if copy.sending and copy.sending.done():
                    self._settle(address, copy, copy.sending.result())
            failed = [each for each in copies if each.sending is None]
            due = [each for each in failed if time.monotonic() - each.failed_at >= RETRY_SECONDS]
            due.sort(key=lambda each: each.failed_at)
            is_retrying = any(each.sending and each.refusals for each in copies)
            in_turn = [] if is_retrying else due[:1]
            for copy in failed if retry_now else in_turn:
                copy.sending = self._notifier.start(copy.message, address)

    def wait(self, seconds: float) -> bool:
        """Wait for a send to end. Return False if none is under way, or none ends in time."""
        sends = [each.sending for copies in self._owed.values() for each in copies if each.sending]
        return bool(sends and wait(sends, max(seconds, 0), FIRST_COMPLETED).done)

    def _settle(self, address: Address, copy: _Copy, fault: str | None) -> None:
        copies, now = self._owed[address], time.monotonic()
        if fault is None:
            copies.remove(copy)
            self.delivered.update(copy.incident_ids)
            return
        if not copy.refusals:
            log.warning("An alert did not reach %s, and is kept: %s", address.name, fault)
        # A message that is refused for good goes to the back of the line.
        copy.sending, copy.failed_at, copy.refusals = None, now, copy.refusals + 1
