"""The queue in front of the devices: what runs next, and which partitions share a batch."""

import itertools
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple, Protocol

from cuzk.backends.limits import MOST_PATTERN_BITS
from cuzk.backends.workspace import Span
from cuzk.circuit.system import Assignment
from cuzk.engine.memory.plan import Key
from cuzk.engine.outcomes import fail
from cuzk.engine.priority import Priority
from cuzk.errors import CancelledError, CuzkError
from cuzk.groth16.prove import Sums
from cuzk.groth16.qap import G1_QUERIES, G2_QUERIES
from cuzk.settings import EngineSettings
from cuzk.trace import Trace

_MOST_WAIT_FOR_A_KEY = 300
"""Seconds for which later jobs may overtake one because their key is loaded and its is not."""
_WAIT_FOR_A_QUOTIENT = 0.25
"""Seconds. A partition's steps come from two threads, and an idle device that began with its wires
would spend a pass over the key on them alone."""
_numbers = itertools.count()


class Step(Enum):
    """A partition's device work. The value is the lists of the key that it reads."""

    G2_WIRES = G2_QUERIES
    G1_WIRES = G1_QUERIES
    QUOTIENT = ("h",)


@dataclass(eq=False)
class Ticket:
    """A job, as the queue knows it."""

    key: Key
    priority: Priority
    label: str
    partitions: int
    number: int = field(default_factory=_numbers.__next__)
    cancelled: bool = False
    fell_back: bool = False
    """From the cards to the CPU."""
    submitted: Counter[Step] = field(default_factory=Counter)
    served_at: float = 0

    @property
    def place(self) -> tuple[int, int]:
        return -self.priority, self.number

    def go_to_the_back(self) -> None:
        self.number = next(_numbers)


class Queued(NamedTuple):
    """What a piece of work put on a device's own queue."""

    sums: Sums
    spans: list[Span]
    position: int
    batch: int


@dataclass(eq=False)
class Work:
    ticket: Ticket
    step: Step
    partition: int
    assignment: Assignment
    trace: Trace
    submitted_at: float = field(default_factory=time.monotonic)
    outcome: Future[Queued] = field(default_factory=Future)
    on_loan: bool = False
    was_lent: bool = False


@dataclass(eq=False)
class Command:
    """Something else for one device's thread to do."""

    taker: "Taker"
    action: Callable[[], Any]
    outcome: Future[Any] = field(default_factory=Future)


class Taker(Protocol):
    def takes(self, work: Work) -> bool: ...

    def has_loaded(self, key: Key) -> bool: ...

    def batch_limit(self, key: Key) -> int: ...


