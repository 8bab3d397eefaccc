"""The scheduled flow that takes in what is put in the inbox."""

import time
from typing import Any

from prefect import State, flow, get_run_logger
from prefect.states import Completed

from cuzk.flows.ui.naming import failure, listed, rename_this_run
from cuzk.jobs.sweeper import Outcome, sweeper_of
from cuzk.jobs.worker import Worker, this_worker

SWEEP_SECONDS = 60.0
"""A sweep ends after this long, and leaves the rest of a full inbox to the next one."""
IDLE = "Idle"
"""The name of the state of a sweep that found nothing to do."""


@flow(name="sweep-inbox", persist_result=False)
def sweep_inbox() -> State[Any]:
    """Submit the files in the inbox. The service delivers each proof as its job ends."""
    worker, end = this_worker(), time.monotonic() + SWEEP_SECONDS
    if sweeper := sweeper_of(worker):
        sweeper.sweep(get_run_logger(), lambda: time.monotonic() > end or worker.draining)
    if not (sweeper and sweeper.outcomes):
        return Completed(name=IDLE)
    files = {kind: [n for n, each in sweeper.outcomes.items() if each is kind] for kind in Outcome}
    words = "; ".join(f"{kind} {listed(names)}" for kind, names in files.items() if names)
    rename_this_run(words)
    if files[Outcome.REJECTED] or files[Outcome.LEFT]:
        return failure(f"It {words}. Its log says why.")
    return Completed(message=f"It {words}.")


def has_files(worker: Worker) -> bool:
    """Return whether anything lies in the inbox. If nothing does, a sweep need not start."""
    return worker.jobs.inbox is not None and any(worker.jobs.inbox.entries())
