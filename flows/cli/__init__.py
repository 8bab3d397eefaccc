"""The command line. Exit 0 is success, 1 a failed proof or check, 2 bad usage or input."""

import json
import os
import sys
from collections.abc import Sequence
from importlib import import_module, metadata
from typing import Any

import typer

from cuzk.errors import CuzkError, InputError
from flows.cli.app import app
from flows.cli.logs import log_as_command

# Importing a module registers its commands, in this order.
_MODULES: tuple[str, ...] = (
    "proving",
    "circuits",
    "replay",
    "params",
    "serving",
    "jobs",
    "history",
    "bench",
    "config",
    "doctor",
)
_SWITCHES = ("--json", "--test-params", "--direct", "--fresh", "--csv", "--runs")


@app.callback(invoke_without_command=True)
def _top(context: typer.Context, version: bool = typer.Option(False, "--version")) -> None:
    if version:
        typer.echo(f"cuzk {metadata.version('cuzk')}")
    elif context.invoked_subcommand is None:
        context.fail("Name a command; --help lists them.")


def _commands_first(arguments: list[str], group: Any) -> list[str]:
    """Options may come before a command as well as after it."""
    for at, word in enumerate(arguments):
        before = arguments[at - 1] if at else ""
        is_value = before.startswith("-") and "=" not in before and before not in _SWITCHES
        if word in getattr(group, "commands", ()) and not is_value:
            rest = arguments[:at] + arguments[at + 1 :]
            return [word, *_commands_first(rest, group.commands[word])]
    return arguments


def command_words(arguments: Sequence[str], root: Any) -> list[str]:
    words = _commands_first(list(arguments), root)
    if words and words[0].partition("=")[0] in ("-c", "--config", "-l", "--listen", "--log-level"):
        words.insert(0, "serve")  # How upstream's daemon is started.
    return words


def explain_failure(error: BaseException) -> tuple[int, str]:
    if isinstance(error, CuzkError):
        return 2 if isinstance(error, InputError) else 1, str(error)
    if isinstance(error, KeyboardInterrupt | typer.Abort):
        return 130, "interrupted"
    # Typer does not export the class of its usage errors.
    if hasattr(error, "format_message"):
        return 2, error.format_message()
    if isinstance(error, OSError):
        return 1, str(error)
    return 1, f"unexpected {type(error).__name__}: {error} (CUZK_TRACEBACK=1 shows where)"


def run(arguments: Sequence[str]) -> int:
    for module in _MODULES:
        import_module(f"{__name__}.{module}")
    root = typer.main.get_command(app)
    words = command_words(arguments, root)
    try:
        return int(root.main(words, "cuzk", standalone_mode=False) or 0)
    except (Exception, KeyboardInterrupt) as error:
        if os.environ.get("CUZK_TRACEBACK") == "1":
            raise
        code, message = explain_failure(error)
        print(f"cuzk: {message}", file=sys.stderr)
        if "--json" in words:
            print(json.dumps({"status": "failed", "error": message}))
        return code


def main() -> None:
    log_as_command()
    sys.exit(run(sys.argv[1:]))
