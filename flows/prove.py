"""The proving flow: cuzk.pipeline, with a Prefect task around each of its tasks."""

import logging
from contextlib import closing
from typing import Any
from uuid import UUID

from prefect import State, flow, get_client, get_run_logger
from prefect.exceptions import Abort, ObjectNotFound
from prefect.runtime import flow_run
from prefect.states import Cancelled, Completed, Crashed, Failed

from cuzk.errors import DeviceLostError, InputError
from cuzk.flows.ui.artifacts import publish
from cuzk.flows.ui.naming import failure
from cuzk.jobs.client import proof_of
from cuzk.jobs.jobs import Jobs
from cuzk.jobs.worker import current_worker
from cuzk.settings import load_settings
from cuzk.storage.history.jobs import job_tasks
from cuzk.storage.ledger.models import Status
from cuzk.storage.ledger.records import JobState, explain
from cuzk.storage.ledger.runs import LeaseLostError
from cuzk.tasks.stages import FlowPath, show_attempts

log = logging.getLogger("cuzk.prove")


@flow(name="prove", persist_result=False)
def prove(job_id: str) -> State[Any]:
    """Prove a job that is in the ledger, skipping every task that the ledger has as finished.

    Args:
        job_id: The job's id, or a start of it, as `cuzk history` lists them.
    """
    if (worker := current_worker.get(None)) is None:
        return _prove_on_the_service(job_id)
    try:
        job_id = worker.jobs.ledger.state(job_id).job_id
    except InputError as error:
        return failure(str(error))
    try:
        claimed = worker.prove(job_id, str(flow_run.id), FlowPath)
    except DeviceLostError as error:
        return Crashed(message=str(error))
    except LeaseLostError as error:
        raise Abort(str(error)) from None  # The job's new owner will end the flow run.
    # A cancelled run shows as cancelled, even where the job has gone back to an earlier proof.
    job = (worker.jobs.ledger.last_queued if claimed else worker.jobs.ledger.state)(job_id)
    if job.status == Status.CANCELLED and _was_deleted():
        raise Abort("it was deleted, which cancelled its job")
    if claimed:
        _wrap_up(job)
    latest = worker.jobs.ledger.state(job_id)
    if not latest.finished and latest.flow_run_id == flow_run.id:
        raise Abort("its job has been retried, or another worker has it")
    return failure(str(job.error)) if job.status == Status.FAILED else final_state(job)


@flow(name=prove.name, persist_result=False)
def show_run(job_id: str) -> State[Any]:
    """Show in Prefect a job that a command proved while Prefect's server was still starting."""
    jobs = current_worker.get().jobs
    job = jobs.ledger.last_queued(job_id)
    show_attempts(
        [each for each in job_tasks(jobs.database, job_id) if each["run_id"] == job.run_id]
    )
    _wrap_up(job)
    return final_state(job)


def final_state(job: JobState) -> State[Any]:
    if job.status == Status.COMPLETED:
        return Completed(message="The proof is verified.")
    if job.status == Status.FAILED:
        return Failed(message=job.error)
    return Cancelled(message=job.error or "Another run has this job.")


def _prove_on_the_service(job_id: str) -> State[Any]:
    """Have the service prove the job, for a subflow of a user's flow, which has no engine."""
    with closing(Jobs(load_settings())) as jobs:
        job = jobs.follow(jobs.ledger.retry(jobs.ledger.state(job_id).job_id).job_id)
        state = final_state(job)
        return Completed(message=state.message, data=proof_of(jobs, job)) if job.proof else state


def _was_deleted() -> bool:
    try:
        with get_client(sync_client=True) as client:
            client.read_flow_run(UUID(flow_run.id))
    except ObjectNotFound:
        return True
    return False


def _wrap_up(job: JobState) -> None:
    worker = current_worker.get()
    if worker.resident:
        outcome = job.error or f"in {job.timings_ms.get('total', 0) / 1000:.1f} s"
        log.info("job %s (%s) %s: %s", job.job_id, job.title, job.status, outcome)
    try:
        publish(worker.jobs.database, job)
        worker.prune()
    except Exception as error:
        get_run_logger().warning("Could not tidy up after the job: %s", explain(error))
