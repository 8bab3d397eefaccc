"""How a command ends: its exit code and its last message, even if its output is closed."""

import gc
import json
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from io import TextIOWrapper
from typing import Any, NoReturn

import typer

from cuzk.errors import CuzkError, InputError
from cuzk.storage.history.wording import printable

INTERRUPTED = 130

_owes_json: ContextVar[bool] = ContextVar("owes_json", default=False)
_wording: ContextVar[Callable[[str], str]] = ContextVar("wording")


def print_json(value: Any) -> None:
    """Print the command's JSON result. A failure that follows prints no second one."""
    text = json.dumps(value, indent=2)
    _owes_json.set(False)
    print(text, flush=True)


def say(text: str) -> None:
    """Print a line on standard error. If nobody reads that any more, the command still goes on."""
    with suppress(OSError):
        print(printable(text), file=sys.stderr, flush=True)


def word_failures(wording: Callable[[str], str]) -> None:
    """Set the function that turns a failure's message into this command's last line."""
    _wording.set(wording)


def exit_code(program: str, invoke: Callable[[], int | None], as_json: bool = False) -> int:
    """Call `invoke`, and return the exit code. Any failure is printed as one message."""
    _owes_json.set(as_json)
    word_failures(lambda message: f"{program}: {message}")
    try:
        if (code := invoke() or 0) == INTERRUPTED:  # Typer has caught Ctrl-C, and printed nothing.
            raise KeyboardInterrupt
        sys.stdout.flush()
        return code
    except BrokenPipeError:
        return 1
    except (Exception, KeyboardInterrupt) as error:
        if os.environ.get("CUZK_TRACEBACK") == "1":
            raise
        code, message = _explain(error)
        say(_wording.get()(message))
        if _owes_json.get():
            with suppress(OSError):
                sectors = getattr(error, "bad_sectors", ())
                named = {"bad_sectors": sectors} if sectors else {}
                print_json({"status": "failed", "error": message} | named)
        return code


def run_as_process(run: Callable[[Sequence[str]], int]) -> NoReturn:
    for name in ("stdout", "stderr"):
        # The stream was closed, and print() would use standard output instead.
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, "w"))  # noqa: PTH123, SIM115
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A file's name may not be valid UTF-8.
    try:
        sys.exit(run(sys.argv[1:]))
    finally:
        gc.freeze()  # Python's last collections would take a third of a short command's time.
        for stream in (sys.stdout, sys.stderr):
            try:
                stream.flush()
            except OSError:  # Python would flush again as it ends, complain, and exit with 120.
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _explain(error: BaseException) -> tuple[int, str]:
    if isinstance(error, CuzkError):
        return 2 if isinstance(error, InputError) else 1, str(error)
    if isinstance(error, KeyboardInterrupt | typer.Abort):
        return INTERRUPTED, "interrupted"
    # Typer does not export the class of its usage errors.
    if hasattr(error, "format_message"):
        return 2, error.format_message()
    if isinstance(error, OSError):
        where = f"cannot use {error.filename}: " if error.filename else ""
        return 1, f"{where}{error.strerror or error}"
    return 1, f"unexpected {type(error).__name__}: {error} (CUZK_TRACEBACK=1 shows where)"
