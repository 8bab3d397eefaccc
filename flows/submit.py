"""The flow that submits files, from Prefect's UI or from another flow."""

import os
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Any
from uuid import UUID

import httpx
from prefect import State, flow, get_client, get_run_logger
from prefect.runtime import flow_run
from prefect.states import Cancelled, Completed, Crashed

from cuzk.errors import CuzkError
from cuzk.filecoin.request import read_request
from cuzk.flows.ui.artifacts import link_to_proving
from cuzk.flows.ui.naming import failure, listed, rename_this_run
from cuzk.jobs.client import proof_of
from cuzk.jobs.jobs import Jobs
from cuzk.jobs.queueing import queue_request
from cuzk.jobs.worker import Worker, current_worker
from cuzk.settings import load_settings
from cuzk.storage.ledger.models import Status
from cuzk.storage.ledger.records import JobState

_LOOK_SECONDS = 2.0


@flow(name="submit-files", persist_result=False)
def submit_files(
    inputs: list[str],
    label: str | None = None,
    type: str | None = None,
    registered_proof: str | None = None,
    miner_id: str | None = None,
    sector_num: str | None = None,
    randomness: str | None = None,
    comm_r_old: str | None = None,
    comm_r_new: str | None = None,
    comm_d_new: str | None = None,
    deadline: str | None = None,
    wait: bool = False,
) -> State[Any]:
    """As `cuzk submit`: queue a proof of files on the host of `cuzk serve`. With `wait`, the run
    ends when its job does, and in the same way.

    Args:
        inputs: The files of one request, or their folder, as whole paths on the service's host.
        label: A name by which to find and compare it.
        type: One of porep, snap, wpost and winning. A request file says which; a C1 needs none.
        registered_proof: The proof type, by number or name, if the files do not say.
        miner_id: The miner, as in f01000, if the files do not say.
        sector_num: The sector's number, if the files do not say.
        randomness: For a PoSt: the challenge's 32 bytes, in hex.
        comm_r_old: For Snap: the replica's commitment before the update, in hex.
        comm_r_new: For Snap: the replica's commitment after the update, in hex.
        comm_d_new: For Snap: the new data's commitment, in hex.
        deadline: When the proof is needed: a duration such as 90m, or a time.
        wait: End when the job does, and not once it is queued.
    """
    if not inputs or not all(name.strip() for name in inputs):
        return failure("inputs must name at least one file, and none may be empty")
    # A path that is pasted into the form often brings a space or a newline along.
    names = [name if os.path.lexists(name) else name.strip() for name in inputs]
    paths, worker = [Path(name).absolute() for name in names], current_worker.get(None)
    given = {
        "kind": type,
        "registered_proof": registered_proof,
        "miner_id": miner_id,
        "sector_number": sector_num,
        "randomness": randomness,
        "comm_r_old": comm_r_old,
        "comm_r_new": comm_r_new,
        "comm_d_new": comm_d_new,
        "deadline": deadline,
    }
    flags = {name: value or None for name, value in given.items()}
    try:
        if worker:
            # On a retry, the run's name already has the parts that we add.
            chosen = str(flow_run.name).partition(" · ")[0]
            name = " · ".join(filter(None, (chosen, listed([p.name for p in paths]), label)))
            rename_this_run(name)
            job = _announced(worker.submit_files(paths, label, **flags))
            rename_this_run(f"{name} · {job.job_id}")
            link_to_proving(job)
            return _wait_in_service(worker, job) if wait else _submitted(job)
        # With no worker, this is a subflow of a user's own flow.
        with closing(Jobs(load_settings())) as jobs:
            request = read_request(paths, **flags)
            job = _announced(queue_request(jobs, request, label=label, received_at=time.time()))
            return _ended(jobs, jobs.follow(job.job_id)) if wait else _submitted(job)
    except CuzkError as error:
        return failure(str(error))


def _wait_in_service(worker: Worker, job: JobState) -> State[Any]:
    with get_client(sync_client=True) as client:
        while not (job := worker.jobs.wait(job.job_id, _LOOK_SECONDS)).finished:
            if worker.draining and job.status == Status.QUEUED:
                return Crashed(message=f"The service is stopping. {_words(job)} Retry waits again.")
            with suppress(httpx.HTTPError):  # The wait goes on while Prefect is away.
                state = client.read_flow_run(UUID(flow_run.id)).state
                if state and (state.is_cancelling() or state.is_cancelled()):
                    return Cancelled(message=f"No longer waiting. {_words(job)}")
    return _ended(worker.jobs, job)


def _words(job: JobState) -> str:
    return f"Job {job.job_id} ({job.title}) is {job.status}."


def _announced(job: JobState) -> JobState:
    get_run_logger().info("%s", _words(job))
    return job


def _submitted(job: JobState) -> State[Any]:
    return Completed(message=_words(job), data=job.job_id)


def _ended(jobs: Jobs, job: JobState) -> State[Any]:
    if job.status == Status.CANCELLED:
        return Cancelled(message=_words(job))
    return Completed(message=_words(job), data=proof_of(jobs, job))
