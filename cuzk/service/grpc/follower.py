"""Waiting for any number of the flow's jobs, at the cost of one query in a while."""

import logging
import threading
from concurrent.futures import Future

from cuzk.jobs.jobs import Jobs
from cuzk.storage.ledger.records import JobState, explain

PAUSE_SECONDS = 0.25
"""For jobs that another host finishes. This process's own runs end the pause early."""

log = logging.getLogger("cuzk.rpc")


class Follower:
    def __init__(self, jobs: Jobs) -> None:
        self._jobs = jobs
        self._followed: dict[str, Future[JobState]] = {}
        self._changed = threading.Condition()
        self._closed = False
        threading.Thread(target=self._watch, name="follower", daemon=True).start()

    def follow(self, job_id: str) -> Future[JobState]:
        """The job's final state. A database that is away only delays it."""
        with self._changed:
            if job_id not in self._followed:
                self._followed[job_id] = Future()
                self._followed[job_id].set_running_or_notify_cancel()
            self._changed.notify()
            return self._followed[job_id]

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()

    def _watch(self) -> None:
        failing = False
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._followed or self._closed)
                if self._closed:
                    return
                followed = set(self._followed)
            try:
                self._settle(followed - self._jobs.ledger.unfinished_among(followed))
                failing = False
            except Exception as error:
                if not failing:
                    log.warning("Cannot follow the queued jobs for now: %s", explain(error))
                failing = True
            self._jobs.pause(PAUSE_SECONDS)

    def _settle(self, job_ids: set[str]) -> None:
        for job_id in job_ids:
            if (state := self._jobs.ledger.state(job_id)).finished:
                with self._changed:
                    self._followed.pop(job_id).set_result(state)
