"""Keeps a recent overview, so that no page waits for the ledger and no viewer slows the proofs."""

import logging
import threading
import time

from cuzk.errors import CuzkError
from cuzk.jobs.jobs import Jobs
from cuzk.service.overview.reading import Overview, last_successes, read_overview
from cuzk.storage.ledger.records import explain

LEAST_REST_SECONDS = 1.0
WAIT_SECONDS = 1.0
_SILENT_SECONDS = 10.0

log = logging.getLogger("cuzk.service")


class Keeper:
    """It reads the ledger only while somebody asks, and on one thread at most."""

    def __init__(self, jobs: Jobs) -> None:
        self.earlier_successes: dict[str, float] | None = None
        """When each kind was last proved, as of the first reading."""
        self._jobs = jobs
        self._overview: Overview | None = None
        self._fault: str | None = None
        self._lock = threading.Lock()
        self._reader = threading.Thread()
        self._began = self._due = 0.0

    def latest(self) -> tuple[Overview | None, str | None]:
        """Return the last overview that was read, and why it is out of date if it is."""
        with self._lock:
            if not self._reader.is_alive() and time.monotonic() >= self._due:
                self._reader = threading.Thread(target=self._read, name="overview", daemon=True)
                self._began = time.monotonic()
                self._reader.start()
        self._reader.join(max(self._began + WAIT_SECONDS - time.monotonic(), 0))
        if self._reader.is_alive() and time.monotonic() - self._began > _SILENT_SECONDS:
            return self._overview, "the ledger does not answer"
        return self._overview, self._fault

    def _read(self) -> None:
        try:
            if self.earlier_successes is None:
                self.earlier_successes = last_successes(self._jobs.database)
            cpu = time.thread_time()
            self._overview, self._fault = read_overview(self._jobs), None
            # A long backlog's forecast holds the GIL, so the rest is far longer than the reading.
            rest = 25 * (time.thread_time() - cpu)
        except Exception as error:
            if not isinstance(error, CuzkError) and explain(error) != self._fault:
                log.exception("Unexpected failure in reading the overview")
            self._fault, rest = explain(error), 0
        self._due = time.monotonic() + max(rest, LEAST_REST_SECONDS)
