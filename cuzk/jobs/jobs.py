"""Submitting jobs and following them. This needs the ledger and the store, but not Prefect."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

from cuzk.deadlines import parse_deadline
from cuzk.errors import CuzkError
from cuzk.settings import Settings
from cuzk.storage.ledger import aliases, batches, leases
from cuzk.storage.ledger.database import Database
from cuzk.storage.ledger.interests import Interest
from cuzk.storage.ledger.ledger import Ledger, missing_input
from cuzk.storage.ledger.models import Status
from cuzk.storage.ledger.records import DirectRun, JobFacts, JobState

if TYPE_CHECKING:
    from cuzk.filecoin.request import Request
    from cuzk.jobs.inbox import Inbox
    from cuzk.storage.arrays import ArrayStore

POLL_SECONDS = 0.1
RESTART_SECONDS = 120.0
"""This is how long a waiting command gives a service that has stopped to come back."""
LEAST_STORED_BYTES = 32 << 10
"""The files and folders of even a tiny input take this much room on a disk."""


class Jobs:
    """A process's ledger and store. Threads may share one. Any worker picks up what it queues."""

    def __init__(self, settings: Settings, lazy: bool = False) -> None:
        self.settings = settings
        self.database = Database(settings.engine.home, settings.database_url, lazy)
        self.ledger = Ledger(self.database)
        self._changed = threading.Condition()

    @cached_property
    def store(self) -> "ArrayStore":
        from cuzk.storage.arrays import ArrayStore

        return ArrayStore(self.settings.engine.home, self.settings.store_url)

    @cached_property
    def inbox(self) -> "Inbox | None":
        from cuzk.jobs.inbox import Inbox, outbox_of

        return Inbox(self.settings.inbox, outbox_of(self.settings)) if self.settings.inbox else None

    def close(self) -> None:
        self.database.close()

    def submit(
        self,
        request: "Request",
        facts: JobFacts,
        *,
        label: str | None = None,
        priority: int | None = None,
        received_at: float | None = None,
        deadline: float | None = None,
        fresh: bool = False,
        interest: Interest | None = None,
    ) -> JobState:
        """Queue a job, or join one that is under way. A stored proof is returned unless `fresh`.

        Every way in ends here. With no `interest`, the submitter is a client, which is told
        nothing and never gives the job up.
        """
        deadline = deadline or parse_deadline(request.deadline, received_at)
        if job := self.ledger.join(facts, fresh, interest):
            aliases.add(self.database, facts.job_id, label, request.file_names)
        else:
            with self._storing(request, facts.job_id) as stored:
                aliases.add(self.database, facts.job_id, label, request.file_names)
                job = self.ledger.enqueue(
                    facts,
                    stored,
                    label=label,
                    priority=priority,
                    received_at=received_at,
                    deadline=deadline,
                    fresh=fresh,
                    interest=interest,
                )
        if label is not None and label != job.label:
            batches.join(self.database, label, job.job_id)
        if deadline is not None and deadline != job.deadline and not job.finished:
            return self.ledger.hurry(job.job_id, deadline)
        return job

    def record_direct(
        self, request: "Request", facts: JobFacts, run: DirectRun, save: bool | None = None
    ) -> None:
        """Enter a direct run in the ledger. By default its request is saved only if it failed."""
        save = run.error is not None if save is None else save
        if not save or self.ledger.request(facts.job_id) is not None:
            return self.ledger.record_direct(facts, run)
        with self._storing(request, facts.job_id) as stored:
            self.ledger.record_direct(facts, run, (stored[0], max(stored[1], LEAST_STORED_BYTES)))
        self._keep_to_budget()

    def _keep_to_budget(self) -> None:
        """Prune at once, since a caller can send junk faster than a schedule would prune it."""
        from cuzk.storage.pruning import prune_jobs

        with suppress(CuzkError):  # The run is recorded, and the next pruning makes up for this.
            prune_jobs(self.database, self.store, math.inf, self.settings.store_budget)

    @contextmanager
    def _storing(self, request: "Request", job_id: str) -> Iterator[tuple[str, int]]:
        """Store the input, and delete it again unless the ledger takes it."""
        from cuzk.storage.arrays import name_in

        reference, size = self.store.put_request(job_id, request.to_bytes())
        try:
            yield reference, size
        except Exception:
            with suppress(CuzkError):
                self.store.delete(job_id, {str(name_in(reference))})
            raise

    def request(self, job_id: str) -> "Request":
        from cuzk.filecoin.request import Request

        if (reference := self.ledger.request(job_id)) is None:
            raise missing_input(job_id)
        return Request.from_bytes(self.store.request(reference))

    def wait(
        self,
        job_id: str,
        timeout: float | None = None,
        watch: Callable[[JobState], None] = lambda state: None,
    ) -> JobState:
        """Return the job's state once it has finished, or when the time is up."""
        deadline = float("inf") if timeout is None else time.monotonic() + timeout
        while True:
            state = self.ledger.state(job_id)
            left = deadline - time.monotonic()
            if state.finished or left <= 0:
                return state
            watch(state)
            self.pause(min(left, POLL_SECONDS))

    def follow(
        self, job_id: str, watch: Callable[[JobState], None] = lambda state: None
    ) -> JobState:
        """Wait for as long as some other process is there to finish the job."""
        attended = time.monotonic()
        while not (state := self.wait(job_id, 2, watch)).finished:
            self.recover()
            if state.status == Status.RUNNING or self.services():
                attended = time.monotonic()
            elif time.monotonic() - attended > RESTART_SECONDS:
                raise CuzkError(
                    f"no service is running. Job {state.job_id} keeps its finished tasks, and "
                    "goes on with the next `cuzk serve`, or `cuzk prove` of the same input"
                )
        return state

    def pause(self, seconds: float) -> None:
        with self._changed:
            self._changed.wait(seconds)

    def notify(self) -> None:
        """Wake this process's threads that are in `pause`, because the ledger has changed."""
        with self._changed:
            self._changed.notify_all()

    def recover(self) -> list[str]:
        return leases.recover_orphans(self.database, self.settings.engine.home)

    def services(self) -> list[dict[str, Any]]:
        """Describe the running services, starting with the one in this home."""
        home = self.settings.engine.home
        found = [
            {"host": w.host, "pid": w.pid, "local": leases.is_neighbour(home, w), **w.offer}
            for w in leases.live_workers(self.database, home)
            if w.offer is not None
        ]
        return sorted(found, key=lambda service: not service["local"])
