"""The thread that drives one device."""

import logging
import threading
import time
from collections.abc import Callable, Collection
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import TypeVar

from cuzk.backends import selftest
from cuzk.backends.device import Device
from cuzk.backends.ntt import TWIDDLE_BYTES, Transforms
from cuzk.backends.workspace import Tuning, Workspace
from cuzk.engine.host_keys import HostKeys
from cuzk.engine.plan import Key
from cuzk.engine.queue import Command, Queued, Step, Ticket, Work, WorkQueue
from cuzk.engine.residency import Residency
from cuzk.errors import CancelledError, DeviceError, DeviceLostError, OutOfMemoryError
from cuzk.filecoin.registry import CircuitSpec, Kind
from cuzk.groth16.prove import sum_quotient, sum_wires
from cuzk.groth16.qap import Qap
from cuzk.trace import Phase, Trace

log = logging.getLogger(__name__)
T = TypeVar("T")

_RESERVE_BYTES = 768 << 20
_ATTEMPTS_WHEN_OUT_OF_MEMORY = 3


def is_urgent(key: Key) -> bool:
    """Such work interrupts other work between two slices, and has memory of its own."""
    return key.spec.kind is Kind.WINNING


class Worker:
    """It queues a batch's kernels and goes straight on; the callers wait for the results."""

    def __init__(self, device: Device, queue: WorkQueue) -> None:
        self.device, self._queue = device, queue
        self.steps: Collection[Step] = ()
        self._kinds: Collection[str] = ()
        self._running: list[list[Work]] = []
        self._last: Ticket | None = None
        self._refusals: dict[Qap, str | None] = {}
        self.residencies: tuple[Residency, ...] = ()
        self._thread = threading.Thread(target=self._serve, name=device.name, daemon=True)
        self._thread.start()

    def call(self, action: Callable[["Worker"], T]) -> Future[T]:
        """Runs the action on this thread, between batches."""
        return self._queue.command(self, partial(action, self))

    def join(self) -> None:
        self._thread.join()

    def prepare(self) -> None:
        """Compiles the kernels and tests them."""
        device = self.device
        device.start()
        space = Workspace(device, device.allocate(selftest.WORKING_BYTES))
        self.ntt = Transforms(space, device.allocate(TWIDDLE_BYTES))
        selftest.check_kernels(space, self.ntt)

    def assign(
        self, steps: Collection[Step], kinds: Collection[str], capacity: int, host: HostKeys | None
    ) -> None:
        """Sets what this device does, and how many bytes it may use for that."""
        self.steps, self._kinds = steps, kinds
        sections = [section for step in self.steps for section in step.value]
        reserve = min(_RESERVE_BYTES, capacity // 12) if Kind.WINNING in self._kinds else 0
        if list(self._kinds) == [Kind.WINNING]:
            reserve = capacity
        self._refusals = {}
        self.residencies = (
            Residency(self.device, capacity - reserve, sections, host, self._give_way),
            Residency(self.device, reserve, sections, host, self._stop_if_unwanted),
        )

    def residency(self, key: Key) -> Residency:
        return self.residencies[is_urgent(key)]

    def preload(self, key: Key) -> None:
        self.residency(key).open(key, Trace())

    def evict(self, spec: CircuitSpec | None = None) -> int:
        return sum(residency.evict(spec) for residency in self.residencies)

    def scratch(self, least: int, most: int) -> Workspace:
        space = self.residencies[0].scratch(least, most)
        space.tuning = self._tuning()
        return space

    @property
    def current(self) -> Ticket | None:
        return next((batch[0].ticket for batch in self._running[::-1]), None)

    def refusal(self, key: Key) -> str | None:
        """Why this device can never work with the key."""
        if not self.steps or key.spec.kind not in self._kinds:
            return f"{self.device.name} is reserved for {', '.join(self._kinds)}"
        if key.qap not in self._refusals:
            self._refusals[key.qap] = self.residency(key).refusal(key)
        return self._refusals[key.qap]

    def takes(self, key: Key, step: Step) -> bool:
        return step in self.steps and self.refusal(key) is None

    def has_loaded(self, key: Key) -> bool:
        return key.digest in self.residency(key).keys

    def batch_limit(self, key: Key) -> int:
        return self.residency(key).batch_limit(key)

    def _serve(self) -> None:
        while item := self._queue.take(self):
            if isinstance(item, Command):
                self._obey(item)
            else:
                self._run(item)
            del item  # It would keep assignments alive while this thread waits.
        with suppress(DeviceError):
            self.evict()

    def _obey(self, command: Command) -> None:
        try:
            command.outcome.set_result(command.action())
        except BaseException as error:
            self._fail([command.outcome], error)

    def _run(self, batch: list[Work]) -> None:
        self._note_waits(batch)
        self._running.append(batch)
        try:
            for work, queued in zip(batch, self._queue_kernels(batch), strict=True):
                work.outcome.set_result(queued)
        except BaseException as error:
            self._fail([work.outcome for work in batch], error)
        finally:
            self._running.pop()
            self._last = batch[0].ticket
            for work in batch:
                work.ticket.served_at = time.time()

    def _queue_kernels(self, batch: list[Work]) -> list[Queued]:
        """Where memory that was free at the start has been taken, plans again with less."""
        residency = self.residency(batch[0].ticket.key)
        for _ in range(_ATTEMPTS_WHEN_OUT_OF_MEMORY - 1):
            try:
                return self._attempt(residency, batch)
            except OutOfMemoryError as error:
                log.warning("%s; trying again in smaller chunks.", error)
            residency.shrink(batch[0].ticket.key)
            if len(batch) > 1:
                return [self._queue_kernels([work])[0] for work in batch]
        return self._attempt(residency, batch)

    def _attempt(self, residency: Residency, batch: list[Work]) -> list[Queued]:
        lead, settings = batch[0], self._queue.settings
        key = residency.open(lead.ticket.key, lead.trace)
        space = residency.workspace(self._tuning(), fresh=not settings.arena_reuse)
        if lead.step is Step.QUOTIENT:
            sums = [sum_quotient(space, self.ntt, key, lead.assignment)]
        else:
            sums = sum_wires(space, key, lead.step.value, [work.assignment for work in batch])
        return [Queued(each, space.spans, i, len(batch)) for i, each in enumerate(sums)]

    def _tuning(self) -> Tuning:
        settings = self._queue.settings
        return Tuning(settings.window_bits, settings.affine_rounds, settings.adder_waves)

    def _stop_if_unwanted(self) -> None:
        self._queue.require_open()
        if self._running and all(work.ticket.cancelled for work in self._running[-1]):
            raise CancelledError(f"{self._running[-1][0].ticket.label} was cancelled")

    def _give_way(self) -> None:
        self._stop_if_unwanted()
        while batch := self._queue.take_now(self, lambda ticket: is_urgent(ticket.key)):
            self._run(batch)

    def _note_waits(self, batch: list[Work]) -> None:
        """Records time spent behind other jobs, once for each job."""
        now, ahead = time.time(), self.current or self._last
        for ticket, work in {work.ticket: work for work in reversed(batch)}.items():
            if ahead is not ticket:
                since = max(work.submitted_at, ticket.served_at)
                behind = (
                    ahead.label if ahead and (self.current or ahead.served_at > since) else None
                )
                work.trace.add(Phase("queue", since, now - since, work.partition, behind=behind))

    def _fail(self, outcomes: list[Future[T]], error: BaseException) -> None:
        if isinstance(error, DeviceLostError):
            self._queue.close(error)
        for outcome in outcomes:
            outcome.set_exception(error)
