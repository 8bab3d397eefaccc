"""The resident commands: serve and worker."""

import gc
import logging
import os
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from cuzk.backends.cuda.waking import wake_cards
from cuzk.cli import options
from cuzk.cli.app import Invocation, command
from cuzk.cli.exits import word_failures
from cuzk.cli.logs import as_logged, log_as_service
from cuzk.cli.options import flag
from cuzk.errors import CuzkError, InputError

if TYPE_CHECKING:
    from cuzk.settings import Settings

log = logging.getLogger("cuzk.service")

_CLOSING_SECONDS = 15.0
_ROLES = (
    "shadow: the other prover answers and cuzk compares. "
    "first: cuzk answers and falls back to the other prover."
)
WORKER: options.Flags = (
    flag(
        "listen",
        str,
        "Service",
        "Where gRPC listens: HOST:PORT or unix:///PATH.",
        "-l",
        metavar="ADDR",
    ),
    flag(
        "preload",
        str,
        "Service",
        "The circuits whose keys are loaded at the start.",
        metavar="LIST",
    ),
    flag("concurrent_jobs", int, "Service", "How many sectors are proved at once.", metavar="N"),
    flag("log_level", str, "Service", "debug, info, warning or error.", metavar="LEVEL"),
    flag("log_format", str, "Service", "How the log is written.", metavar="text|json"),
)
HEAD: options.Flags = (
    flag("ui_host", str, "Service", "Where Prefect's UI listens.", metavar="HOST"),
    flag("ui_port", int, "Service", "The UI's port; 0 takes a free one.", metavar="N"),
    flag("other_prover", str, "Switching", "Another prover's gRPC address.", metavar="ADDR"),
    flag("role", str, "Switching", _ROLES, metavar="shadow|first"),
    flag("lotus_miner", str, "Lotus", "A file with each miner's TOKEN:ADDRESS.", metavar="FILE"),
    flag("lotus_listen", str, "Lotus", "Where the miner calls cuzk.", metavar="HOST:PORT"),
    flag("inbox", Path, "Inbox", "A folder of inputs to prove.", metavar="DIR"),
    flag("outbox", Path, "Inbox", "The folder for the inbox's proofs.", metavar="DIR"),
    flag(
        "inbox_schedule",
        str,
        "Inbox",
        "How often to look in the inbox: an interval such as 15s, or a cron line.",
        metavar="WHEN",
    ),
)


@command(HEAD, WORKER, options.KEYS, options.ENGINE)
def serve(cli: Invocation) -> None:
    """Run the service, which keeps keys loaded and proves for Curio, Lotus and the commands."""
    from cuzk.service.lotus.credentials import check_sources

    check_sources(cli.flags.get("lotus_miner"), configured=bool(cli.settings.lotus_miner))
    _run_service(cli, head=True)


@command(WORKER, options.KEYS, options.ENGINE)
def worker(cli: Invocation) -> None:
    """Join a fleet: serve gRPC, and take jobs from the Prefect server at PREFECT_API_URL."""
    if not os.environ.get("PREFECT_API_URL"):
        raise InputError(
            "set PREFECT_API_URL to the fleet's Prefect server, as http://HOST:4200/api"
        )
    if not (cli.settings.database_url and cli.settings.store_url):
        raise InputError("set CUZK_DATABASE_URL and CUZK_STORE_URL to the fleet's ledger and store")
    _run_service(cli, head=False)


def _run_service(cli: Invocation, head: bool) -> None:
    hung_up = threading.Event()
    signal.signal(signal.SIGHUP, lambda number, frame: hung_up.set())
    _set_up_log(cli.settings)
    word_failures(as_logged)
    # A shadow may have to leave the cards alone.
    if cli.settings.engine.backend != "cpu" and cli.settings.role != "shadow":
        wake_cards(cli.settings.engine.devices)
    gc.disable()  # Imports leave no garbage, and the first PoSt would wait for the searches.
    from cuzk.flows.runtime.server_password import how_to_see
    from cuzk.service.service import Service
    from cuzk.settings import load_settings

    gc.freeze()
    gc.enable()
    service, stop = Service(cli.settings, head), threading.Event()

    def on_signal(number: int, frame: object) -> None:
        if stop.is_set():
            _end_at_once("stopping at once", 128 + number)
        stop.set()

    def reload_if_asked() -> None:
        if hung_up.is_set():
            hung_up.clear()
            try:
                service.reload(load_settings(cli.flags, cli.config))
                _set_up_log(service.settings)
            except Exception as error:
                unexpected = not isinstance(error, CuzkError)
                log.error("The settings stay as they were: %s", error, exc_info=unexpected)

    try:
        signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(0))
        addresses = service.start()
        signal.signal(signal.SIGTERM, on_signal)
        signal.signal(signal.SIGINT, on_signal)
        listed = addresses | {"ui_password_file": None}  # The hint names it.
        where = ", ".join(f"{name} {address}" for name, address in listed.items() if address)
        hint = [how_to_see(file)] if (file := addresses.get("ui_password_file")) else []
        if faults := service.readiness.faults():
            facts = {"status": "not ready", **addresses, "faults": faults}
            cli.emit(facts, f"cuzk is serving, but is not ready: {where}", *faults, *hint)
        else:
            cli.emit({"status": "ready", **addresses}, f"cuzk is ready: {where}", *hint)
        try:
            service.run(stop, reload_if_asked)
        except CuzkError as error:
            service.announce_failure(error)
            _end_at_once(str(error), 1)
        # No PoSt is served from here on, so a ledger that hangs must not hold up the next service.
        threading.Timer(_CLOSING_SECONDS, _end_at_once, ("closing took too long", 0)).start()
    except CuzkError as error:
        service.announce_failure(error)
        raise
    finally:
        service.close()
    # A background thread that returns from native code while Python is ending aborts the process.
    with suppress(OSError):
        sys.stdout.flush()
    os._exit(0)


def _set_up_log(settings: "Settings") -> None:
    log_as_service(settings.log_level, as_json=settings.log_format == "json")


def _end_at_once(reason: str, code: int) -> None:
    """Exit without waiting for threads, which may be stuck in a driver. The ledger stays whole."""
    # The log's handler is bypassed, since a signal may have come while this thread was in it.
    line = as_logged(f"{reason}; unfinished jobs resume at the next start")
    os.write(2, f"{line}\n".encode(errors="backslashreplace"))
    os._exit(code)
