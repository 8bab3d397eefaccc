"""The pipeline's tasks, each with its attempt and its result in the ledger."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import tenacity

from cuzk import pipeline
from cuzk.circuit.system import Assignment
from cuzk.engine import Job
from cuzk.errors import CancelledError, CuzkError
from cuzk.pipeline import SUMS, Remedy, Stage, Task, remedy
from cuzk.storage.errors import DamagedError
from cuzk.storage.ledger.runs import HeldRun
from cuzk.trace import Trace

if TYPE_CHECKING:  # Zarr is slow to import, and a service serves PoSt before it needs it.
    from cuzk.storage.arrays import ArrayStore

T = TypeVar("T")

_CHECKPOINTS_AT_ONCE = 2

log = logging.getLogger(__name__)


class LedgerPath:
    """Carries out one run of one job. It needs no Prefect; `FlowPath` adds that."""

    keeps_results = True
    back_off: tuple[float, ...] = (1.0, 4.0, 15.0)
    """The seconds before each retry of a task."""

    def __init__(self, run: HeldRun, store: "ArrayStore") -> None:
        self.run, self._store = run, store
        self.progressed_at = time.monotonic()
        self._results = run.results()
        self._unsaved: dict[int | None, tuple[int, float, Trace]] = {}
        """These syntheses are done, but their attempts end only with their checkpoints."""
        self._writing = threading.Semaphore(_CHECKPOINTS_AT_ONCE)
        self._job: Job | None = None
        self._partition_proofs: bytes | None = None
        self._cancelled = False

    def prove(self, load: Callable[[Trace], Job]) -> None:
        """Prove the job and end its run as completed, or raise."""
        self._job = self.perform(Task(Stage.LOAD), load)
        pipeline.prove(self._job, self, range(self.run.job.partitions))

    def cancel(self) -> None:
        self._cancelled = True
        if self._job is not None:
            self._job.cancel()

    def pause(self) -> None:
        """Do nothing here, because only a flow run can be paused."""

    def stop(self, error: BaseException) -> None:
        self.run.stop(error)

    def result(self, task: Task) -> bytes | None:
        return self._results.get(task)

    def perform(self, task: Task, work: Callable[[Trace], T], last: bool = False) -> T:
        attempt: Callable[[], T] = partial(self._attempt, task, work, last)
        return self._with_retries(task, attempt)

    def checkpoint(self, k: int, assignment: Assignment | None) -> None:
        if k not in self._unsaved:  # The assignment was restored from its checkpoint.
            return
        attempt_id, seconds, trace = self._unsaved.pop(k)
        reference, size = None, 0
        with self._writing:
            # On a disk slower than the device, the sums overtake the queue of writes.
            if assignment is not None and not all(self.result(Task(each, k)) for each in SUMS):
                try:
                    with trace.phase("checkpoint", k):
                        text, size = self._store.put_assignment(self.run.job.job_id, k, assignment)
                    reference = text.encode()
                except CuzkError as error:
                    log.warning("partition %d goes on without a checkpoint: %s", k, error)
        self._save(Task(Stage.SYNTHESIS, k), attempt_id, seconds, trace, reference, size)

    def reject(self, partitions: Sequence[int]) -> None:
        self.run.redo(partitions)
        self._results = self.run.results()

    def keep(self, partition_proofs: bytes) -> None:
        self._partition_proofs = partition_proofs

    def _with_retries(self, task: Task, attempt: Callable[[], T]) -> T:
        return tenacity.Retrying(
            retry=tenacity.retry_if_exception(lambda error: remedy(error) is Remedy.RETRY),
            wait=tenacity.wait_chain(*map(tenacity.wait_fixed, (*self.back_off, 0))),
            stop=tenacity.stop_after_attempt(len(self.back_off) + 1),
            reraise=True,
        )(attempt)

    def _attempt(self, task: Task, work: Callable[[Trace], Any], last: bool) -> Any:
        if self._cancelled:
            raise CancelledError("the job was cancelled")
        if task in self._results and task.stage is Stage.LOAD:
            # Every run has to load the input, but the ledger records only the first load.
            return work(Trace())
        if task.stage is Stage.SYNTHESIS and (assignment := self._restore(task)) is not None:
            return assignment
        trace, clock = Trace(), time.perf_counter()
        attempt_id = self.run.start(task, time.time())
        try:
            result = work(trace)
            seconds = time.perf_counter() - clock
            if last:
                derived = self._job is not None and self._job.derived_key
                self.run.complete(
                    attempt_id, seconds, trace.phases, result, derived, self._partition_proofs
                )
            elif task.stage is Stage.SYNTHESIS:
                self._unsaved[task.partition] = attempt_id, seconds, trace
            else:
                # Assembling is done again by every run, since any partition may have been redone.
                kept = {Stage.LOAD: b"", Stage.ASSEMBLE: None}.get(task.stage, result)
                self._save(task, attempt_id, seconds, trace, kept)
        except Exception as error:
            self.run.fail(attempt_id, time.perf_counter() - clock, trace.phases, error)
            raise
        return result

    def _restore(self, task: Task) -> Assignment | None:
        if (reference := self.result(task)) is None:
            return None
        try:
            return self._store.assignment(reference.decode(errors="replace"))
        except DamagedError as error:
            self._warn(f"{error}; synthesising the partition again")
            self.run.discard(task)
            del self._results[task]
            return None

    def _warn(self, message: str) -> None:
        log.warning("%s", message)

    def _save(
        self,
        task: Task,
        attempt_id: int,
        seconds: float,
        trace: Trace,
        result: bytes | None,
        stored_bytes: int = 0,
    ) -> None:
        self.run.succeed(attempt_id, seconds, trace.phases, result, stored_bytes)
        if result is not None:
            self._results[task] = result
        self.progressed_at = time.monotonic()
