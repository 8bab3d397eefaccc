"""The proving flow: cuzk.pipeline, with a Prefect task around each of its tasks."""

import logging
from contextlib import closing
from typing import Any

from prefect import State, flow, get_run_logger
from prefect.exceptions import Abort
from prefect.runtime import flow_run
from prefect.states import Cancelled, Completed, Crashed, Failed

from cuzk.errors import DeviceLostError
from cuzk.settings import load_settings
from cuzk.storage.history.jobs import job_tasks
from cuzk.storage.jobs import Jobs
from cuzk.storage.ledger.models import Status
from cuzk.storage.ledger.records import JobState, explain
from cuzk.storage.ledger.runs import LeaseLostError
from cuzk.tasks.artifacts import publish
from cuzk.tasks.client import proof_of
from cuzk.tasks.stages import FlowPath, show_attempts
from cuzk.tasks.worker import current_worker

log = logging.getLogger("cuzk.prove")


@flow(name="prove", persist_result=False)
def prove(job_id: str) -> State[Any]:
    """Prove a job that is in the ledger, skipping every task that the ledger has as finished."""
    if (worker := current_worker.get(None)) is None:
        return _prove_on_the_service(job_id)
    job_id = worker.jobs.ledger.state(job_id).job_id
    try:
        claimed = worker.prove(job_id, str(flow_run.id), FlowPath)
    except DeviceLostError as error:
        return Crashed(message=str(error))
    except LeaseLostError as error:
        raise Abort(str(error)) from None  # The flow run is its new owner's to end.
    job = worker.jobs.ledger.state(job_id)
    if claimed:
        _wrap_up(job)
    elif not job.finished and job.flow_run_id == flow_run.id:
        raise Abort("another worker is running this flow run")
    return final_state(job)


@flow(name=prove.name, persist_result=False)
def show_run(job_id: str) -> State[Any]:
    """Stands in for `prove` where a command has proved the job while Prefect was starting."""
    jobs = current_worker.get().jobs
    job = jobs.ledger.state(job_id)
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
    """For a subflow of somebody else's flow, whose process has no engine."""
    with closing(Jobs(load_settings())) as jobs:
        job = jobs.follow(jobs.ledger.retry(jobs.ledger.state(job_id).job_id).job_id)
        state = final_state(job)
        return Completed(message=state.message, data=proof_of(jobs, job)) if job.proof else state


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
