"""Flow runs with no poller, for a command that proves by itself."""

from contextlib import suppress
from uuid import UUID

from cuzk.errors import CuzkError
from cuzk.flows.prove import prove
from cuzk.flows.runtime.client import connect, flush
from cuzk.flows.runtime.deployments import register_proving
from cuzk.flows.runtime.dispatch import Dispatcher
from cuzk.flows.runtime.poller import run_here
from cuzk.flows.runtime.server import START_SECONDS, PrefectServer
from cuzk.storage.ledger.models import Status
from cuzk.tasks.worker import Worker, favour_the_device


class Foreground:
    """Its runs belong to the usual deployment, so a later `cuzk serve` shows and can retry them."""

    def __init__(self, worker: Worker, server: PrefectServer) -> None:
        self._worker, self._server = worker, server
        self._latest: UUID | None = None
        server.wait(START_SECONDS if server.is_child else 10)
        with connect(server) as client:
            self._deployment = register_proving(client, worker.settings)
        favour_the_device()

    def run(self, job_id: str) -> None:
        job = self._worker.jobs.ledger.state(job_id)
        if job.status != Status.QUEUED:  # Taken or cancelled while the server started.
            return
        try:
            with connect(self._server) as client:
                flow_run = Dispatcher(client, self._worker, self._deployment).adopt(job)
                self._latest = flow_run.id
                run_here(self._worker, prove, flow_run)
        except CuzkError:
            # Losing Prefect at the very end must not lose the proof.
            if not self._worker.jobs.ledger.state(job.job_id).finished:
                raise

    def close(self) -> None:
        with suppress(CuzkError), connect(self._server) as client:
            flush(client, self._latest if self._server.is_child else None)
