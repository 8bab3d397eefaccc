"""Turns recorded incidents into messages. It groups them into few, and loses none."""

import math
import socket
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from cuzk.deadlines import show_moment
from cuzk.incidents import Trouble
from cuzk.notifier import Message, Notifier
from cuzk.service.alerts.outbox import Outbox
from cuzk.settings import Settings
from cuzk.storage.history.wording import printable
from cuzk.storage.ledger import incidents
from cuzk.storage.ledger.database import Database
from cuzk.storage.ledger.incidents import Topic
from cuzk.storage.ledger.models import IncidentRow

LAST_WORDS_SECONDS = 8.0
_URGENT = (Trouble.POST_FAILED, Trouble.CRASH, Trouble.LEDGER_FAILED)
"""An incident of these kinds is sent at once, without waiting for others that may follow."""
_GRAVE = (*_URGENT, Trouble.JOB_FAILED, Trouble.DEADLINE_MISSED)
_WINNING_GAP_SECONDS = 5.0
"""This is well under an epoch, so each lost block pages, and a flood of junk is still grouped."""
_EXAMPLES = 3
_LONGEST_EXAMPLE = 235
_OUTAGE_GAP_SECONDS = 3600.0


@dataclass
class _Burst:
    """The unsent incidents of one topic: how many, when the first was seen and when the latest."""

    size: int
    began: float
    grew: float


class Alerts:
    """An incident counts as sent once one address has it. The others get the message later."""

    def __init__(self, database: Database, notifier: Notifier, settings: Settings) -> None:
        self._database, self.outbox = database, Outbox(notifier)
        self._wait, self._gap = settings.notify_wait, settings.notify_gap
        self._bursts: dict[Topic, _Burst] = {}
        self._sent_at: dict[Topic, float] = defaultdict(lambda: -math.inf)
        self._outage_at = -math.inf

    def send_due(self, everything: bool = False) -> None:
        """Begin to send the messages that are due.

        With `everything`, the process is ending: send all, and wait a little for the answers.
        """
        self.outbox.advance(retry_now=everything)
        now, taken = time.monotonic(), self.outbox.incident_ids()
        for topic, unsent in incidents.unsent(self._database).items():
            ids = [each for each in unsent if each not in taken]
            if ids and (self._is_due(topic, len(ids), now) or everything):
                self.outbox.add(self._message(topic, ids), ids)
                self._sent_at[topic] = now
                del self._bursts[topic]
        self._mark_sent()
        if everything:
            self.settle(LAST_WORDS_SECONDS)

    def settle(self, seconds: float) -> None:
        """Wait up to `seconds` for the sends that are under way, and record how they end."""
        end = time.monotonic() + seconds
        while self.outbox.wait(end - time.monotonic()):
            self.outbox.advance()
            self._mark_sent()

    def send_outage(self, reason: str) -> None:
        """Report that the ledger cannot be used, which is the one incident that it cannot hold."""
        self.outbox.advance()
        if time.monotonic() >= self._outage_at:
            title = f"cuzk on {socket.gethostname()}: the ledger cannot be used"
            self.outbox.add(Message(title, printable(reason), Trouble.LEDGER_FAILED, "error"))
            self._outage_at = time.monotonic() + _OUTAGE_GAP_SECONDS
            self.outbox.wait(1)  # The process may be about to end.

    def _is_due(self, topic: Topic, size: int, now: float) -> bool:
        burst = self._bursts.setdefault(topic, _Burst(size, now, now))
        if size != burst.size:
            burst.size, burst.grew = size, now
        over = now - burst.grew >= self._wait or now - burst.began >= max(self._gap, self._wait)
        gap = min(self._gap, _WINNING_GAP_SECONDS) if topic.is_winning else self._gap
        return (over or topic.kind in _URGENT) and now - self._sent_at[topic] >= gap

    def _mark_sent(self) -> None:
        if delivered := self.outbox.delivered:
            incidents.mark(self._database, IncidentRow.notified, sorted(delivered))
            delivered.clear()

    def _message(self, topic: Topic, ids: Sequence[int]) -> Message:
        chosen = IncidentRow.id.in_(ids[:_EXAMPLES])
        examples = incidents.newest(self._database, _EXAMPLES, chosen)[::-1]
        first, words = examples[0], "WinningPoSt failed" if topic.is_winning else topic.kind.words
        lines = [f"{words}: {len(ids)}, from {show_moment(first['at'])}", *map(_example, examples)]
        if more := len(ids) - len(examples):
            lines.append(f"- and {more} more; `cuzk incidents` lists them")
        severity = "error" if topic.kind in _GRAVE else "warning"
        return Message(
            title=f"cuzk on {socket.gethostname()}: {words} ({len(ids)})",
            body="\n".join(lines),
            kind=topic.kind,
            severity="critical" if topic.is_winning else severity,
            host=first["host"],
            miner=incidents.miner_of(self._database, first["job_id"]),
            job=first["job_id"],
            incidents=len(ids),
        )


def _example(incident: dict[str, Any]) -> str:
    where = "" if incident["host"] == socket.gethostname() else f" on {incident['host']}"
    text = printable(f"- {incident['subject']}{where}: {incident['message']}")
    # The text is cut between words, since half of a secret would not be recognised and hidden.
    return (
        text
        if len(text) <= _LONGEST_EXAMPLE
        else text[:_LONGEST_EXAMPLE].rpartition(" ")[0] + " ..."
    )
