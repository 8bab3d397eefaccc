"""One run of one job in this process: the engine's stages, each with its entry in the ledger."""

import logging
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from cuzk.circuit.system import Assignment
from cuzk.engine import Engine, Job, Priority
from cuzk.errors import CancelledError, CuzkError, InputError, InvalidProofError, KeyFileError
from cuzk.filecoin.request import Request
from cuzk.filecoin.statement import Statement, load_statement
from cuzk.storage.arrays import ArrayStore
from cuzk.storage.errors import DamagedError
from cuzk.storage.ledger.models import Stage
from cuzk.storage.ledger.records import Task
from cuzk.storage.ledger.runs import HeldRun
from cuzk.trace import Phase, Trace

SUMS = (Stage.NTT_MSM, Stage.B_G2)

log = logging.getLogger("cuzk.session")


class Loaded(NamedTuple):
    """A statement that its submitter has already parsed, and the time that went into it."""

    statement: Statement
    phases: Sequence[Phase] = ()


@dataclass
class _Attempt:
    id: int
    trace: Trace = field(default_factory=Trace)
    clock: float = field(default_factory=time.perf_counter)

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self.clock


class Session:
    """Assignments pass from stage to stage in memory, and are checkpointed behind them."""

    def __init__(
        self,
        run: HeldRun,
        engine: Engine,
        store: ArrayStore,
        request: str | None,
        loaded: Loaded | None,
    ) -> None:
        self.run = run
        self.results = run.results()
        self.errors: dict[Task, Exception] = {}
        """Why each task that has not since succeeded failed."""
        self.unverified: list[int] = []
        """The partitions with a sum that is off the curve, or a proof that did not verify."""
        self.progressed_at = time.monotonic()
        self._engine, self._store, self._request, self._loaded = engine, store, request, loaded
        self._job: Job | None = None
        self._cancelled = threading.Event()
        self._assignments: dict[Task, Assignment] = {}
        self._writer = ThreadPoolExecutor(2, "checkpoint")
        self._checkpoints: list[Future[None]] = []

    @property
    def job(self) -> Job:
        assert self._job is not None, "load comes first"
        return self._job

    def missing_sums(self, k: int) -> list[Stage]:
        return [stage for stage in SUMS if Task(stage, k) not in self.results]

    def load(self) -> None:
        task = Task(Stage.LOAD)
        if task in self.results:
            self._open(Trace())
            return
        with self._attempt(task) as attempt:
            self._open(attempt.trace)
            self._save(task, attempt, attempt.seconds, b"")

    def synthesize(self, k: int) -> None:
        task = Task(Stage.SYNTHESIS, k)
        with self._attempt(task) as attempt:
            assignment = self.job.synthesize(k, attempt.trace)
            self._hand_on(k, assignment)
            seconds = attempt.seconds
            if self.job.checkpoints:
                write = self._writer.submit(self._checkpoint, k, attempt, seconds, assignment)
                self._checkpoints.append(write)
            else:
                self._save(task, attempt, seconds, None)

    def restore(self, k: int) -> None:
        """Take the assignment from its checkpoint. A damaged one is forgotten."""
        task = Task(Stage.SYNTHESIS, k)
        self._check_cancelled()
        try:
            self._hand_on(k, self._store.assignment(self.results[task].decode(errors="replace")))
        except DamagedError:
            self.run.discard_assignment(k)
            del self.results[task]
            raise

    def sum(self, stage: Stage, k: int) -> None:
        task = Task(stage, k)
        compute = self.job.sum_g1 if stage == Stage.NTT_MSM else self.job.sum_b_g2
        with self._attempt(task) as attempt:
            try:
                result = compute(k, self._assignments[task], attempt.trace)
            except InvalidProofError:
                self.unverified.append(k)
                raise
            self._save(task, attempt, attempt.seconds, result)

    def release(self, stage: Stage, k: int) -> None:
        self._assignments.pop(Task(stage, k), None)

    def forget_unverified(self) -> None:
        """The fault may lie in the assignment as well as in the sums."""
        self._finish_checkpoints()
        self.unverified = sorted(set(self.unverified))
        self.run.redo(self.unverified)
        self.results = {t: v for t, v in self.results.items() if t.partition not in self.unverified}

    def assemble(self) -> None:
        with self._attempt(Task(Stage.ASSEMBLE)) as attempt:
            proofs, self.unverified = [], []
            for k in range(self.run.job.partitions):
                g1, g2 = (self.results[Task(stage, k)] for stage in SUMS)
                try:
                    proofs.append(self.job.assemble(k, g1, g2, attempt.trace))
                except InvalidProofError:
                    self.unverified.append(k)
            self._finish_checkpoints()
            if self.unverified:
                raise InvalidProofError(
                    f"the proof of partition {', '.join(map(str, self.unverified))} did not "
                    "verify. The input is good, so the prover, its key or the hardware is at fault"
                )
            self.run.complete(attempt.id, attempt.seconds, attempt.trace.phases, b"".join(proofs))

    def cancel(self) -> None:
        self._cancelled.set()
        if self._job is not None:
            self._job.cancel()

    def close(self) -> None:
        self._writer.shutdown()
        self._assignments.clear()

    def _open(self, trace: Trace) -> None:
        state = self.run.job
        if self._loaded is not None:
            statement = self._loaded.statement
            trace.phases.extend(self._loaded.phases)
        else:
            with trace.phase("load"):
                statement = load_statement(self._read_request(), self._engine.settings.threads)
        priority = Priority(state.priority) if state.priority else None
        job = self._engine.job(statement, priority, f"{state.circuit} {state.job_id}")
        if job.key.digest != state.key_digest:
            raise KeyFileError(
                f"the job is for the key {state.key_digest}, but this worker's key is "
                f"{job.key.digest} ({job.key.path}). Submit it with the worker's --params"
            )
        self._job = job
        self._check_cancelled()

    def _read_request(self) -> Request:
        try:
            if self._request is not None:
                return Request.from_bytes(self._store.request(self._request))
        except DamagedError as error:
            raise InputError(f"{error}; submit the input again") from None
        raise InputError("the job's input is no longer stored; submit it again")

    def _hand_on(self, k: int, assignment: Assignment) -> None:
        for stage in self.missing_sums(k):
            self._assignments[Task(stage, k)] = assignment

    def _checkpoint(self, k: int, attempt: _Attempt, seconds: float, value: Assignment) -> None:
        reference, size = None, 0
        # On a disk slower than the device, the sums overtake the queue of writes.
        if self.missing_sums(k):
            try:
                with attempt.trace.phase("checkpoint", k):
                    text, size = self._store.put_assignment(self.run.job.job_id, k, value)
                reference = text.encode()
            except CuzkError as error:
                log.warning("partition %d goes on without a checkpoint: %s", k, error)
        self._save(Task(Stage.SYNTHESIS, k), attempt, seconds, reference, size)

    def _finish_checkpoints(self) -> None:
        while self._checkpoints:
            self._checkpoints.pop().result()

    def _save(
        self, task: Task, attempt: _Attempt, seconds: float, result: bytes | None, size: int = 0
    ) -> None:
        self.run.succeed(attempt.id, seconds, attempt.trace.phases, result, size)
        if result is not None:
            self.results[task] = result
        self.progressed_at = time.monotonic()

    def _check_cancelled(self) -> None:
        if self._cancelled.is_set():
            raise CancelledError("the job was cancelled")

    @contextmanager
    def _attempt(self, task: Task) -> Iterator[_Attempt]:
        self._check_cancelled()
        attempt = _Attempt(self.run.start(task, time.time()))
        try:
            yield attempt
        except Exception as error:
            self.run.fail(attempt.id, attempt.seconds, attempt.trace.phases, error)
            raise
