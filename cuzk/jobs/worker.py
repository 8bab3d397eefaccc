"""A worker is a process that holds runs. It has an engine and a lease, and watches both."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from cuzk.engine import Engine, Job, Priority
from cuzk.errors import CuzkError, DeviceLostError, InputError, KeyFileError
from cuzk.filecoin.request import Request, read_request
from cuzk.filecoin.statement import Statement
from cuzk.jobs.intake import circuit_name, job_facts, load_provable
from cuzk.jobs.jobs import Jobs
from cuzk.jobs.ledger_path import LedgerPath
from cuzk.provenance import provenance
from cuzk.storage.errors import DamagedError
from cuzk.storage.ledger.leases import Lease
from cuzk.storage.ledger.models import Status
from cuzk.storage.ledger.records import JobState, explain
from cuzk.storage.ledger.runs import HeldRun, LeaseLostError, claim_run
from cuzk.trace import Phase, Trace

if TYPE_CHECKING:
    from cuzk.storage.pruning import Pruned

WATCH_SECONDS = 0.2
_KEPT_STATEMENTS = 8

current_worker: ContextVar["Worker"] = ContextVar("worker")
"""A flow's parameters are JSON, so it finds the worker that runs it through this variable."""

log = logging.getLogger("cuzk.worker")


def this_worker() -> "Worker":
    """Return the worker that runs this flow, or refuse a flow that runs outside a service."""
    if (worker := current_worker.get(None)) is None:
        raise InputError(
            "this flow runs only inside `cuzk serve`: start its deployment, with run_deployment"
        )
    return worker


class _Loaded(NamedTuple):
    """A statement that its submitter has already parsed, and the time that went into it."""

    statement: Statement
    phases: Sequence[Phase]


