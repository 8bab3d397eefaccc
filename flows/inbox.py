"""The scheduled flow that proves what is put in the inbox."""

import time

from prefect import flow, get_run_logger

from cuzk.storage.inbox import open_inbox
from cuzk.tasks.worker import current_worker

SWEEP_SECONDS = 60.0
"""A sweep of a full inbox stops accepting files after this long, and delivers."""


@flow(name="sweep-inbox", persist_result=False)
def sweep_inbox() -> None:
    """Submit the files in the inbox, and write finished proofs to the outbox."""
    worker, started = current_worker.get(), time.monotonic()
    if inbox := open_inbox(worker.settings, get_run_logger()):
        inbox.accept(
            lambda path: worker.submit_files([path]),
            stop=lambda: time.monotonic() - started > SWEEP_SECONDS,
        )
        inbox.deliver(worker.jobs.ledger)
