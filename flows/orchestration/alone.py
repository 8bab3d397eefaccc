"""Flow runs with no worker, for a command that proves by itself."""

from contextlib import suppress
from uuid import UUID

from cuzk.errors import CuzkError
from flows.host import Host, favour_the_device
from flows.orchestration.client import connect, flush
from flows.orchestration.deployments import register_proving
from flows.orchestration.dispatch import Dispatcher
from flows.orchestration.server import START_SECONDS, PrefectServer
from flows.orchestration.worker import run_here
from flows.prove import prove
from storage.models import Status


class Alone:
    """Its runs belong to the usual deployment, so a later `cuzk serve` shows and can retry them."""

    def __init__(self, host: Host, server: PrefectServer) -> None:
        self._host, self._server = host, server
        self._latest: UUID | None = None
        server.wait(START_SECONDS if server.is_child else 10)
        with connect(server) as client:
            self._deployment = register_proving(client, host.settings)
        favour_the_device()

    def run(self, job_id: str) -> None:
        job = self._host.jobs.ledger.state(job_id)
        if job.status != Status.QUEUED:  # Taken or cancelled while the server started.
            return
        try:
            with connect(self._server) as client:
                flow_run = Dispatcher(client, self._host, self._deployment).adopt(job)
                self._latest = flow_run.id
                run_here(self._host, prove, flow_run)
        except CuzkError:
            # Losing Prefect at the very end must not lose the proof.
            if not self._host.jobs.ledger.state(job.job_id).finished:
                raise

    def close(self) -> None:
        with suppress(CuzkError), connect(self._server) as client:
            flush(client, self._latest if self._server.is_child else None)
