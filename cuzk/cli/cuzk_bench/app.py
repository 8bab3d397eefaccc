"""The Typer application of cuzk-bench, and the options that its commands share."""

from typing import Annotated

import typer

from cuzk.errors import InputError
from cuzk.service.grpc.client import Client
from cuzk.settings import load_settings, values

app = typer.Typer(
    help="Send proofs to a running cuzk, and time them.",
    add_completion=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Address = Annotated[
    str | None,
    typer.Option(
        "--addr", "-a", metavar="ADDR", help="The service: http://HOST:PORT or unix:///PATH."
    ),
]
LogLevel = Annotated[
    str | None, typer.Option(help="This is accepted for upstream's sake, and ignored.")
]
Text = Annotated[str | None, typer.Option(show_default=False)]


@app.callback()
def _top(addr: Address = None, log_level: LogLevel = None) -> None:
    pass


def connect(context: typer.Context) -> Client:
    given = context.params["addr"] or context.find_root().params["addr"]
    try:
        address = values.grpc_address(given) if given else load_settings().listen
    except ValueError as error:
        raise InputError(f"--addr {given}: {error}") from None
    return Client(address)