class Worker:
    def __init__(self, engine: Engine, jobs: Jobs, lazy: bool = False) -> None:
        """A `lazy` worker leaves the first renewal of its lease to its caller."""
        self.engine, self.jobs, self.settings = engine, jobs, jobs.settings
        self.lease = Lease(jobs.database, engine.settings.home, self.settings.lease)
        self.fatal: CuzkError | None = None
        """Why this process cannot go on. Its runs are left for the next one to resume."""
        self.draining = False
        """The service takes no more work, so whatever waits for a queued job should give up."""
        self.on_run_end: Callable[[JobState], None] = lambda as_claimed: None
        self._loaded: dict[str, _Loaded] = {}
        self._early: dict[str, Job] = {}
        """The one queued job that has been given a head start."""
        self._paths: dict[HeldRun, LedgerPath] = {}
        self._unended: list[Callable[[], None]] = []
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._watcher = threading.Thread(target=self._watch, name="lease", daemon=True)
        if not lazy:
            self.lease.renew()
        self._watcher.start()

    def close(self) -> None:
        self._closed.set()
        self._watcher.join()
        self.lease.release()

    def retire(self) -> None:
        """End the lease of a process that lives on without its engine, so that its runs go on.

        They are queued again just as a dead worker's are.
        """
        try:
            self.close()
            self.jobs.recover()
        except CuzkError as error:  # The lease still runs out, and any process then recovers them.
            log.warning("this worker's jobs are not queued again yet: %s", error)

    @property
    def holds_runs(self) -> bool:
        return bool(self._paths)

    @property
    def resident(self) -> bool:
        return self.lease.offer is not None

    def submit(
        self, request: Request, statement: Statement, phases: Sequence[Phase] = (), **options: Any
    ) -> JobState:
        """Submit as `Jobs.submit` does, and keep the statement in case this worker runs the job."""
        facts = job_facts(statement, self.engine.find_key(statement.spec))
        job = self._job(statement, options.get("priority"), facts.job_id)
        self._start_early(job, facts.job_id, options.get("fresh", False))
        with self._lock:
            self._loaded[facts.job_id] = _Loaded(statement, phases)
            if len(self._loaded) > _KEPT_STATEMENTS:
                del self._loaded[next(iter(self._loaded))]
        state = self.jobs.submit(request, facts, **options)
        if state.status != Status.QUEUED:
            self._take_loaded(facts.job_id)
        self.jobs.notify()
        return state

    def submit_files(
        self, paths: list[Path], label: str | None = None, **flags: str | None
    ) -> JobState:
        received_at, trace = time.time(), Trace()
        with trace.phase("load"):
            request = read_request(paths, **{name: value or None for name, value in flags.items()})
        return self.submit_request(request, trace, label=label, received_at=received_at)

    def submit_request(
        self, request: Request, trace: Trace | None = None, **options: Any
    ) -> JobState:
        trace = trace or Trace()
        statement = load_provable(request, self.engine.settings.threads, trace)
        return self.submit(request, statement, trace.phases, **options)

    def prove(
        self, job_id: str, flow_run_id: str | None = None, kind: type[LedgerPath] = LedgerPath
    ) -> bool:
        """Claim the job and run it to its end. Return False if it is finished or another has it.

        The ledger says how the run ended. This raises only for one of Prefect's signals, or when
        the run is left for another process to resume.
        """
        store, facts = self.jobs.store, provenance(self.engine, self.settings)
        run = claim_run(self.jobs.database, job_id, self.lease.worker_id, flow_run_id, facts)
        if run is None:
            return False
        if run.follows_a_crash:
            log.warning("resuming %s, whose worker died", run.job.title)
        stop = run.stop
        try:
            path = self._paths[run] = kind(run, store)
            stop = path.stop
            path.prove(partial(self._load, run.job, self._take_loaded(job_id)))
        except BaseException as error:  # Prefect's Pause and Abort are not Exceptions.
            if isinstance(error, DeviceLostError) and self.resident:
                self.fatal = error
                raise
            self._end_run(partial(stop, error))
            if not isinstance(error, Exception):
                raise
        finally:
            self._paths.pop(run, None)
            self.jobs.notify()
            self.on_run_end(run.job)
        return True

    def pause(self, job_id: str) -> None:
        for path in self._paths.copy().values():
            if path.run.job.job_id == job_id:
                path.pause()

    def prune(self) -> "Pruned":
        from cuzk.storage.pruning import prune  # It imports Zarr, which PoSt does without.

        settings = self.settings
        return prune(self.jobs.database, self.jobs.store, settings.keep_for, settings.store_budget)

    def _load(self, state: JobState, loaded: _Loaded | None, trace: Trace) -> Job:
        if loaded is not None:
            statement = loaded.statement
            trace.phases.extend(loaded.phases)
        else:
            with trace.phase("load"):
                request = self._read_request(state)
            statement = load_provable(request, self.engine.settings.threads, trace)
        job = self._job(statement, state.priority, state.job_id)
        if job.key.digest != state.key_digest:
            raise KeyFileError(
                f"the job is for the key {state.key_digest}, but this worker's key is "
                f"{job.key.digest} ({job.key.path}). Submit it with the worker's --params"
            )
        if early := self._early.pop(state.job_id, None):
            job.take_over(early)
        return job

    def _job(self, statement: Statement, priority: int | None, job_id: str) -> Job:
        label = f"{circuit_name(statement)} {job_id}"
        return self.engine.job(statement, Priority(priority) if priority else None, label)

    def _start_early(self, job: Job, job_id: str, fresh: bool) -> None:
        """Give only one job a head start, so that the cards rest while the pool is paused."""
        ledger = self.jobs.ledger
        if self.draining or ledger.unfinished_among(list(self._early)):
            return
        if (fresh or ledger.find(job_id) is None) and job.start_early():
            self._early = {job_id: job}

    def _read_request(self, state: JobState) -> Request:
        try:
            return self.jobs.request(state.job_id)
        except DamagedError as error:
            raise InputError(f"{error}; submit the input again") from None

    def _end_run(self, stop: Callable[[], None]) -> None:
        try:
            stop()
        except LeaseLostError:
            raise
        except Exception:
            # While our lease lasts nobody else will end this run, so the watcher keeps trying to.
            self._unended.append(stop)
            raise

    def _take_loaded(self, job_id: str) -> _Loaded | None:
        with self._lock:
            return self._loaded.pop(job_id, None)

    def _watch(self) -> None:
        renewed = time.monotonic()
        while not self._closed.wait(WATCH_SECONDS):
            paths = list(self._paths.copy().values())
            try:
                self._check_health(paths)
                if time.monotonic() - renewed > self.lease.seconds / 4:
                    self.lease.renew()
                    renewed = time.monotonic()
                for path in paths:
                    if path.run.should_stop():
                        path.cancel()
                while self._unended:
                    with suppress(LeaseLostError):
                        self._unended[0]()
                    del self._unended[0]
            # If this thread ended, the lease would run out and every run here would be lost.
            except Exception as error:
                log.warning("%s", explain(error), exc_info=not isinstance(error, CuzkError))
                self._closed.wait(min(5, self.lease.seconds / 4))

    def _check_health(self, paths: list[LedgerPath]) -> None:
        # Progress in any run counts, since one run may wait behind the others for any length of
        # time.
        idle = min((time.monotonic() - path.progressed_at for path in paths), default=0)
        if idle > self.settings.hang_timeout:
            self.fatal = DeviceLostError(
                f"no task has finished for {idle:.0f} s (hang_timeout), so one is taken to hang"
            )
