"""The pipeline's stages as Prefect tasks. Nothing but a task's state and its log is sent on."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any, TypeVar
from uuid import UUID

import prefect
from prefect import State, get_run_logger
from prefect.cache_policies import NO_CACHE
from prefect.exceptions import Pause
from prefect.states import Cancelled, Failed

from cuzk.errors import CancelledError, CuzkError
from cuzk.interpreter import Turn
from cuzk.jobs.ledger_path import LedgerPath
from cuzk.pipeline import SUMS, Remedy, Stage, Task, remedy
from cuzk.storage.arrays import ArrayStore
from cuzk.storage.ledger.records import explain
from cuzk.storage.ledger.runs import HeldRun

T = TypeVar("T")

_TITLES: dict[str, str] = {Stage.LOAD: "load input", Stage.NTT_MSM: "NTT+MSM", Stage.B_G2: "B_G2"}
"""The titles in Prefect's UI of the stages that are not shown under their own names."""
_PARENTS = {
    Stage.LOAD: (),
    Stage.SYNTHESIS: (Stage.LOAD,),
    Stage.NTT_MSM: (Stage.SYNTHESIS,),
    Stage.B_G2: (Stage.SYNTHESIS,),
    Stage.ASSEMBLE: SUMS,
    Stage.AGGREGATE: (Stage.ASSEMBLE,),
}
"""The stages that each stage waits for. These become the arrows of Prefect's graph."""

last_ended: deque[UUID | None] = deque(maxlen=1)
"""The task run that ended last. Prefect records task runs in order, and so this one last."""


class FlowPath(LedgerPath):
    """Carries out a run inside a flow run, where Prefect runs each task and retries it."""

    def __init__(self, run: HeldRun, store: ArrayStore) -> None:
        super().__init__(run, store)
        self._completed: dict[Task, State[Any]] = {}
        self._paused = False
        job, logger = run.job, get_run_logger()
        logger.info("Job %s: %d partitions of %s", job.job_id, job.partitions, job.circuit)
        if job.test_key:
            logger.info("The key is a test key: the network will not accept this proof")
        if self._results:
            logger.info("Keeping %d tasks that are already finished", len(self._results))

    def reject(self, partitions: Sequence[int]) -> None:
        self._warn(f"Partitions {list(partitions)} did not verify")
        super().reject(partitions)

    def pause(self) -> None:
        """Start no more tasks. Prefect sees to that itself only for the state "Suspended", not
        "Paused"."""
        self._paused = True

    def stop(self, error: BaseException) -> None:
        if isinstance(error, Pause):
            self.run.suspend()
        else:
            super().stop(error)

    def _with_retries(self, task: Task, attempt: Callable[[], T]) -> T:
        if self._paused:
            raise Pause("its flow run was paused")
        restoring = task.stage is Stage.SYNTHESIS and self.result(task) is not None
        name = "restore" if restoring else task.stage.value
        result: T = _run_task(name, task, partial(_timed, attempt), self._completed, self.back_off)
        return result

    def _warn(self, message: str) -> None:
        get_run_logger().warning("%s", message)


def show_attempts(attempts: Sequence[dict[str, Any]]) -> None:
    """Add task runs for attempts that ended before this flow run began. `job_tasks` lists them."""

    def report(attempt: dict[str, Any]) -> None:
        get_run_logger().info("Took %.3f s, before Prefect had started", attempt["seconds"] or 0)
        if attempt["error"]:
            cancelled = attempt["cause"] == CancelledError.__name__
            raise (CancelledError if cancelled else CuzkError)(attempt["error"])

    completed: dict[Task, State[Any]] = {}
    for attempt in attempts:
        task = Task(Stage(attempt["stage"]), attempt["partition"])
        with suppress(CuzkError):
            _run_task(task.stage.value, task, partial(report, attempt), completed)


def run_alone(stage: Stage, work: Callable[[], T]) -> T:
    """Run the work, with the usual retries, as the only task of a flow run that holds no job."""
    result: T = _run_task(stage.value, Task(stage), partial(_timed, work), {}, FlowPath.back_off)
    return result


def _timed(attempt: Callable[[], T]) -> T:
    started = time.perf_counter()
    result = attempt()
    get_run_logger().info("Took %.3f s", time.perf_counter() - started)
    return result


def _run_task(
    name: str,
    task: Task,
    attempt: Callable[[], Any],
    completed: dict[Task, State[Any]],
    back_off: tuple[float, ...] = (),
) -> Any:
    """Run one task in Prefect, and return its result or raise its error.

    `completed` has the states of the tasks so far, from which this task's parents are chosen.
    """
    partition = "" if task.partition is None else f"p{task.partition:02} "
    parents = [
        state
        for other, state in completed.copy().items()
        if other.stage in _PARENTS[task.stage]
        and (None in (other.partition, task.partition) or other.partition == task.partition)
    ]
    title = partition + _TITLES.get(name, name)
    # Prefect computes for milliseconds before and after a task, and a sector starts thirty at once.
    turn = Turn()

    def between_turns() -> Any:
        turn.end()
        result = attempt()
        turn.take()
        return result

    turn.take()
    try:
        run = _prefect_task(name, back_off)
        state = run(title, between_turns, wait_for=parents, return_state=True)
    finally:
        turn.end()
    last_ended.append(state.state_details.task_run_id)
    result = state.result(raise_on_failure=False)
    if not state.is_completed():
        raise result
    # The state's own data could be a whole assignment, which must not stay in memory.
    completed[task] = state.model_copy(update={"data": title})
    return result


@cache
def _prefect_task(name: str, back_off: tuple[float, ...]) -> Any:
    return prefect.Task(
        _perform,
        name=name,
        task_run_name="{title}",
        retries=len(back_off),
        retry_delay_seconds=list(back_off) or None,
        retry_condition_fn=_is_transient,
        cache_policy=NO_CACHE,
        persist_result=False,
    )


def _is_transient(_task: Any, _run: Any, state: Any) -> bool:
    return remedy(state.data) is Remedy.RETRY


def _perform(title: str, attempt: Callable[[], Any]) -> Any:
    # A failure is returned, not raised, so that one with a clear message logs no traceback.
    try:
        return attempt()
    except CancelledError as error:
        return Cancelled(message=explain(error), data=error)
    except Exception as error:
        get_run_logger().error(explain(error), exc_info=not isinstance(error, CuzkError))
        return Failed(message=explain(error), data=error)
