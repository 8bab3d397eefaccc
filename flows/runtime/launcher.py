"""Prove a request and wait for it, by whichever path, and record it."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

from cuzk.errors import CuzkError
from cuzk.filecoin.request import Request
from cuzk.filecoin.statement import Statement
from cuzk.flows.runtime.server import PrefectServer
from cuzk.keys.store import KeyStore
from cuzk.pipeline import Task
from cuzk.settings import Settings
from cuzk.storage.jobs import Jobs
from cuzk.storage.ledger.models import Status
from cuzk.storage.ledger.records import DirectRun, JobState
from cuzk.storage.ledger.stages import stage_of
from cuzk.tasks.intake import job_facts, load_provable
from cuzk.trace import Phase, Trace

if TYPE_CHECKING:
    from cuzk.engine import Engine
    from cuzk.flows.runtime.foreground import Foreground
    from cuzk.tasks.worker import Worker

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


class Launcher:
    """Starts an engine and a Prefect server when first needed, and keeps them until it is closed.

    Several threads may prove at once.
    """

    def __init__(self, settings: Settings, use_service: bool = True) -> None:
        self.settings, self._use_service = settings, use_service
        self._closing = ExitStack()
        self._starting = threading.RLock()
        self._started: dict[str, Any] = {}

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

        return self._once("engine", lambda: Engine(self.settings.engine))

    def service(self) -> dict[str, Any] | None:
        """The resident worker that would prove a flow's job, if there is one."""
        return next(iter(self.jobs.services()), None) if self._use_service else None

    def start_server(self) -> PrefectServer:
        """Start Prefect's server, which takes a while, without waiting for it."""
        return self._once("server", lambda: PrefectServer(self.settings, resident=False))

    def get_ready(self, direct: bool) -> None:
        """Start now what the first proof would otherwise wait for, its key aside."""
        _ = self.jobs.store
        if not direct:
            self._foreground(self._worker(), self.start_server())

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
        """What cannot be proved raises; a proof that fails is returned as a failed state."""
        trace = _ProgressTrace()
        if received_at is None:
            received_at = time.time()
        else:  # It has been read since.
            trace.add(Phase("load", received_at, time.time() - received_at))
        statement = load_provable(request, self.settings.engine.threads, trace)
        total = 3 * statement.partitions + 2
        if direct:
            trace.report = lambda done: progress(min(done, total - 1), total)
            return self._prove_directly(request, statement, trace, label, received_at)

        def watch(state: JobState) -> None:
            progress(self.jobs.ledger.tasks_finished(state.job_id), total)

        options: dict[str, Any] = {"label": label, "received_at": received_at, "fresh": fresh}
        self.jobs.recover()
        if self.service():
            return self.jobs.follow(self._queue(request, statement, options).job_id, watch)
        return self._prove_here(request, statement, trace, options, watch)

    def submit(self, request: Request, label: str | None = None, fresh: bool = False) -> JobState:
        """Queue the request for any worker. This needs only the verifying key."""
        options = {"label": label, "received_at": time.time(), "fresh": fresh}
        statement = load_provable(request, self.settings.engine.threads, Trace())
        return self._queue(request, statement, options)

    def _once(self, name: str, start: Callable[[], T]) -> T:
        with self._starting:
            if name not in self._started:
                self._started[name] = start()
                self._closing.callback(self._started[name].close)
            started: T = self._started[name]
            return started

    def _worker(self) -> "Worker":
        from cuzk.tasks.worker import Worker

        return self._once("worker", lambda: Worker(self.engine, self.jobs))

    def _foreground(self, worker: "Worker", server: PrefectServer) -> "Foreground":
        from cuzk.flows.runtime.foreground import Foreground

        return self._once("foreground", lambda: Foreground(worker, server))

    def _prove_directly(
        self, request: Request, statement: Statement, trace: Trace, label: str | None, at: float
    ) -> JobState:
        from cuzk.provenance import provenance

        job = self.engine.job(statement)
        self.engine.start()
        proof, error = None, None
        try:
            proof = job.prove(trace)
        except CuzkError as failure:
            error = failure
        except KeyboardInterrupt:
            job.cancel()
            raise
        facts = job_facts(statement, job.key)
        run = DirectRun(
            received_at=at,
            finished_at=time.time(),
            phases=trace.phases,
            proof=proof,
            error=error,
            redone=job.redone,
            label=label,
            provenance=provenance(self.engine, self.settings),
        )
        try:
            self.jobs.record_direct(request, facts, run)
        except (CuzkError, OSError) as failure:
            log.warning("this run is not in the history: %s", failure)
        return run.state(facts)

    def _queue(self, request: Request, statement: Statement, options: dict[str, Any]) -> JobState:
        engine, service = self.settings.engine, self.service()
        params, test_params = engine.params, engine.test_params
        if service and service["local"]:  # Its key flags need not be repeated.
            params = params or (service["params"] and Path(service["params"]))
            test_params = test_params or service["test_params"]
        key = KeyStore(engine.home, params, test_params).find_verifying_key(statement.spec)
        return self.jobs.submit(request, job_facts(statement, key), **options)

    def _prove_here(
        self,
        request: Request,
        statement: Statement,
        trace: Trace,
        options: dict[str, Any],
        watch: Callable[[JobState], None],
    ) -> JobState:
        worker = self._worker()
        state = worker.submit(request, statement, trace.phases, **options)
        while not state.finished:
            if state.status == Status.QUEUED:
                with self._cancelling_on_ctrl_c(state):
                    server = self.start_server()
                    self.engine.start()
                    with trace.phase("key_load"):
                        self.engine.preload(statement.spec)
                    foreground = self._foreground(worker, server)
                with ThreadPoolExecutor(1, "flow") as pool, self._cancelling_on_ctrl_c(state):
                    running = pool.submit(foreground.run, state.job_id)
                    while not wait([running], 0.25).done:
                        watch(state)
                running.result()
            # It may be in another process's hands, and that process may die.
            state = self.jobs.wait(state.job_id, 2, watch)
            self.jobs.recover()
        return state

    @contextmanager
    def _cancelling_on_ctrl_c(self, job: JobState) -> Iterator[None]:
        try:
            yield
        except KeyboardInterrupt:
            self.jobs.ledger.cancel(job.job_id)
            raise
