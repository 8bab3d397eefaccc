"""The application, and how a function becomes one of its commands.

Command modules import heavy packages inside their functions, so that every command starts quickly.
"""

import inspect
import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from cuzk.cli import options
from cuzk.cli.exits import print_json, say
from cuzk.cli.help import CommandList, SectionedHelp
from cuzk.cli.output import OutputFile
from cuzk.errors import InputError
from cuzk.storage.history.wording import printable
from cuzk.storage.home import make_home

if TYPE_CHECKING:
    from rich.console import Console, RenderableType

    from cuzk.filecoin.request import Request
    from cuzk.settings import Settings

app = typer.Typer(
    name="cuzk",
    help="A fast, resumable Groth16 prover for Filecoin.",
    epilog="`cuzk COMMAND --help` lists a command's options. To begin, run `cuzk demo` for a "
    "first proof, or `cuzk setup` and then `cuzk serve` for production.",
    cls=CommandList,
    rich_markup_mode=None,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

_LINE_SECONDS = 10.0
_REQUEST_FIELDS = {"type": "kind", "sector_num": "sector_number"}


class Invocation:
    """One use of a command: the shared options that it was given, and its output."""

    def __init__(self, given: dict[str, Any]) -> None:
        self.json: bool = given.pop("json", False)
        self.config: Path | None = given.pop("config", None)
        self.request_flags = {
            _REQUEST_FIELDS.get(flag.name, flag.name): given.pop(flag.name)
            for flag in options.REQUEST
            if flag.name in given
        }
        self.filters: dict[str, str] = {
            flag.name: given.pop(flag.name) for flag in options.FILTERS if flag.name in given
        }
        self.flags = given
        """Settings from the command line, by name."""
        self._stdout_is_taken = False

    @cached_property
    def settings(self) -> "Settings":
        from cuzk.settings import load_settings

        settings = load_settings(self.flags, self.config)
        with suppress(InputError):  # A command that needs the home reports the fault itself.
            # Otherwise a cache would create the home, readable by everyone.
            make_home(settings.engine.home)
        return settings

    def output(self, path: Path | None, others: Iterable[Path] = ()) -> OutputFile | None:
        """Check a file for the command to write.

        If the file is standard output, `emit` prints to standard error from now on.
        """
        if path is None:
            return None
        file = OutputFile(path, others)
        if file.is_stdout and (self.json or self._stdout_is_taken):
            raise InputError(f"cannot write {path}: standard output holds the command's result")
        self._stdout_is_taken |= file.is_stdout
        return file

    def request(self, inputs: list[Path]) -> "Request":
        from cuzk.filecoin.request import read_request

        return read_request(inputs, **self.request_flags)

    def emit(self, value: Any, *for_people: "RenderableType") -> None:
        """Print the command's result, in which each string is one line. Call it once."""
        if self.json:
            print_json(value)
            return
        console = _console(stderr=self._stdout_is_taken)
        for part in for_people:
            is_line = isinstance(part, str)
            console.print(printable(part) if is_line else part, soft_wrap=is_line)

    def console(self) -> "Console":
        """For a command that goes on printing, and so has no one result to `emit`."""
        return _console(stderr=False)

    def note(self, text: str) -> None:
        """Say something that is not part of the result."""
        say(text)

    @contextmanager
    def progress(self, title: str, lines: bool = False) -> Iterator[Callable[[int, int], None]]:
        """Yield a function of (done, total) that shows progress.

        A terminal gets a bar. Anything else gets an occasional line, if `lines` is set.
        """
        from rich import progress

        console = _console(stderr=True)
        if lines and not console.is_terminal:
            yield _plain_progress(title)
            return
        with progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn() if lines else progress.TaskProgressColumn(),
            progress.TimeElapsedColumn(),
            console=console,
            transient=True,
            redirect_stdout=False,
            refresh_per_second=4,
            disable=not console.is_terminal,
        ) as bar:
            task = bar.add_task(printable(title), total=None)
            yield lambda done, total: bar.update(task, completed=done, total=total)


def _plain_progress(title: str) -> Callable[[int, int], None]:
    said, said_at = -1, -math.inf

    def advance(done: int, total: int) -> None:
        nonlocal said, said_at
        if done != said and (done == total or time.monotonic() - said_at >= _LINE_SECONDS):
            said, said_at = done, time.monotonic()
            say(f"{title}: {done} of {total}")

    return advance


def _console(stderr: bool) -> "Console":
    from rich.console import Console

    # Labels, file names and error texts are data, never markup.
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 200
    return console


Command = Callable[..., None]


def command(
    *shared: options.Flags, name: str | None = None, group: typer.Typer = app
) -> Callable[[Command], Command]:
    """Register `function(invocation, its own options...)`, adding the shared options.

    It fails by raising a CuzkError, or `typer.Exit(1)` after it has emitted a failed check.
    """
    flags = [flag for flags in (*shared, options.COMMON) for flag in flags]

    def register(function: Command) -> Command:
        @wraps(function)
        def run(**values: Any) -> None:
            given = {flag.name: values.pop(flag.name) for flag in flags}
            function(Invocation({k: v for k, v in given.items() if v is not None}), **values)

        parameters = [*list(inspect.signature(function).parameters.values())[1:], *flags]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        group.command(name, cls=SectionedHelp)(run)
        return function

    return register
