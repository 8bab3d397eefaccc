"""The service's background duties. Each has its own thread, so one that hangs stops no other."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial

from cuzk.errors import CuzkError
from cuzk.flows.runtime.server import PrefectServer
from cuzk.host import give_back_memory
from cuzk.incidents import DAY, Incident, listening
from cuzk.jobs.delivery import Delivery
from cuzk.jobs.jobs import Jobs
from cuzk.notifier import Notifier
from cuzk.service.alerts.checks import late_jobs, low_disks
from cuzk.service.alerts.events import Emitter
from cuzk.service.alerts.messages import Alerts
from cuzk.service.lotus.health import broken_links
from cuzk.settings import Settings
from cuzk.storage.errors import StorageError
from cuzk.storage.ledger import incidents
from cuzk.storage.ledger.records import explain

TICK_SECONDS = 1.0
CHECK_SECONDS = 10.0
TRIM_SECONDS = 300.0
LAST_WORDS_SECONDS = 10.0
_MOST_UNRECORDED = 10_000

log = logging.getLogger("cuzk.watch")


class Watch:
    """Every service records its own incidents. The `head` also alerts, and delivers proofs."""

    def __init__(self, jobs: Jobs, head: bool) -> None:
        self._jobs, self._head = jobs, head
        self._alerts = self.alerts_for(jobs.settings)
        self._reported: deque[Incident] = deque(maxlen=_MOST_UNRECORDED)
        self._found: dict[tuple[str, str], float] = {}
        self._closed = threading.Event()
        self._closing = ExitStack()
        self._threads: dict[str, threading.Thread] = {}
        # Incidents are kept from now on, for the threads to record once they are started.
        self._closing.enter_context(listening(self._reported.append))

    def start(self) -> None:
        self.every(TICK_SECONDS, "alerts", self._alert, partial(self._alert, everything=True))
        self.every(CHECK_SECONDS, "checks", self._check)
        self.every(TRIM_SECONDS, "memory", give_back_memory, at_once=False)
        if self._head and self._jobs.inbox:
            courier = Delivery(self._jobs, self._jobs.inbox).courier()
            courier.start()
            self._closing.callback(courier.close)

    def emit_to(self, server: PrefectServer) -> None:
        if self._head:
            self.every(TICK_SECONDS, "events", Emitter(self._jobs.database, server).emit)

    def alerts_for(self, settings: Settings) -> Alerts | None:
        """Raises if an address is wrong."""
        if not (self._head and settings.notify):
            return None
        return Alerts(self._jobs.database, Notifier(settings), settings)

    def use(self, alerts: Alerts | None) -> None:
        self._alerts = alerts

    def close(self) -> None:
        """Stop the threads. Alerts that were being held back are sent, if that is quick."""
        self._closed.set()
        self._closing.close()
        end = time.monotonic() + LAST_WORDS_SECONDS
        self._threads.pop("events", None)  # The next service emits the remaining events.
        for thread in self._threads.values():
            thread.join(max(end - time.monotonic(), 0))

    def every(
        self,
        seconds: float,
        name: str,
        duty: Callable[[], None],
        last: Callable[[], None] | None = None,
        at_once: bool = True,
    ) -> None:
        def repeat() -> None:
            fault = None
            if not at_once and self._closed.wait(seconds):
                return
            while True:
                try:
                    duty()
                    fault = None
                except Exception as error:
                    if explain(error) != fault and not self._closed.is_set():
                        fault, expected = explain(error), isinstance(error, CuzkError)
                        log.warning(
                            "%s will be tried again: %s", name, fault, exc_info=not expected
                        )
                if self._closed.wait(seconds):
                    break
            if last:
                with suppress(CuzkError):
                    last()

        self._threads[name] = threading.Thread(target=repeat, name=name, daemon=True)
        self._threads[name].start()

    def _alert(self, everything: bool = False) -> None:
        alerts = self._alerts
        try:
            self._record_reported()
            if alerts:
                alerts.send_due(everything)
        except StorageError as error:
            if alerts:
                alerts.send_outage(str(error))
            raise

    def _record_reported(self) -> None:
        taken = [self._reported.popleft() for _ in range(len(self._reported))]
        try:
            incidents.record(self._jobs.database, *taken)
        except StorageError:
            self._reported.extendleft(reversed(taken))
            raise

    def _check(self) -> None:
        """Report new incidents only, since a backlog may have thousands of known ones."""
        now, earlier, self._found, cpu = time.monotonic(), self._found, {}, time.thread_time()
        of_the_head = (broken_links(self._jobs), late_jobs(self._jobs)) if self._head else ()
        for check in (low_disks(self._jobs.settings), *of_the_head):
            for incident in check:
                key = incident.kind, incident.subject
                if now - earlier.get(key, now - DAY) >= incident.lasts:
                    self._reported.append(incident)
                    earlier[key] = now
                self._found[key] = earlier[key]
        # A long backlog's forecast holds the GIL, so the thread rests far longer than it ran.
        self._closed.wait(50 * (time.thread_time() - cpu))
