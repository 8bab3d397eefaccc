"""Enters direct runs in the ledger afterwards, so that no caller waits for the database."""

import logging
import threading
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from tenacity import RetryCallState, Retrying, stop_after_attempt, stop_when_event_set, wait_fixed

from cuzk.filecoin.request import Request
from cuzk.interpreter import give_way
from cuzk.jobs.jobs import Jobs
from cuzk.service.queue_thread import QueueThread
from cuzk.storage.errors import StorageError
from cuzk.storage.ledger.records import DirectRun, JobFacts, explain

MAX_WAITING = 10_000
MAX_WAITING_BYTES = 512 << 20
RETRY_SECONDS = 2.0
TRIES = 150

log = logging.getLogger("cuzk.rpc")


class Recorder:
    def __init__(self, jobs: Jobs) -> None:
        self.dropped = 0
        """The number of runs that never reached the ledger."""
        self._jobs = jobs
        self._closed = threading.Event()
        self._writes = QueueThread("recorder", MAX_WAITING, MAX_WAITING_BYTES)
        self._writes.start()

    def add(self, request: Request, facts: JobFacts, run: DirectRun) -> None:
        if run.error is None:
            request = replace(request, payloads=())  # Only a failed request is saved.

        def write() -> None:
            try:
                self._jobs.record_direct(request, facts, run)
            # The failure must be recorded even if the store is full, or it would raise no alert.
            except StorageError as error:
                self._jobs.record_direct(request, facts, run, save=False)
                log.warning("The request of job %s is not saved: %s", facts.job_id, error)

        self.defer(facts.job_id, write, request_bytes(request))

    def defer(self, job_id: str, write: Callable[[], None], size: int = 0) -> None:
        """Queue `write`, which holds `size` bytes. It is repeated until it succeeds."""
        if not self._writes.offer(partial(self._record, job_id, write), size):
            self._drop(job_id, "too many others are waiting for the ledger")

    def close(self, timeout: float) -> None:
        self._writes.close(timeout)
        self._closed.set()
        if self._writes.items:
            log.warning("Stopping with %d runs not in the ledger", self._writes.items)

    def _record(self, job_id: str, write: Callable[[], None]) -> None:
        give_way()
        if self._closed.is_set():
            return

        def warn_once(state: RetryCallState) -> None:
            if state.attempt_number == 1 and state.outcome and (error := state.outcome.exception()):
                log.warning("Job %s is not in the ledger yet: %s", job_id, explain(error))

        stop = stop_after_attempt(TRIES) | stop_when_event_set(self._closed)
        retry = Retrying(wait=wait_fixed(RETRY_SECONDS), stop=stop, after=warn_once, reraise=True)
        try:
            retry(write)
        except Exception as error:
            self._drop(job_id, explain(error))

    def _drop(self, job_id: str, cause: str) -> None:
        self.dropped += 1
        log.error("Job %s will not be in the ledger: %s", job_id, cause)


def request_bytes(request: Request) -> int:
    return sum(map(len, request.payloads))
