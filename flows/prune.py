"""The scheduled flow that frees the disk."""

from datetime import UTC, datetime, timedelta

from prefect import flow, get_client, get_run_logger
from prefect.client.schemas.filters import FlowFilter, FlowRunFilter, WorkPoolFilter

from cuzk.flows.inbox import IDLE, sweep_inbox
from cuzk.jobs.worker import this_worker
from cuzk.storage.ledger.ageing import age_out

IDLE_SWEEPS_LAST = 3600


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
    forget_idle_sweeps(worker.settings.work_pool)


def forget_idle_sweeps(pool: str) -> None:
    """Delete the runs of old sweeps that found nothing. Thousands a day would bury the proofs."""
    before = datetime.now(UTC) - timedelta(seconds=IDLE_SWEEPS_LAST)
    with get_client(sync_client=True) as client:
        while runs := client.read_flow_runs(
            flow_filter=FlowFilter.model_validate({"name": {"any_": [sweep_inbox.name]}}),
            work_pool_filter=WorkPoolFilter.model_validate({"name": {"any_": [pool]}}),
            flow_run_filter=FlowRunFilter.model_validate(
                {"state": {"name": {"any_": [IDLE]}}, "start_time": {"before_": before}}
            ),
        ):
            for run in runs:
                client.delete_flow_run(run.id)
