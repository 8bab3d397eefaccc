"""Proves the ledger's queued jobs, and sweeps the inbox, while Prefect cannot have that done."""

import logging
import threading
import time
from collections.abc import Callable

from cuzk.jobs.sweeper import sweeper_of
from cuzk.jobs.worker import Worker
from cuzk.storage.ledger.dispatches import queue_head
from cuzk.storage.ledger.records import explain

TICK_SECONDS = 1.0
SWEEP_SECONDS = 15.0

log = logging.getLogger("cuzk.worker")


class WithoutPrefect:
    """Takes work only while `prefect_is_away`. Its jobs have no flow run, and keep all the rest."""

    def __init__(self, worker: Worker, head: bool, prefect_is_away: Callable[[], bool]) -> None:
        self._worker, self._prefect_is_away = worker, prefect_is_away
        self._head = head
        self._swept_at = 0.0
        self._running: dict[str, bool] = {}
        """Each job in hand, and whether it came from the urgent queue."""
        self._closed = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._work, name="without-prefect", daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def _takes_work(self) -> bool:
        is_ending = self._closed.is_set() or self._worker.draining or self._worker.fatal
        return not is_ending and self._prefect_is_away()

    def _work(self) -> None:
        fault = None
        while not self._closed.wait(TICK_SECONDS):
            try:
                if self._takes_work():
                    self._worker.jobs.recover()
                    self._fill_slots()
                    self._sweep()
                fault = None
            except Exception as error:
                if explain(error) != fault:
                    log.warning("cannot take work just now: %s", fault := explain(error))

    def _fill_slots(self) -> None:
        for urgent in (True, False):
            taken = list(self._running.copy().values()).count(urgent)
            free = self._worker.settings.concurrent_jobs - taken
            for waiting in queue_head(self._worker.jobs.database, urgent, free, frozenset()):
                if (job_id := waiting.job.job_id) not in self._running:
                    self._running[job_id] = urgent
                    threading.Thread(target=self._prove, args=(job_id,), daemon=True).start()

    def _prove(self, job_id: str) -> None:
        try:
            if self._worker.prove(job_id):
                job = self._worker.jobs.ledger.state(job_id)
                log.info("job %s (%s) %s, without Prefect", job_id, job.title, job.status)
                self._worker.prune()
        except Exception as error:
            log.warning("job %s: %s", job_id, explain(error))
        finally:
            del self._running[job_id]

    def _sweep(self) -> None:
        is_due = self._head and time.monotonic() - self._swept_at > SWEEP_SECONDS
        if is_due and (sweeper := sweeper_of(self._worker)):
            self._swept_at = time.monotonic()
            end = self._swept_at + SWEEP_SECONDS
            sweeper.sweep(log, stop=lambda: time.monotonic() > end)
