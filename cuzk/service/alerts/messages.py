"""Turns recorded incidents into messages. It groups them into few, and loses none."""

import logging
import math
import socket
import time
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from cuzk.deadlines import show_moment
from cuzk.incidents import Trouble
from cuzk.notifier import Address, Message, Notifier
from cuzk.settings import Settings
from cuzk.storage.history.wording import printable
from cuzk.storage.ledger import incidents
from cuzk.storage.ledger.database import Database
from cuzk.storage.ledger.incidents import Unsent
from cuzk.storage.ledger.models import IncidentRow

RETRY_SECONDS = 30.0
_URGENT = (Trouble.POST_FAILED, Trouble.CRASH, Trouble.LEDGER_FAILED)
"""An incident of these kinds is sent at once, without waiting for others that may follow."""
_EXAMPLES = 3
_LONGEST_EXAMPLE = 300
_OUTAGE_GAP_SECONDS = 3600.0
_MOST_OWED = 100

log = logging.getLogger("cuzk.alerts")


@dataclass
class _Burst:
    """The unsent incidents of one kind: how many, when the first was seen and when the latest."""

    size: int
    began: float
    grew: float


class Alerts:
    """An incident counts as sent once one address has it. The others get the message later."""

    def __init__(self, database: Database, notifier: Notifier, settings: Settings) -> None:
        self._database, self._notifier = database, notifier
        self._wait, self._gap = settings.notify_wait, settings.notify_gap
        self._bursts: dict[Trouble, _Burst] = {}
        self._sent_at: dict[Trouble, float] = defaultdict(lambda: -math.inf)
        self._owed: dict[Address, deque[Message]] = defaultdict(lambda: deque(maxlen=_MOST_OWED))
        self._unmarked: list[int] = []
        self._retry_at = self._pay_at = self._outage_at = -math.inf

    def send_due(self, everything: bool = False) -> None:
        """Send the messages that are due. With `everything`, send all, since the process
        is ending.
        """
        self._mark_sent()
        now = time.monotonic()
        due = [
            each for each in incidents.unsent(self._database) if self._is_due(each, now, everything)
        ]
        if due and (everything or now >= self._retry_at):
            if self._send(self._message(due)):
                for kind, ids in due:
                    self._sent_at[kind] = now
                    self._unmarked += ids
                    del self._bursts[kind]
                self._mark_sent()
            else:
                self._retry_at = time.monotonic() + RETRY_SECONDS
        if now >= self._pay_at:
            self._pay()

    def send_outage(self, reason: str) -> None:
        """Report that the ledger cannot be used. That is the one incident which it cannot
        record.
        """
        if time.monotonic() >= self._outage_at:
            title = f"cuzk on {socket.gethostname()}: the ledger cannot be used"
            sent = self._send(Message(title, printable(reason), "failure"))
            self._outage_at = time.monotonic() + (_OUTAGE_GAP_SECONDS if sent else RETRY_SECONDS)

    def _is_due(self, unsent: Unsent, now: float, anyway: bool) -> bool:
        kind, size = unsent.kind, len(unsent.ids)
        burst = self._bursts.setdefault(kind, _Burst(size, now, now))
        if size != burst.size:
            burst.size, burst.grew = size, now
        over = now - burst.grew >= self._wait or now - burst.began >= max(self._gap, self._wait)
        return anyway or ((over or kind in _URGENT) and now - self._sent_at[kind] >= self._gap)

    def _mark_sent(self) -> None:
        """Record which incidents were sent.

        Until the ledger takes that, no more is sent. Otherwise a full disk would repeat the
        message.
        """
        if self._unmarked:
            incidents.mark(self._database, IncidentRow.notified, self._unmarked)
            self._unmarked = []

    def _send(self, message: Message) -> bool:
        failed = self._notifier.send(message)
        sent = len(failed) < len(self._notifier.addresses)
        for address, reason in failed.items():
            log.warning("An alert did not reach %s, and is kept: %s", address.name, reason)
            if sent:
                self._owed[address].append(message)
                self._pay_at = time.monotonic() + RETRY_SECONDS
        return sent

    def _pay(self) -> None:
        for address, messages in self._owed.items():
            while messages and not self._notifier.send(messages[0], [address]):
                messages.popleft()
        self._pay_at = time.monotonic() + RETRY_SECONDS

    def _message(self, due: Sequence[Unsent]) -> Message:
        lines = []
        for kind, ids in due:
            examples = incidents.newest(
                self._database, _EXAMPLES, IncidentRow.id.in_(ids[:_EXAMPLES])
            )
            lines += [f"{kind.words}: {len(ids)}, from {show_moment(examples[-1]['at'])}"]
            lines += map(_example, reversed(examples))
            if more := len(ids) - len(examples):
                lines.append(f"- and {more} more; `cuzk incidents` lists them")
        counts = ", ".join(f"{kind.words} ({len(ids)})" for kind, ids in due)
        grave = due[0].kind in (*_URGENT, Trouble.JOB_FAILED, Trouble.DEADLINE_MISSED)
        title = f"cuzk on {socket.gethostname()}: {counts}"
        return Message(title, "\n".join(lines), "failure" if grave else "warning")


def _example(incident: dict[str, Any]) -> str:
    where = "" if incident["host"] == socket.gethostname() else f" on {incident['host']}"
    text = printable(f"- {incident['subject']}{where}: {incident['message']}")
    # The text is cut between words, since half of a secret would not be recognised and hidden.
    return (
        text
        if len(text) <= _LONGEST_EXAMPLE
        else text[:_LONGEST_EXAMPLE].rpartition(" ")[0] + " ..."
    )
