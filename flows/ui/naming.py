"""Names flow runs so that they can be found. Prefect's search looks only at a run's name."""

from collections.abc import Sequence
from typing import Any
from uuid import UUID

from prefect import State, get_client, get_run_logger
from prefect.runtime import flow_run
from prefect.states import Failed

from cuzk.storage.history.wording import printable
from cuzk.storage.ledger import aliases
from cuzk.storage.ledger.database import Database
from cuzk.storage.ledger.records import JobState

_MOST_LISTED = 20


def run_name(database: Database, job: JobState) -> str:
    return printable(" · ".join([job.title, *aliases.read(database, job), job.job_id]))


def listed(names: Sequence[str]) -> str:
    more = len(names) - _MOST_LISTED
    shown = printable(", ".join(names[:_MOST_LISTED]))
    return f"{shown} and {more} more" if more > 0 else shown


def rename_this_run(name: str) -> None:
    with get_client(sync_client=True) as client:
        client.set_flow_run_name(UUID(flow_run.id), printable(name))


def failure(message: str) -> State[Any]:
    """Return a Failed state, and log its message as an error, which Prefect itself does not."""
    get_run_logger().error("%s", printable(message))
    return Failed(message=message)
