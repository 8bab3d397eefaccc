"""The five stages as Prefect tasks. Nothing but a task's state and its log reaches Prefect."""

import time
import traceback
from collections.abc import Callable
from typing import Any

import prefect
from prefect import State, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.states import Cancelled, Failed

from cuzk import errors
from cuzk.storage.errors import DamagedError
from cuzk.storage.ledger.models import Stage
from cuzk.storage.ledger.records import Task, explain
from cuzk.tasks.session import Session

BACK_OFF_SECONDS = [1.0, 4.0, 15.0]
_LASTING = (
    errors.InputError,
    errors.ResourceError,
    errors.DeviceLostError,
    errors.InvalidProofError,  # The flow redoes the partition; assembling again would not help.
)

Outcome = State[Any] | None


def _is_transient(_task: Any, _run: Any, state: State[Any]) -> bool:
    return not isinstance(state.data, _LASTING)


def _stage(
    name: str, run_name: str
) -> Callable[[Callable[..., Outcome]], prefect.Task[..., Outcome]]:
    return task(
        name=name,
        task_run_name=run_name,
        retries=len(BACK_OFF_SECONDS),
        retry_delay_seconds=BACK_OFF_SECONDS,
        retry_condition_fn=_is_transient,
        cache_policy=NO_CACHE,
        persist_result=False,
    )


def _perform(session: Session, which: Task, work: Callable[[], None]) -> Outcome:
    """Failures are returned, not raised, so that one with a clear message logs no traceback."""
    started = time.perf_counter()
    try:
        work()
    except Exception as error:
        session.errors[which] = error
        if isinstance(error, errors.CancelledError):
            state: State[Any] = Cancelled(message=explain(error))
        else:
            get_run_logger().error(explain(error), exc_info=not isinstance(error, errors.CuzkError))
            state = Failed(message=explain(error), data=error)
        traceback.clear_frames(error.__traceback__)  # They hold assignments.
        return state
    session.errors.pop(which, None)
    get_run_logger().info("Took %.3f s", time.perf_counter() - started)
    return None


@_stage("load", "load input")
def load(session: Session) -> Outcome:
    return _perform(session, Task(Stage.LOAD), session.load)


@_stage("synthesis", "p{k:02} synthesis")
def synthesize(session: Session, k: int) -> Outcome:
    return _perform(session, Task(Stage.SYNTHESIS, k), lambda: session.synthesize(k))


@_stage("restore", "p{k:02} restore")
def restore(session: Session, k: int) -> Outcome:
    """Stands in for a synthesis that an earlier run finished."""
    which = Task(Stage.SYNTHESIS, k)

    def work() -> None:
        if which in session.results:
            try:
                return session.restore(k)
            except DamagedError as error:
                get_run_logger().warning("%s; synthesising the partition again", error)
        session.synthesize(k)

    return _perform(session, which, work)


@_stage("ntt_msm", "p{k:02} NTT+MSM")
def sum_g1(session: Session, k: int) -> Outcome:
    return _perform(session, Task(Stage.NTT_MSM, k), lambda: session.sum(Stage.NTT_MSM, k))


@_stage("b_g2", "p{k:02} B_G2")
def sum_b_g2(session: Session, k: int) -> Outcome:
    return _perform(session, Task(Stage.B_G2, k), lambda: session.sum(Stage.B_G2, k))


@_stage("assemble", "assemble")
def assemble(session: Session) -> Outcome:
    return _perform(session, Task(Stage.ASSEMBLE), session.assemble)
