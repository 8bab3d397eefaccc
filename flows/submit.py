"""The flow that submits files from Prefect's UI."""

from pathlib import Path
from typing import Any

from prefect import State, flow, get_run_logger
from prefect.states import Completed, Failed

from cuzk.errors import CuzkError
from cuzk.tasks.worker import current_worker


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
) -> State[Any]:
    """As `cuzk submit`: queue a proof of files on the host of `cuzk serve`."""
    try:
        job = current_worker.get().submit_files(
            [Path(name).absolute() for name in inputs],
            label,
            kind=type,
            registered_proof=registered_proof,
            miner_id=miner_id,
            sector_number=sector_num,
            randomness=randomness,
            comm_r_old=comm_r_old,
            comm_r_new=comm_r_new,
            comm_d_new=comm_d_new,
        )
    except CuzkError as error:
        return Failed(message=str(error))
    message = f"Job {job.job_id} ({job.title}) is {job.status}."
    get_run_logger().info(message)
    return Completed(message=message)
