"""Finishing on the CPU the jobs for which a card has no memory left, if `cpu_fallback` is set."""

import logging
import threading
from collections import Counter

from cuzk.backends.cpu import CpuDevice
from cuzk.engine.devices import LogicalDevice
from cuzk.engine.queue import Ticket, WorkQueue
from cuzk.engine.runner import Runner
from cuzk.engine.shares import standby_share
from cuzk.errors import OutOfMemoryError
from cuzk.filecoin.registry import Kind
from cuzk.incidents import Trouble, report

log = logging.getLogger(__name__)


class Fallback:
    """It has no thread until it is first needed, and holds memory only while it has work."""

    def __init__(self, queue: WorkQueue) -> None:
        self.jobs: Counter[Kind] = Counter()
        """How many it has taken over."""
        self.beside_cards = False
        self._queue = queue
        self._runner: Runner | None = None
        self._lock = threading.Lock()

    def take_over(self, ticket: Ticket, cause: OutOfMemoryError) -> bool:
        """Whether all the job's remaining work now goes to the CPU."""
        if not (self.beside_cards and self._queue.settings.cpu_fallback):
            return False
        with self._lock:
            if not ticket.fell_back:
                if refusal := self._ready_runner().refusal(ticket.key):
                    raise OutOfMemoryError(f"{cause}; nor can the CPU take over: {refusal}")
                log.warning("%s: %s. Falling back to the CPU.", ticket.label, str(cause))
                report(Trouble.FALLBACK, ticket.label, f"it goes on on the CPU: {cause}")
                self.jobs[ticket.key.spec.kind] += 1
                self._queue.fall_back(ticket)
        return True

    def join(self) -> None:
        if self._runner:
            self._runner.join()

    def _ready_runner(self) -> Runner:
        def measure(runner: Runner) -> None:
            if not runner.loaded_keys() and not self._queue.has_work(runner):
                runner.assign(standby_share(self._queue.settings), None)

        if self._runner is None:
            device = CpuDevice(self._queue.settings.threads)
            self._runner = Runner(LogicalDevice(device), self._queue)
            self._runner.call(Runner.prepare).result()
        self._runner.call(measure).result()
        return self._runner
