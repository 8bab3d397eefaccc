"""Talking to Prefect's server, and taking leave of it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from uuid import UUID

import httpx
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowRunFilter
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker

from cuzk.errors import CuzkError, InputError
from cuzk.flows.runtime.server import RECORDING_SECONDS, PrefectServer

FLUSH_SECONDS = 15.0


@contextmanager
def connect(server: PrefectServer) -> Iterator[SyncPrefectClient]:
    try:
        with server.connected(), get_client(sync_client=True) as client:
            yield client
    except httpx.HTTPError as error:
        where = f"Prefect's server at {server.ui_url}"
        if not isinstance(error, httpx.HTTPStatusError):
            raise CuzkError(f"{where} does not answer ({type(error).__name__})") from None
        if error.response.status_code == 401:
            raise InputError(f"{where} needs its password in PREFECT_API_AUTH_STRING") from None
        raise CuzkError(f"{where} answered {error.response.status_code}") from None


def flush(client: SyncPrefectClient, latest: UUID | None) -> None:
    """Task runs are recorded in the background, in order: wait for the latest flow run's."""
    EventsWorker.drain_all(timeout=FLUSH_SECONDS)
    APILogWorker.drain_all(timeout=FLUSH_SECONDS)
    deadline, earlier = time.monotonic() + FLUSH_SECONDS, None
    while latest is not None and time.monotonic() < deadline:
        of_latest = FlowRunFilter.model_validate({"id": {"any_": [latest]}})
        runs = client.read_task_runs(flow_run_filter=of_latest)
        states = {run.id: run.state_name for run in runs}
        if states == earlier and not {"Pending", "Running"} & set(states.values()):
            return
        earlier = states
        time.sleep(RECORDING_SECONDS + 0.2)
