"""Runs flows without a poller, for a command that proves with no service."""

from contextlib import suppress
from typing import Any

from prefect import Flow

from cuzk.errors import CuzkError
from cuzk.flows.prove import prove, show_run
from cuzk.flows.runtime.client import connect, flush
from cuzk.flows.runtime.deployments import register_proving
from cuzk.flows.runtime.dispatch import Dispatcher
from cuzk.flows.runtime.poller import run_here
from cuzk.flows.runtime.server import START_SECONDS, PrefectServer
from cuzk.host import freeze_garbage_collection
from cuzk.jobs.worker import Worker
from cuzk.storage.ledger.models import Status
from cuzk.storage.ledger.records import JobState


class Foreground:
    """Its runs belong to the usual deployment, so a later `cuzk serve` can retry them."""

    def __init__(self, worker: Worker, server: PrefectServer) -> None:
        self._worker, self._server = worker, server
        server.wait(START_SECONDS if server.is_child else 10)
        with connect(server) as client:
            self._deployment = register_proving(client, worker.settings)
        freeze_garbage_collection()

    def run(self, job_id: str) -> None:
        job = self._worker.jobs.ledger.state(job_id)
        if job.status != Status.QUEUED:  # The job was taken or cancelled while the server started.
            return
        try:
            self._run_flow(prove, job)
        except CuzkError:
            # Losing Prefect at the very end must not lose the proof.
            if not self._worker.jobs.ledger.state(job.job_id).finished:
                raise

    def show(self, job_id: str) -> None:
        """Give a flow run to a job that was proved while the server started."""
        self._run_flow(show_run, self._worker.jobs.ledger.state(job_id))

    def close(self) -> None:
        with suppress(CuzkError), connect(self._server) as client:
            flush(client, self._server)

    def _run_flow(self, flow: Flow[..., Any], job: JobState) -> None:
        with connect(self._server) as client:
            flow_run = Dispatcher(client, self._worker, self._deployment).adopt(job)
            run_here(self._worker, flow, flow_run)
