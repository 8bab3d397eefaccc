"""cuzk-bench: upstream's test client, with its flags and its lines of output."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

import grpc
import typer

from cuzk.cli.cuzk_bench.app import app
from cuzk.cli.exits import exit_code, run_as_process
from cuzk.errors import CuzkError


def root_command() -> Any:
    for module in ("proving", "queries", "synthesis"):  # Importing a module registers its commands.
        import_module(f"cuzk.cli.cuzk_bench.{module}")
    return typer.main.get_command(app)


def run(arguments: Sequence[str]) -> int:
    def invoke() -> Any:
        try:
            return root_command().main(list(arguments), "cuzk-bench", standalone_mode=False)
        except grpc.RpcError as error:
            raise CuzkError(f"the call failed: {error.code().name}: {error.details()}") from None

    return exit_code("cuzk-bench", invoke)


def main() -> None:
    run_as_process(run)
