"""The scheduled flow that frees the disk."""

import os
from contextlib import suppress

from prefect import flow, get_client, get_run_logger
from prefect.client.schemas.filters import FlowRunFilter, WorkPoolFilter
from prefect.client.schemas.sorting import FlowRunSort
from prefect.exceptions import ObjectNotFound

from cuzk.jobs.worker import this_worker
from cuzk.storage.ageing import age_out

RUN_BYTES = 300_000
"""This is about what a sector's run leaves in Prefect's database."""
_FINISHED = ["COMPLETED", "FAILED", "CANCELLED", "CRASHED"]


@flow(name="prune", persist_result=False)
def prune() -> None:
    """Delete finished jobs' inputs and assignments, by age and by the store's budget."""
    worker, logger = this_worker(), get_run_logger()
    pruned = worker.prune()
    logger.info("Pruned %d jobs: %d bytes freed, %d kept", *vars(pruned).values())
    if inbox := worker.jobs.inbox:
        count = inbox.prune(worker.settings.keep_for, worker.settings.store_budget)
        logger.info("Deleted %d proved inputs from the inbox", count)
    if max_age := worker.settings.keep_details_for:
        logger.info("Deleted %d old phases and incidents", age_out(worker.jobs.database, max_age))
    # cuzk measures its own server's database, and keeps that within the budget as it goes.
    if os.environ.get("PREFECT_API_URL"):
        most = worker.settings.prefect_budget // RUN_BYTES
        logger.info("Deleted %d old runs", forget_old_runs(worker.settings.work_pool, most))


def forget_old_runs(pool: str, most: int) -> int:
    """Delete all but the work pool's newest `most` finished runs, and return how many went."""
    deleted = 0
    with get_client(sync_client=True) as client:
        while runs := client.read_flow_runs(
            work_pool_filter=WorkPoolFilter.model_validate({"name": {"any_": [pool]}}),
            flow_run_filter=FlowRunFilter.model_validate({"state": {"type": {"any_": _FINISHED}}}),
            sort=FlowRunSort.END_TIME_DESC,
            offset=most,
        ):
            for run in runs:
                with suppress(ObjectNotFound):
                    client.delete_flow_run(run.id)
            deleted += len(runs)
    return deleted
