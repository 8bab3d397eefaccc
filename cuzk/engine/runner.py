"""The thread that drives one device."""

import logging
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar

from cuzk.backends import selftest
from cuzk.backends.cuda.compiler import PLAIN_MODULES
from cuzk.backends.ntt import TWIDDLE_BYTES, Transforms
from cuzk.backends.points import Group
from cuzk.backends.workspace import Tuning, Workspace
from cuzk.engine.devices import LogicalDevice
from cuzk.engine.measuring.tuning import CHOICES, recall
from cuzk.engine.memory.host_keys import HostKeys
from cuzk.engine.memory.plan import Key, Outline, Placing
from cuzk.engine.memory.residency import LoadedKey, Residency
from cuzk.engine.outcomes import Outcomes, deliver
from cuzk.engine.priority import Priority
from cuzk.engine.queue import Command, Queued, Step, Ticket, Work, WorkQueue
from cuzk.engine.shares import Share
from cuzk.errors import (
    CancelledError,
    CuzkError,
    DeviceError,
    DeviceLostError,
    KeyFileError,
    OutOfMemoryError,
)
from cuzk.filecoin.registry import CircuitSpec, Kind
from cuzk.groth16.key import DeviceKey
from cuzk.groth16.prove import sum_quotient, sum_wires
from cuzk.groth16.qap import Qap, group_of
from cuzk.interpreter import seconds_to_give_way
from cuzk.trace import Phase, Trace

log = logging.getLogger(__name__)
T = TypeVar("T")

_ATTEMPTS_WHEN_OUT_OF_MEMORY = 3
_LOOK_SECONDS = 0.005
_LONG_PATIENCE = 20
"""Times stall_timeout, where a silence can take minutes: a CPU's slices, compiling, or syncing."""


def is_urgent(key: Key | Outline) -> bool:
    """Such work interrupts other work between two slices, and has memory of its own."""
    return key.spec.kind is Kind.WINNING


class _Displaced(BaseException):
    """Unwinds running work, so that work with a deadline can have its memory."""


