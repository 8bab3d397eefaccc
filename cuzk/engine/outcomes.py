"""What a device still owes its callers: delivered as it gets there, or failed if it hangs."""

import threading
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

from cuzk.backends.device import Mark
from cuzk.errors import CuzkError, DeviceLostError

_LOOK_SECONDS = 1.0


def deliver(outcome: Future[Any], value: object) -> None:
    with suppress(InvalidStateError):  # It has been given up already.
        outcome.set_result(value)


def fail(outcomes: Iterable[Future[Any]], error: BaseException) -> None:
    """Each gets its own copy of our errors, without the frames that would hold memory."""
    for outcome in outcomes:
        with suppress(InvalidStateError):
            outcome.set_exception(
                type(error)(*error.args) if isinstance(error, CuzkError) else error
            )


class Outcomes:
    """A wait on a card cannot be interrupted, so a thread here waits in the callers' place."""

    def __init__(
        self, name: str, timeout: Callable[[], float], on_loss: Callable[[DeviceLostError], None]
    ) -> None:
        self._name, self._timeout, self._on_loss = name, timeout, on_loss
        self._owed: set[Future[Any]] = set()
        self._queued: SimpleQueue[tuple[Mark, Mapping[Future[Any], object]] | None] = SimpleQueue()
        self._idle_looks = 0
        self._ended = threading.Event()
        self._hung = False
        self._threads = [
            threading.Thread(target=target, name=f"{name} {role}", daemon=True)
            for role, target in (("results", self._deliver), ("watchdog", self._watch))
        ]
        for thread in self._threads:
            thread.start()

    def owe(self, outcomes: Iterable[Future[Any]]) -> None:
        """From now until they are settled, the device must keep making progress."""
        for outcome in outcomes:
            if not self._owed:
                self.note_progress()
            self._owed.add(outcome)
            outcome.add_done_callback(self._settled)

    def note_progress(self) -> None:
        self._idle_looks = 0

    def deliver_after(self, mark: Mark, results: Mapping[Future[Any], object]) -> None:
        self._queued.put((mark, results))

    def fail(self, outcomes: Iterable[Future[Any]], error: BaseException) -> None:
        if isinstance(error, DeviceLostError):
            self._on_loss(error)
        fail(outcomes, error)

    def finish(self) -> None:
        """Nothing more will be owed."""
        self._queued.put(None)

    def join(self) -> bool:
        """Waits until all is delivered. False means that the device hangs, as do its threads."""
        results, watchdog = self._threads
        watchdog.join()
        if not self._hung:
            results.join()
        return not self._hung

    def _settled(self, outcome: Future[Any]) -> None:
        self.note_progress()
        self._owed.discard(outcome)

    def _deliver(self) -> None:
        while item := self._queued.get():
            self._await(*item)
            del item
        fail(self._owed.copy(), DeviceLostError(f"{self._name} stopped before it had finished"))
        self._ended.set()

    def _await(self, mark: Mark, results: Mapping[Future[Any], object]) -> None:
        try:
            mark.wait()
        except Exception as error:
            self.fail(results, error)
        for outcome, value in results.items():
            deliver(outcome, value)

    def _watch(self) -> None:
        # Counting looks, unlike reading a clock, forgives the time that the process was stopped.
        while self._idle_looks * _LOOK_SECONDS <= self._timeout():
            if self._ended.wait(_LOOK_SECONDS):
                return
            self._idle_looks += bool(self._owed)
        self._hung = True
        error = DeviceLostError(
            f"{self._name} has made no progress for {self._timeout():g} s (stall_timeout), so it "
            "is taken to hang. Only a new process can use it again"
        )
        self._on_loss(error)
        fail(self._owed.copy(), error)
