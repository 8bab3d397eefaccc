"""The task for a user's own flows."""

from contextlib import suppress

from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.exceptions import MissingContextError
from prefect.logging import get_run_logger

from cuzk.api import Location, Proof, Request
from cuzk.deadlines import Deadline
from cuzk.jobs.client import Client


# The task needs no cache, since the ledger already knows a request by its content.
@task(name="cuzk-prove", cache_policy=NO_CACHE)
def prove_task(
    request: Request | Location,
    *,
    label: str | None = None,
    deadline: Deadline | None = None,
    timeout: float | None = None,
    home: Location | None = None,
    config: Location | None = None,
) -> Proof:
    """Submits to the service as `cuzk.Client` does, and waits for the proof.

    A retry joins the same job, or resumes it from its finished tasks.
    """
    with Client(home, config=config) as client:
        job = client.submit(request, label=label, deadline=deadline)
        # There is no run to log to if `prove_task.fn` is called directly.
        with suppress(MissingContextError):
            get_run_logger().info("Waiting for cuzk's job %s", job.job_id)
        return job.result(timeout)
