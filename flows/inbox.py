"""The scheduled flow that takes in what is put in the inbox."""

import time

from prefect import flow, get_run_logger

from cuzk.tasks.sweeper import sweeper_of
from cuzk.tasks.worker import current_worker

SWEEP_SECONDS = 60.0
"""A sweep of a full inbox leaves the rest to the next one, and its slot to other chores."""


@flow(name="sweep-inbox", persist_result=False)
def sweep_inbox() -> None:
    """Submit the files in the inbox. The service delivers each proof as its job ends."""
    worker, end = current_worker.get(), time.monotonic() + SWEEP_SECONDS
    if sweeper := sweeper_of(worker):
        sweeper.sweep(get_run_logger(), lambda: time.monotonic() > end or worker.draining)
