"""Connects to Prefect's server, and sends it what is left before the process ends."""

from collections.abc import Iterator
from contextlib import contextmanager

import httpx
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import TaskRunFilter
from tenacity import Retrying, retry_if_not_result, stop_after_delay, wait_fixed

from cuzk.errors import CuzkError, InputError
from cuzk.flows.runtime.prefect_internals import send_buffered
from cuzk.flows.runtime.server import PrefectServer
from cuzk.tasks.stages import last_ended

FLUSH_SECONDS = 15.0
_FINISHED = ["COMPLETED", "FAILED", "CANCELLED", "CRASHED"]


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


def flush(client: SyncPrefectClient, server: PrefectServer) -> None:
    """Send the buffered events and logs. If the server ends with us, wait until it stores them."""
    send_buffered(FLUSH_SECONDS)
    if server.is_child and last_ended:
        ended = {"id": {"any_": list(last_ended)}, "state": {"type": {"any_": _FINISHED}}}
        Retrying(
            retry=retry_if_not_result(bool),
            wait=wait_fixed(0.05),
            stop=stop_after_delay(FLUSH_SECONDS),
            retry_error_callback=lambda _: None,
        )(client.read_task_runs, task_run_filter=TaskRunFilter.model_validate(ended))
    last_ended.clear()