class Runner:
    """It queues a batch's kernels and goes straight on; the results follow through `Outcomes`."""

    def __init__(self, logical: LogicalDevice, queue: WorkQueue) -> None:
        self.logical, self.device, self._queue = logical, logical.device, queue
        self._running: list[list[Work]] = []
        self._last: Ticket | None = None
        self._displaced_by: Callable[[Ticket], bool] = lambda _: False
        self.assign(Share(), None)
        self._in_command = False
        self._outcomes = Outcomes(self.device.name, self._stall_timeout, queue.close)
        self._thread = threading.Thread(target=self._serve, name=self.device.name, daemon=True)
        self._thread.start()

    def call(self, action: Callable[["Runner"], T]) -> Future[T]:
        """Runs the action on this thread, between batches."""
        return self._queue.command(self, partial(action, self))

    def join(self) -> None:
        if self._outcomes.join():
            self._thread.join()

    def prepare(self) -> None:
        """Compiles the kernels and tests them."""
        device = self.device
        device.start()
        space = Workspace(device, device.allocate(selftest.WORKING_BYTES))
        self.ntt = Transforms(space, device.allocate(TWIDDLE_BYTES))
        selftest.check_kernels(space, self.ntt)
        self.tuned = recall(self._queue.settings.home, device)
        if any(winner.tuning.plain_reduction for winner in self.tuned.winners):
            device.compile(PLAIN_MODULES)
            space.tuning = Tuning(plain_reduction=1)
            selftest.check_kernels(space, self.ntt)

    def tuning(self, group: Group, points: int) -> Tuning:
        """A setting beats what `cuzk tune` found, and that beats the defaults."""
        return self._with_settings(self.tuned.choose(group, points, self.logical.card is not None))

    def assign(self, share: Share, host: HostKeys | None) -> None:
        sections = [section for step in share.steps for section in step.value]
        self.share, self._host = share, host or HostKeys(0, pinned=False)
        residency = partial(Residency, self.logical, sections, self._host, uses_host=share.streams)
        capacity = share.capacity - share.reserve
        self._main = residency(capacity, self._run_urgent_work, stretch=share.stretch)
        self._reserve = residency(share.reserve, self._stop_if_unwanted)
        self._homes: dict[Qap, tuple[Residency, str | None]] = {}

    def loaded_keys(self) -> list[LoadedKey]:
        return [*self._main.keys.values(), *self._reserve.keys.values()]

    def preload(self, key: Key) -> None:
        priority = Priority.of(key.spec.kind)
        try:
            self._preemptibly(partial(self._open, key, priority, Trace()), key, priority)
        except KeyFileError:
            self._forget(key)
            raise

    def evict(self, spec: CircuitSpec | None = None) -> int:
        freed = self._main.evict(spec) + self._reserve.evict(spec)
        return freed + (self._host.evict(spec) if self.share.stands_by else 0)

    def vacate(self) -> None:
        self._main.vacate()
        self._reserve.vacate()

    def plan(self, key: Outline, sealing: Outline | None) -> Placing:
        home = self._home(key)[0]
        return home.plan(key.qap, sealing.qap if sealing and home is self._main else None)

    @contextmanager
    def scratch(self, least: int, most: int) -> Iterator[Workspace]:
        """Working memory for something other than a proof."""
        space = self._main.scratch(least, most)
        space.tuning = self._with_settings(Tuning())
        try:
            yield space
        finally:
            self._main.free_arena()

    @property
    def current(self) -> Ticket | None:
        return next((batch[0].ticket for batch in self._running[::-1]), None)

    def refusal(self, key: Key | Outline) -> str | None:
        """Why this device can never work with the key."""
        if not self.share.steps:
            return f"{self.device.name} has no share of the work"
        if key.spec.kind not in self.share.kinds:
            return f"{self.device.name} is reserved for {', '.join(self.share.kinds)}"
        return self._home(key)[1]

    def takes(self, work: Work) -> bool:
        if work.ticket.fell_back or self.share.stands_by:
            return work.ticket.fell_back and self.share.stands_by
        return work.step in self.share.steps and self.refusal(work.ticket.key) is None

    def has_loaded(self, key: Key) -> bool:
        return key.digest in self._residency(key).keys

    def batch_limit(self, key: Key) -> int:
        return self._residency(key).batch_limit(key)

    def _residency(self, key: Key) -> Residency:
        return self._home(key)[0]

    def _home(self, key: Key | Outline) -> tuple[Residency, str | None]:
        """Where the key goes, and why not if it cannot. An urgent key that is too large for the
        reserve takes its turn among the others."""
        if key.qap not in self._homes:
            reserved = is_urgent(key) and not (
                self._main.capacity and self._reserve.refusal(key.qap)
            )
            home = self._reserve if reserved else self._main
            self._homes[key.qap] = home, home.refusal(key.qap)
        return self._homes[key.qap]

    def _serve(self) -> None:
        try:
            while item := self._queue.take(self):
                if isinstance(item, Command):
                    self._run_command(item)
                else:
                    self._run(item)
                    if self.share.stands_by and not self._queue.has_work(self):
                        self.evict()
                del item  # It would keep assignments alive while this thread waits.
            self._run_command(Command(self, self.evict))
        except BaseException as error:  # Callers must not wait for a thread that has ended.
            self._queue.close(DeviceLostError(f"{self.device.name}'s thread failed: {error!r}"))
            raise
        finally:
            self._outcomes.finish()

    def _run_command(self, command: Command) -> None:
        self._outcomes.owe([command.outcome])
        self._in_command = True
        try:
            deliver(command.outcome, command.action())
        except BaseException as error:
            self._outcomes.fail([command.outcome], error)
        self._outcomes.note_progress()
        self._in_command = False

    def _stall_timeout(self) -> float:
        slow = self._in_command or self.logical.card is None
        return self._queue.settings.stall_timeout * (_LONG_PATIENCE if slow else 1)

    def _run(self, batch: list[Work]) -> None:
        self._outcomes.owe(work.outcome for work in batch)
        self._note_waits(batch)
        self._running.append(batch)
        try:
            self._run_or_split(batch)
        finally:
            self._running.pop()
            self._last = batch[0].ticket
            for work in batch:
                work.ticket.served_at = time.monotonic()

    def _run_or_split(
        self, batch: list[Work], attempts: int = _ATTEMPTS_WHEN_OUT_OF_MEMORY
    ) -> None:
        """Where memory that was free at the start has been taken, plans again with less. A batch
        that fails is taken apart, so that one bad member fails alone."""
        if (error := self._try(batch)) is None:
            return
        key, shared = batch[0].ticket.key, CancelledError | DeviceLostError | KeyFileError
        out_of_memory = isinstance(error, OutOfMemoryError)
        if out_of_memory and attempts > 1:
            log.warning("%s; trying again in smaller chunks.", error)
            with suppress(DeviceError):  # The next attempt meets it too.
                self._residency(key).shrink(key)
            for work in batch:
                self._run_or_split([work], attempts - 1)
        elif len(batch) > 1 and not isinstance(error, shared):
            for work in batch:
                self._run_or_split([work], attempts)
        else:
            if out_of_memory:
                with suppress(DeviceError):
                    self._residency(key).evict()  # The next job starts from the whole capacity.
            if isinstance(error, KeyFileError):  # Each would read the whole file again.
                with suppress(DeviceError):
                    self._forget(key)
                self._queue.refuse(key, error)
            self._outcomes.fail([work.outcome for work in batch], error)

    def _try(self, batch: list[Work]) -> CuzkError | None:
        """Queues the batch's kernels. An error comes without its frames, which hold memory."""
        lead, queue_kernels = batch[0].ticket, partial(self._queue_kernels, batch)
        try:
            queued = self._preemptibly(queue_kernels, lead.key, lead.priority, batch)
            results = zip(batch, queued, strict=True)
            self._outcomes.deliver_after(self.device.mark(), {w.outcome: r for w, r in results})
        except CuzkError as error:
            return type(error)(*error.args)
        except MemoryError:
            return OutOfMemoryError("the host is out of memory")
        except Exception as error:
            log.debug("%s failed:\n%s", self.device.name, traceback.format_exc())
            return DeviceError(f"{self.device.name} failed with an unexpected {error!r}")
        return None

    def _queue_kernels(self, batch: list[Work]) -> list[Queued]:
        lead, settings = batch[0], self._queue.settings
        residency = self._residency(lead.ticket.key)
        key = self._open(lead.ticket.key, lead.ticket.priority, lead.trace)
        space = residency.workspace(
            self._tuning(key.qap, lead.step), fresh=not settings.arena_reuse
        )
        space.meanwhile = partial(self._interleave_quotient, space, lead.ticket)
        if lead.step is Step.QUOTIENT:
            sums = [sum_quotient(space, self.ntt, key, lead.assignment)]
        else:
            sums = sum_wires(space, key, lead.step.value, [work.assignment for work in batch])
        return [Queued(each, space.spans, i, len(batch)) for i, each in enumerate(sums)]

    def _interleave_quotient(self, space: Workspace, lead: Ticket) -> bool:
        """Keeps the device busy while wires' points come from the disk or over the bus."""
        loaded = self._residency(lead.key).keys[lead.key.digest]
        if not loaded.allows_a_quotient(space.free):
            return False
        # One that fails here stays in the queue, and fails by itself when its turn comes.
        with suppress(Exception), self._queue.lend_quotient(self, lead) as work:
            if work:
                with space.aside(self._tuning(lead.key.qap, Step.QUOTIENT)) as spans:
                    sums = sum_quotient(space, self.ntt, loaded.on_device, work.assignment)
                done = self.device.mark()
                self._outcomes.owe([work.outcome])
                self._outcomes.deliver_after(done, {work.outcome: Queued(sums, spans, 0, 1)})
                work.ticket.served_at = time.monotonic()
        return work is not None

    def _open(self, key: Key, priority: Priority, trace: Trace) -> DeviceKey:
        sealing, cached = not priority.has_deadline, self._queue.settings.page_cache
        return self._residency(key).open(key, trace, sealing=sealing, page_cache=cached)

    def _forget(self, key: Key) -> None:
        """After a fault of its file, so that a mended one is opened anew."""
        self._host.distrust(key.spec)
        self.evict(key.spec)
        self._host.evict(key.spec)

    def _tuning(self, qap: Qap, step: Step) -> Tuning:
        """For the step's largest MSM."""
        lists = (qap.queries[name].elements for name in step.value)
        points = qap.domain if step is Step.QUOTIENT else max(map(len, lists))
        return self.tuning(group_of(step.value[0]), points)

    def _with_settings(self, tuning: Tuning) -> Tuning:
        given = {name: getattr(self._queue.settings, name, None) for name in CHOICES}
        return replace(tuning, **{name: n for name, n in given.items() if n is not None})

    def _stop_if_unwanted(self) -> None:
        self._outcomes.note_progress()
        self._queue.require_open()
        if self._running and all(work.ticket.cancelled for work in self._running[-1]):
            raise CancelledError(f"{self._running[-1][0].ticket.label} was cancelled")

    def _run_urgent_work(self) -> None:
        """While a WinningPoSt is read and synthesised, the device's queue is left to empty."""
        self._stop_if_unwanted()
        is_its_own = self.current is not None and is_urgent(self.current.key)
        held_until = 0 if is_its_own else time.monotonic() + seconds_to_give_way()
        while True:
            is_held = time.monotonic() < held_until and seconds_to_give_way() > 0
            patience = _LOOK_SECONDS if is_held else 0
            if batch := self._queue.take_now(self, self._interrupts, patience):
                self._run(batch)
            elif self._queue.has_work(self, self._displaced_by):
                raise _Displaced
            elif not is_held:
                return

    def _preemptibly(
        self, action: Callable[[], T], key: Key, priority: Priority, batch: Sequence[Work] = ()
    ) -> T:
        """Drops the action between two slices for work that outranks it, and starts it again."""

        def outranks(ticket: Ticket) -> bool:
            loading_its_key = ticket.key.digest == key.digest and not self.has_loaded(key)
            higher = ticket.priority.has_deadline and ticket.priority > priority
            return higher and not loading_its_key

        while True:
            since, outer, self._displaced_by = time.monotonic(), self._displaced_by, outranks
            try:
                with suppress(_Displaced):
                    return action()
            finally:
                self._displaced_by = outer
            while ahead := self._queue.take_now(self, outranks):
                self._run(ahead)
                for work in _one_for_each_job(batch):
                    self._note_wait(work, since, ahead[0].ticket)
                since = time.monotonic()

    def _interrupts(self, ticket: Ticket) -> bool:
        return is_urgent(ticket.key) and self._residency(ticket.key) is self._reserve

    def _note_waits(self, batch: list[Work]) -> None:
        """Records time spent behind other jobs."""
        ahead = self.current or self._last
        for work in _one_for_each_job(batch):
            if ahead is not work.ticket:
                since = max(work.submitted_at, work.ticket.served_at)
                in_the_way = ahead and (self.current or ahead.served_at > since)
                self._note_wait(work, since, ahead if in_the_way else None)

    @staticmethod
    def _note_wait(work: Work, since: float, ahead: Ticket | None) -> None:
        behind = ahead.label if ahead else None
        work.trace.add(Phase.since("queue", since, work.partition, behind=behind))


def _one_for_each_job(batch: Sequence[Work]) -> Iterable[Work]:
    return {work.ticket: work for work in reversed(batch)}.values()
