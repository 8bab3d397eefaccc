"""The command line. Exit 0 is success, 1 a failed proof or check, 2 bad usage or input."""

from collections.abc import Sequence
from importlib import import_module
from typing import Annotated, Any

import typer

from cuzk.cli.app import app
from cuzk.cli.exits import exit_code, print_json, run_as_process
from cuzk.cli.logs import log_as_command

# Importing a module registers its commands, in this order.
_MODULES: tuple[str, ...] = (
    "proofs.proving",
    "proofs.aggregate",
    "proofs.verify",
    "proofs.circuits",
    "proofs.replay",
    "host.params",
    "host.setup",
    "host.serving",
    "jobs.commands",
    "history.listing",
    "history.summary",
    "history.incidents",
    "history.shadow",
    "history.compare",
    "history.report",
    "measuring.bench",
    "measuring.ab",
    "host.config",
    "host.doctor",
    "host.backup",
    "measuring.tune",
)


@app.callback(invoke_without_command=True)
def _top(
    context: typer.Context,
    show_version: Annotated[bool, typer.Option("--version", help="Print the release.")] = False,
    as_json: Annotated[bool, typer.Option("--json", hidden=True)] = False,
) -> None:
    if show_version:
        from cuzk.version import version

        if as_json:
            print_json({"version": version()})
        else:
            print(f"cuzk {version()}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        context.fail("Name a command; --help lists them.")


def root_command() -> Any:
    for module in _MODULES:
        import_module(f"{__name__}.{module}")
    return typer.main.get_command(app)


def command_words(arguments: Sequence[str], root: Any) -> list[str]:
    words = _commands_first(list(arguments), root, _options_with_values(root))
    if words and words[0].partition("=")[0] in ("-c", "--config", "-l", "--listen", "--log-level"):
        words.insert(0, "serve")  # Upstream's daemon is started with these options and no command.
    return words


def _commands_first(arguments: list[str], group: Any, with_values: set[str]) -> list[str]:
    """Move the command's words to the front, since options may come before them too."""
    for at, word in enumerate(arguments):
        is_value = at > 0 and arguments[at - 1] in with_values
        if word in getattr(group, "commands", ()) and not is_value:
            rest = arguments[:at] + arguments[at + 1 :]
            return [word, *_commands_first(rest, group.commands[word], with_values)]
    return arguments


def _options_with_values(command: Any) -> set[str]:
    options = (each for each in command.params if each.param_type_name == "option")
    own = {name for option in options if not option.is_flag for name in option.opts}
    return own.union(*map(_options_with_values, getattr(command, "commands", {}).values()))


def run(arguments: Sequence[str]) -> int:
    def invoke() -> Any:
        root = root_command()
        return root.main(command_words(arguments, root), "cuzk", standalone_mode=False)

    return exit_code("cuzk", invoke, as_json="--json" in arguments)


def main() -> None:
    log_as_command()
    run_as_process(run)
