"""Everything that cuzk takes from Prefect beyond its documented interface.

A new release of Prefect may change these names, so they stand in this one file, and
`make test-newest-prefect` tries them. Each function imports what it needs, because the process
of Prefect's server needs only one of them.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from cuzk.files import write_atomically

if TYPE_CHECKING:
    from prefect import Flow, State
    from prefect.client.schemas.objects import FlowRun

_WRAPPED_NAMES = """<style>
[data-slot=breadcrumb-list] { flex-wrap: wrap !important; row-gap: 0 !important; }
[data-slot=breadcrumb-link], [data-slot=breadcrumb-page] {
  white-space: normal !important; overflow-wrap: anywhere;
}
</style>"""


def run_flow(flow: "Flow[..., Any]", flow_run: "FlowRun") -> "State[Any]":
    """Carry out an existing flow run in this thread, and return its last state.

    Prefect's public ways either create a new run or start a new process, which would have no key.
    """
    from prefect import flow_engine

    state: State[Any] = flow_engine.run_flow(flow, flow_run, return_type="state")  # type: ignore[assignment]
    return state


def send_buffered(seconds: float) -> None:
    """Send the events and log lines that Prefect's background threads still hold."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    EventsWorker.drain_all(timeout=seconds)
    APILogWorker.drain_all(timeout=seconds)


def parameter_schema(flow: "Flow[..., Any]") -> dict[str, Any]:
    """Return the JSON schema from which Prefect's UI makes the form for a flow's parameters."""
    return flow.parameters.model_dump_for_openapi()


def server_app(with_ui: bool) -> Any:
    """Return Prefect's server as an ASGI application. Without its UI it also has no schedules."""
    from prefect.server.api.server import create_app

    return create_app(ephemeral=not with_ui, final=True)


def store_no_events_of(*kinds: str) -> None:
    """Keep the events whose names start with one of `kinds` out of the server's database.

    The server still receives them, so it records task runs from them and automations see them.
    """
    from prefect.server.events.services import event_persister

    persister: Any = event_persister
    write_events = persister.write_events

    async def write_the_others(session: Any, events: list[Any]) -> None:
        await write_events(session, [each for each in events if not each.event.startswith(kinds)])

    persister.write_events = write_the_others


def wrap_long_names(ui_folder: Path) -> None:
    """Make the UI wrap a long run's name. It would cut that short, and each task's name with it.

    `server_app` has put a copy of the UI in `ui_folder`.
    """
    for page in ui_folder.glob("v2/index.html"):
        if _WRAPPED_NAMES not in (html := page.read_text(encoding="utf-8")):
            write_atomically(page, html.replace("</head>", f"{_WRAPPED_NAMES}</head>").encode())