class WorkQueue:
    def __init__(self, settings: EngineSettings) -> None:
        self.settings = settings
        self._works: list[Work] = []
        self._commands: list[Command] = []
        self._changed = threading.Condition()
        self._closed: CuzkError | None = None

    def submit(self, *works: Work) -> None:
        with self._changed:
            self.require_open(works[0].ticket)
            self._works += works
            for work in works:
                work.ticket.submitted[work.step] += 1
            self._changed.notify_all()

    def command(self, taker: Taker, action: Callable[[], Any]) -> Future[Any]:
        with self._changed:
            self.require_open()
            self._commands.append(Command(taker, action))
            self._changed.notify_all()
            return self._commands[-1].outcome

    def require_open(self, ticket: Ticket | None = None) -> None:
        if self._closed:
            raise type(self._closed)(*self._closed.args)
        if ticket and ticket.cancelled:
            raise CancelledError(f"{ticket.label} was cancelled")

    def tickets(self) -> set[Ticket]:
        with self._changed:
            return {work.ticket for work in self._works}

    def cancel(self, ticket: Ticket) -> None:
        with self._changed:
            ticket.cancelled = True
            self._fail(lambda each: each is ticket, CancelledError(f"{ticket.label} was cancelled"))

    def fall_back(self, ticket: Ticket) -> None:
        with self._changed:
            ticket.fell_back = True
            self._changed.notify_all()

    def refuse(self, key: Key, reason: CuzkError) -> None:
        """Fails the work that waits for this key."""
        with self._changed:
            self._fail(lambda ticket: ticket.key is key, reason)

    def withdraw(self, works: list[Work]) -> None:
        """Drops those that still wait."""
        with self._changed:
            waiting = self._remove([work for work in works if work in self._works])
            fail([work.outcome for work in waiting], CancelledError("the work was withdrawn"))

    def close(self, reason: CuzkError) -> None:
        """Fails everything that waits, and everything to come."""
        with self._changed:
            self._closed = self._closed or type(reason)(*reason.args)
            waiting: list[Work | Command] = [*self._works, *self._commands]
            self._works, self._commands = [], []
            fail([each.outcome for each in waiting], reason)
            self._changed.notify_all()

    def take(self, taker: Taker) -> Command | list[Work] | None:
        """Waits for something to do. None means that the queue is closed."""
        with self._changed:
            while not self._closed:
                for command in self._commands:
                    if command.taker is taker:
                        self._commands.remove(command)
                        return command
                batch, wait = self._choose(taker, self._works)
                if batch:
                    return self._remove(batch)
                self._changed.wait(wait)
            return None

    def take_now(
        self, taker: Taker, wanted: Callable[[Ticket], bool], patience: float = 0
    ) -> list[Work]:
        """If none is there, waits up to `patience` seconds for some."""
        with self._changed:
            if patience and not self.has_work(taker, wanted):
                self._changed.wait(patience)
            works = [work for work in self._works if wanted(work.ticket)]
            return self._remove(self._choose(taker, works)[0])

    @contextmanager
    def lend_quotient(self, taker: Taker, ticket: Ticket) -> Iterator[Work | None]:
        """The job's next quotient. It leaves the queue once the borrower is done with it. After an
        exception it keeps its place, and is not lent again."""

        def suits(work: Work) -> bool:
            wanted = work.ticket is ticket and work.step is Step.QUOTIENT
            return wanted and not work.was_lent and taker.takes(work)

        with self._changed:
            works = filter(suits, self._works)
            work = min(works, key=lambda each: each.partition, default=None)
            if work:
                work.on_loan = work.was_lent = True
        try:
            yield work
            with self._changed:
                self._remove([each for each in self._works if each is work])
        finally:
            if work:
                with self._changed:
                    work.on_loan = False
                    self._changed.notify_all()

    def has_work(self, taker: Taker, wanted: Callable[[Ticket], bool] = lambda _: True) -> bool:
        with self._changed:
            return any(wanted(work.ticket) and taker.takes(work) for work in self._works)

    def _fail(self, chosen: Callable[[Ticket], bool], reason: CuzkError) -> None:
        works = self._remove([work for work in self._works if chosen(work.ticket)])
        fail([work.outcome for work in works], reason)

    def _remove(self, works: list[Work]) -> list[Work]:
        for work in works:
            self._works.remove(work)
        return works

    def _choose(self, taker: Taker, works: list[Work]) -> tuple[list[Work], float | None]:
        """A batch, or else for how long it is worth waiting.

        A full batch of wires goes before the job's quotients, so that partitions then finish one
        by one. One that may still grow goes after them.
        """
        now, wait = time.monotonic(), None
        works = [work for work in works if taker.takes(work) and not work.on_loan]

        def order(work: Work) -> tuple[int, bool, int, int]:
            ticket, overdue = work.ticket, now - work.submitted_at > _MOST_WAIT_FOR_A_KEY
            ready = overdue or taker.has_loaded(ticket.key)
            return -ticket.priority, not ready, ticket.number, work.partition

        works.sort(key=order)
        for ticket in dict.fromkeys(work.ticket for work in works):
            batches = [self._batch(taker, works, ticket, step, now) for step in Step]
            ready = [(not full, batch) for batch, full, delay in batches if batch and delay <= 0]
            if ready:
                return min(ready, key=lambda each: each[0])[1], None
            wait = min([delay for batch, _, delay in batches if batch] + ([wait] if wait else []))
        return [], wait

    def _batch(
        self, taker: Taker, works: list[Work], lead: Ticket, step: Step, now: float
    ) -> tuple[list[Work], bool, float]:
        """The lead's work with what can join it, whether no more can, and the seconds for which it
        may still wait for other sectors."""
        own = [work for work in works if work.ticket is lead and work.step is step]
        if step is Step.QUOTIENT or not own:
            return own[:1], True, 0
        settings = self.settings
        sectors = 1 if lead.priority.has_deadline else settings.max_batch_size
        limit = min(settings.batch_partitions, MOST_PATTERN_BITS, taker.batch_limit(lead.key))
        others = [
            work
            for work in works
            if work.step is step
            and work.ticket is not lead
            and (work.ticket.key.digest, work.ticket.priority) == (lead.key.digest, lead.priority)
        ]
        tickets = list(dict.fromkeys(work.ticket for work in own + others))[:sectors]
        batch = [work for work in own + others if work.ticket in tickets][:limit]
        if len(batch) == limit:
            return batch, True, 0
        if len(tickets) < sectors:
            return batch, False, own[0].submitted_at + settings.max_batch_wait_ms / 1000 - now
        if all(each.submitted[step] >= each.partitions for each in tickets):
            return batch, True, 0
        quotient_is_coming = lead.submitted[step] > lead.submitted[Step.QUOTIENT]
        return batch, False, own[0].submitted_at + quotient_is_coming * _WAIT_FOR_A_QUOTIENT - now
