"""A worker: a process that holds runs. It has an engine, a lease, and a watch on both."""

import gc
import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from cuzk.engine import Engine
from cuzk.errors import CuzkError, DeviceLostError
from cuzk.filecoin.request import Request, read_request
from cuzk.filecoin.statement import Statement
from cuzk.provenance import provenance
from cuzk.storage.jobs import Jobs
from cuzk.storage.ledger.leases import Lease
from cuzk.storage.ledger.models import Status
from cuzk.storage.ledger.pruning import Pruned, prune
from cuzk.storage.ledger.records import JobState, explain
from cuzk.storage.ledger.runs import HeldRun, LeaseLostError, claim_run
from cuzk.tasks.intake import job_facts, load_provable
from cuzk.tasks.session import Loaded, Session
from cuzk.trace import Phase, Trace

WATCH_SECONDS = 0.2
_KEPT_STATEMENTS = 8

current_worker: ContextVar["Worker"] = ContextVar("worker")
"""How a flow, whose parameters are JSON, finds the process that runs it."""

log = logging.getLogger("cuzk.worker")


def favour_the_device() -> None:
    """The thread that feeds the device needs the GIL after each launch, and soon."""
    sys.setswitchinterval(0.0005)
    gc.freeze()  # A full collection would otherwise walk all of Prefect, for 0.2 s.


class Worker:
    def __init__(self, engine: Engine, jobs: Jobs) -> None:
        self.engine, self.jobs, self.settings = engine, jobs, jobs.settings
        self.lease = Lease(jobs.database, engine.settings.home, self.settings.lease)
        self.fatal: CuzkError | None = None
        """Why this process cannot go on. Its runs are left for the next one to resume."""
        self.on_run_end: Callable[[JobState], None] = lambda as_claimed: None
        self._loaded: dict[str, Loaded] = {}
        self._sessions: set[Session] = set()
        self._abandoned: list[tuple[HeldRun, Exception]] = []
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._watcher = threading.Thread(target=self._watch, name="lease", daemon=True)
        self.lease.renew()
        self._watcher.start()

    def close(self) -> None:
        self._closed.set()
        self._watcher.join()
        self.lease.release()

    @property
    def resident(self) -> bool:
        return self.lease.offer is not None

    def submit(
        self, request: Request, statement: Statement, phases: Sequence[Phase] = (), **options: Any
    ) -> JobState:
        """As `Jobs.submit`, sparing the run from parsing the request again if it lands here."""
        facts = job_facts(statement, self.engine.job(statement).key)
        with self._lock:
            self._loaded[facts.job_id] = Loaded(statement, phases)
            if len(self._loaded) > _KEPT_STATEMENTS:
                del self._loaded[next(iter(self._loaded))]
        state = self.jobs.submit(request, facts, **options)
        if state.status != Status.QUEUED:
            self._take_loaded(facts.job_id)
        return state

    def submit_files(
        self, paths: list[Path], label: str | None = None, **flags: str | None
    ) -> JobState:
        received_at, trace = time.time(), Trace()
        with trace.phase("load"):
            request = read_request(paths, **{name: value or None for name, value in flags.items()})
        statement = load_provable(request, self.engine.settings.threads, trace)
        return self.submit(request, statement, trace.phases, label=label, received_at=received_at)

    @contextmanager
    def session(self, job_id: str, flow_run_id: str) -> Iterator[Session | None]:
        """None if the job is finished, or in other hands."""
        store, request = self.jobs.store, self.jobs.ledger.request(job_id)
        facts = provenance(self.engine, self.settings)
        run = claim_run(self.jobs.database, job_id, self.lease.worker_id, flow_run_id, facts)
        if run is None:
            yield None
            return
        session = None
        try:
            session = Session(run, self.engine, store, request, self._take_loaded(job_id))
            with self._lock:
                self._sessions.add(session)
            yield session
        except Exception as error:
            # Under a live lease nobody else would end the run, however long the ledger is away.
            self._abandoned.append((run, error))
            raise
        finally:
            if session is not None:
                with self._lock:
                    self._sessions.remove(session)
                session.close()
            self.jobs.notify()
            self.on_run_end(run.job)

    def prune(self) -> Pruned:
        settings = self.settings
        return prune(self.jobs.database, self.jobs.store, settings.keep_for, settings.store_budget)

    def _take_loaded(self, job_id: str) -> Loaded | None:
        with self._lock:
            return self._loaded.pop(job_id, None)

    def _watch(self) -> None:
        renewed = time.monotonic()
        while not self._closed.wait(WATCH_SECONDS):
            with self._lock:
                sessions = list(self._sessions)
            try:
                self._check_health(sessions)
                if time.monotonic() - renewed > self.lease.seconds / 4:
                    self.lease.renew()
                    renewed = time.monotonic()
                for session in sessions:
                    if session.run.should_stop():
                        session.cancel()
                while self._abandoned:
                    run, reason = self._abandoned[0]
                    with suppress(LeaseLostError):
                        run.stop(reason)
                    del self._abandoned[0]
            except Exception as error:  # Without this thread, every run here would be lost.
                log.warning("%s", explain(error), exc_info=not isinstance(error, CuzkError))
                self._closed.wait(min(5, self.lease.seconds / 4))

    def _check_health(self, sessions: list[Session]) -> None:
        # Across all runs, since one of them may wait behind the others for any length of time.
        idle = min((time.monotonic() - session.progressed_at for session in sessions), default=0)
        if idle > self.settings.hang_timeout:
            self.fatal = DeviceLostError(
                f"no task has finished for {idle:.0f} s (hang_timeout), so one is taken to hang"
            )
