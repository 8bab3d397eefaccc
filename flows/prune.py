"""The scheduled flow that frees the disk."""

from prefect import flow, get_run_logger

from cuzk.jobs.worker import this_worker
from cuzk.storage.ledger.ageing import age_out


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
