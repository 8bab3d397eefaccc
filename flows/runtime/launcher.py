"""Prove a request and wait for it, by whichever path, and record it."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self, TypeVar

from cuzk.errors import CuzkError
from cuzk.filecoin.request import Request
from cuzk.filecoin.statement import Statement
from cuzk.flows.runtime.server import PrefectServer
from cuzk.host import freeze_garbage_collection
from cuzk.jobs.direct import direct_run, proof_or_error
from cuzk.jobs.intake import job_facts, load_provable
from cuzk.jobs.jobs import Jobs
from cuzk.jobs.queueing import queue_request
from cuzk.pipeline import Task
from cuzk.settings import Settings
from cuzk.storage.ledger.models import Status
from cuzk.storage.ledger.records import JobState, explain
from cuzk.storage.ledger.stages import stage_of
from cuzk.trace import Phase, Trace

if TYPE_CHECKING:
    from cuzk.engine import Engine, Job
    from cuzk.flows.runtime.foreground import Foreground
    from cuzk.jobs.worker import Worker

T = TypeVar("T")
Progress = Callable[[int, int], None]

log = logging.getLogger("cuzk.prover")


@dataclass
class _ProgressTrace(Trace):
    """Counts the tasks that have shown a sign of work."""

    report: Callable[[int], None] = lambda done: None
    _seen: set[Task] = field(default_factory=set)

    def add(self, phase: Phase) -> None:
        super().add(phase)
        if phase.name in ("load", "synthesis", "msm_h", "b_g2_msm"):
            self._seen.add(Task(stage_of(phase), phase.partition))
            self.report(len(self._seen))


def _task_count(partitions: int) -> int:
    return 3 * partitions + 2


def _has_result(future: Future[Any]) -> bool:
    return future.done() and future.exception() is None


class Launcher:
    """Starts an engine and a Prefect server when first needed, and keeps them until it is closed.

    Several threads may prove at once.
    """

    def __init__(self, settings: Settings, use_service: bool = True) -> None:
        self.settings, self._use_service = settings, use_service
        self._closing = ExitStack()
        self._starting = threading.RLock()
        self._started: dict[str, Any] = {}
        self._coming: Future[Foreground] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.close()

    @property
    def jobs(self) -> Jobs:
        return self._once("jobs", lambda: Jobs(self.settings))

    @property
    def engine(self) -> "Engine":
        from cuzk.engine import Engine

        def start() -> Engine:
            freeze_garbage_collection()
            return Engine(self.settings.engine)

        return self._once("engine", start)

    def service(self) -> dict[str, Any] | None:
        """Return the service that would prove a queued job, if one is running."""
        return next(iter(self.jobs.services()), None) if self._use_service else None

    def start_server(self) -> PrefectServer:
        """Start Prefect's server, which takes a while, without waiting for it."""
        return self._once("server", lambda: PrefectServer(self.settings, resident=False))

    def get_ready(self, direct: bool) -> None:
        """Start everything but the key that the first proof would otherwise wait for."""
        _ = self.jobs.store
        if not direct:
            self._foreground().result()

    def prove(
        self,
        request: Request,
        *,
        direct: bool = False,
        label: str | None = None,
        fresh: bool = False,
        received_at: float | None = None,
        progress: Progress = lambda done, total: None,
    ) -> JobState:
        """Prove the request and wait. Bad input raises, and a failed proof returns its state."""
        trace = _ProgressTrace()
        if received_at is None:
            received_at = time.time()
        else:  # The caller has spent the time since then reading the request.
            trace.add(Phase.between("load", received_at, time.time()))

        def watch(state: JobState) -> None:
            progress(self.jobs.ledger.tasks_finished(state.job_id), _task_count(state.partitions))

        options: dict[str, Any] = {"label": label, "received_at": received_at, "fresh": fresh}
        if not direct:
            self.jobs.recover()
            if self.service():
                return self.jobs.follow(self._queue(request, options).job_id, watch)
        statement = load_provable(request, self.settings.engine.threads, trace)
        if not direct:
            return self._prove_here(request, statement, trace, options, watch)
        total = _task_count(statement.partitions)
        trace.report = lambda done: progress(min(done, total - 1), total)
        return self._prove_directly(request, statement, trace, label, received_at)

    def submit(self, request: Request, label: str | None = None, fresh: bool = False) -> JobState:
        """Queue the request for any worker. This needs only the verifying key."""
        return self._queue(request, {"label": label, "received_at": time.time(), "fresh": fresh})

    def _once(self, name: str, start: Callable[[], T]) -> T:
        with self._starting:
            if name not in self._started:
                self._started[name] = start()
                self._closing.callback(self._started[name].close)
            started: T = self._started[name]
            return started

    def _worker(self) -> "Worker":
        from cuzk.jobs.worker import Worker

        return self._once("worker", lambda: Worker(self.engine, self.jobs))

    def _foreground(self) -> "Future[Foreground]":
        """Import Prefect and await its server on another thread, so that proving need not wait."""

        def start() -> None:
            try:
                from cuzk.flows.runtime.foreground import Foreground

                coming.set_result(Foreground(worker, server))
            except Exception as error:
                coming.set_exception(error)

        def close() -> None:
            if _has_result(coming):
                coming.result().close()

        with self._starting:
            if self._coming is None:
                worker, server = self._worker(), self.start_server()
                coming = self._coming = Future()
                threading.Thread(target=start, name="prefect", daemon=True).start()
                self._closing.callback(close)
            return self._coming

    def _first_job(self, statement: Statement) -> "Job":
        """Make a job as `Engine.job` does, reading the circuit while the devices start."""
        from cuzk.filecoin.circuits import build_circuit
        from cuzk.groth16.qap import qap_of

        engine = self.engine
        engine.find_key(statement.spec)
        with ThreadPoolExecutor(1, "start") as pool:
            started = pool.submit(engine.start)
            qap_of(build_circuit(statement.spec, engine.settings.cache))
        started.result()
        return engine.job(statement)

    def _preload(self, statement: Statement, trace: Trace) -> Future[None]:
        """Begin to load the key in the background. Closing the engine stops the loading."""

        def load() -> None:
            with trace.phase("key_load"):
                self.engine.preload(statement.spec)

        pool = ThreadPoolExecutor(1, "preload")
        try:
            return pool.submit(load)
        finally:
            pool.shutdown(wait=False)

    def _prove_directly(
        self, request: Request, statement: Statement, trace: Trace, label: str | None, at: float
    ) -> JobState:
        from cuzk.provenance import provenance

        job = self._first_job(statement)
        try:
            outcome = proof_or_error(lambda: job.prove(trace))
        except KeyboardInterrupt:
            job.cancel()
            raise
        facts, made_by = job_facts(statement, job.key), provenance(self.engine, self.settings)
        run = direct_run(outcome, at, work=job, trace=trace, provenance=made_by, label=label)
        try:
            self.jobs.record_direct(request, facts, run)
        except (CuzkError, OSError) as failure:
            log.warning("this run is not in the history: %s", failure)
        return run.state(facts)

    def _queue(self, request: Request, options: dict[str, Any]) -> JobState:
        return queue_request(self.jobs, request, self._use_service, **options)

    def _prove_here(
        self,
        request: Request,
        statement: Statement,
        trace: Trace,
        options: dict[str, Any],
        watch: Callable[[JobState], None],
    ) -> JobState:
        job_id = job_facts(statement, self.engine.find_key(statement.spec)).job_id
        known = self.jobs.ledger.find(job_id)
        elsewhere = known and known.status == Status.RUNNING
        loading = None
        if not elsewhere and (options["fresh"] or not (known and known.proof)):
            # The server starts first, because it takes longer than the engine and the key together.
            self.start_server()
            self._first_job(statement)
            loading = self._preload(statement, trace)
        state = self._worker().submit(request, statement, trace.phases, **options)
        while not state.finished:
            if state.status == Status.QUEUED:
                self._run_here(state, loading or self._preload(statement, trace), watch)
            # Another process may hold the job, and that process may die.
            state = self.jobs.wait(state.job_id, 2, watch)
            self.jobs.recover()
        return state

    def _run_here(
        self, job: JobState, loading: Future[None], watch: Callable[[JobState], None]
    ) -> None:
        """Run the job in this process.

        If our own Prefect server is not up yet, the job runs without it and is shown there
        afterwards.
        """
        try:
            with self._cancelling_on_ctrl_c(job):
                foreground = self._foreground()
                loading.result()
                ahead = self.start_server().is_child and not _has_result(foreground)
                run = self._worker().prove if ahead else foreground.result().run
        except Exception:
            log.warning(
                "job %s stays queued, for a service or the next try; `cuzk cancel` drops it",
                job.job_id,
            )
            raise
        with ThreadPoolExecutor(1, "flow") as pool, self._cancelling_on_ctrl_c(job):
            running = pool.submit(run, job.job_id)
            while not wait([running], 0.25).done:
                watch(job)
        if running.result() and ahead:
            try:
                foreground.result().show(job.job_id)
            except Exception as error:  # The proof is returned even if it cannot be shown.
                log.warning("this run is not in Prefect: %s", explain(error))

    @contextmanager
    def _cancelling_on_ctrl_c(self, job: JobState) -> Iterator[None]:
        try:
            yield
        except KeyboardInterrupt:
            self.jobs.ledger.cancel(job.job_id)
            raise
