"""The proving flow.

load ─┬─ p00 synthesis ─┬─ p00 NTT+MSM ─┬─ assemble
      │                 └─ p00 B_G2 ────┤
      └─ p01 … likewise ────────────────┘
"""

import logging
from functools import partial
from typing import Any

from prefect import State, flow, get_run_logger
from prefect.exceptions import Abort
from prefect.futures import PrefectFuture
from prefect.runtime import flow_run
from prefect.states import Cancelled, Completed, Crashed, Failed

from cuzk.errors import CancelledError, CuzkError, DeviceLostError
from cuzk.storage.ledger.models import Stage, Status
from cuzk.storage.ledger.records import JobState, Task, explain
from cuzk.storage.ledger.runs import LeaseLostError
from cuzk.tasks import stages
from cuzk.tasks.artifacts import publish
from cuzk.tasks.session import Session
from cuzk.tasks.worker import current_worker

REDO_LIMIT = 2
"""How often, in one run, partitions that fail to verify are proved again."""

log = logging.getLogger("cuzk.prove")


@flow(name="prove", persist_result=False)
def prove(job_id: str) -> State[Any]:
    """Prove a job that is in the ledger, skipping every task that the ledger has as finished."""
    worker, logger = current_worker.get(), get_run_logger()
    job_id = worker.jobs.ledger.state(job_id).job_id
    with worker.session(job_id, str(flow_run.id)) as session:
        if session is None:
            state = worker.jobs.ledger.state(job_id)
            if not state.finished and state.flow_run_id == flow_run.id:
                raise Abort("another worker is running this flow run")
            return final_state(state)
        job = session.run.job
        logger.info("Job %s: %d partitions of %s", job_id, job.partitions, job.circuit)
        if job.test_key:
            logger.info("The key is a test key: the network will not accept this proof")
        if session.results:
            logger.info("Keeping %d tasks that are already finished", len(session.results))
        if (error := _run_tasks(session)) is not None:
            if isinstance(error, DeviceLostError) and worker.resident:
                worker.fatal = error
                return Crashed(message=str(error))
            session.close()  # The checkpoints under way are worth keeping.
            try:
                session.run.stop(error)
            except LeaseLostError as lost:
                raise Abort(str(lost)) from None  # The flow run is its new owner's to end.
    state = worker.jobs.ledger.state(job_id)
    if worker.resident:
        outcome = state.error or f"in {state.timings_ms.get('total', 0) / 1000:.1f} s"
        log.info("job %s (%s) %s: %s", job_id, state.title, state.status, outcome)
    try:
        publish(worker.jobs.database, state)
        worker.prune()
    except Exception as error:
        logger.warning("Could not tidy up after the job: %s", explain(error))
    return final_state(state)


def final_state(job: JobState) -> State[Any]:
    if job.status == Status.COMPLETED:
        return Completed(message="The proof is verified.")
    if job.status == Status.FAILED:
        return Failed(message=job.error)
    return Cancelled(message=job.error or "Another run has this job.")


def _run_tasks(session: Session) -> Exception | None:
    """Returns what stopped the run, if anything did."""
    load = stages.load.submit(session)
    load.wait()
    for redone in range(REDO_LIMIT + 1) if load.state.is_completed() else ():
        if redone:
            get_run_logger().warning("Proving partitions %s again", session.unverified)
        session.errors.clear()
        session.unverified = []
        # Every partition is in flight at once, so that the engine can batch them.
        partitions = range(session.run.job.partitions)
        sums = [future for k in partitions for future in _submit_partition(session, k, load)]
        assembly = stages.assemble.submit(session, wait_for=sums or [load])
        for future in (*sums, assembly):
            future.wait()
        if assembly.state.is_completed():
            return None
        if not session.unverified:
            break
        session.forget_unverified()
    return _worst(list(session.errors.values()))


def _submit_partition(session: Session, k: int, load: Any) -> list[PrefectFuture[Any]]:
    missing = session.missing_sums(k)
    if not missing:
        return []
    source = stages.restore if Task(Stage.SYNTHESIS, k) in session.results else stages.synthesize
    assignment = source.submit(session, k, wait_for=[load])
    futures = []
    for stage in missing:
        task = stages.sum_g1 if stage == Stage.NTT_MSM else stages.sum_b_g2
        futures.append(task.submit(session, k, wait_for=[assignment]))
        futures[-1].add_done_callback(partial(_release, session, stage, k))
    return futures


def _release(session: Session, stage: Stage, k: int, _: object) -> None:
    session.release(stage, k)


def _worst(errors: list[Exception]) -> Exception:
    for kind in (DeviceLostError, CancelledError, Exception):
        for error in errors:
            if isinstance(error, kind):
                return error
    return CuzkError("a task ended without a result; the flow run's log may say why")
