"""A Prefect server to talk to: the one at PREFECT_API_URL, or a child of this process.

Make one before importing Prefect: that settles its home and logging, and the two start together.
"""

import ipaddress
import logging
import os
import socket
import sqlite3
import ssl
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from filelock import FileLock
from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_fixed

from cuzk.errors import CuzkError, InputError
from cuzk.files import why_unwritable
from cuzk.flows.runtime.server_database import create_database, trim_database
from cuzk.flows.runtime.server_password import PASSWORD, own_password
from cuzk.incidents import Trouble, report
from cuzk.proxies import bypass_proxies, is_loopback
from cuzk.settings import Settings

START_SECONDS = 300
WATCH_SECONDS = 1.0
ANSWER_SECONDS = 4.0
MOST_MISSES = 5
STEP_SECONDS = 10.0
"""The server is restarted if the clock steps back by more than this. A smaller step passes."""
RECORDING_SECONDS = 1
"""How often the server stores events. It rounds this down to seconds, and spins at zero."""
TRIM_SECONDS = 60.0
_CONSOLE_LEVEL = "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL"
_SERVER_DEFAULTS = {
    "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
    "PREFECT_SERVER_UI_API_URL": "/api",
    # A sector makes a hundred events, and by default each is a transaction of its own.
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "200",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": str(RECORDING_SECONDS),
    "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_BATCH_SIZE": "200",
    "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_FLUSH_INTERVAL": str(RECORDING_SECONDS),
    # Short intervals would otherwise fill the UI with an hour of future runs.
    "PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "20",
    "PREFECT_SERVER_SERVICES_SCHEDULER_MIN_SCHEDULED_TIME": "PT1M",
    "PREFECT_SERVER_SERVICES_DB_VACUUM_ENABLED": "events,flow_runs",
    "PREFECT_SERVER_SERVICES_DB_VACUUM_RETENTION_PERIOD": "P14D",
    "PREFECT_SERVER_DATABASE_TIMEOUT": "30",
}

log = logging.getLogger("cuzk.prefect")


class PrefectServer:
    """Unless it is `resident`, a child server has no UI and no schedules, and takes a free port."""

    def __init__(self, settings: Settings, resident: bool) -> None:
        self._folder = settings.engine.home / "prefect"
        self._folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        os.environ.setdefault("PREFECT_HOME", str(self._folder))
        os.environ.setdefault(_CONSOLE_LEVEL, "WARNING" if resident else "CRITICAL")
        self.on_clock_step: Callable[[], None] = lambda: None
        self._resident = resident
        self._watcher: threading.Thread | None = None
        self._closed, self._turn = threading.Event(), threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._starting = FileLock(self._folder / "start.lock", thread_local=False)
        if given := os.environ.get("PREFECT_API_URL"):
            if not _is_web_address(given):
                raise InputError("PREFECT_API_URL must be like http://HOST:4200/api")
            if is_loopback(host := urlsplit(given).hostname or ""):
                bypass_proxies(host)
            self.api_url = given
            parts = urlsplit(given)
            # This leaves out any password.
            site = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
            self.ui_url = site + parts.path.rstrip("/").removesuffix("/api")
            return
        self._password, self._budget = own_password(settings.engine.home), settings.prefect_budget
        host, port = (settings.ui_host, settings.ui_port) if resident else ("127.0.0.1", 0)
        self._socket = _listen(host, port)
        address, port = self._socket.getsockname()[:2]
        local = "localhost" if ipaddress.ip_address(address).is_unspecified else address
        self.ui_url = f"http://[{local}]:{port}" if ":" in local else f"http://{local}:{port}"
        self.api_url = f"{self.ui_url}/api"
        bypass_proxies(local)
        self._launch()

    @property
    def is_child(self) -> bool:
        return self._process is not None

    def connected(self) -> AbstractContextManager[Any]:
        """Return a context in which Prefect's clients in this thread use this server."""
        from prefect import settings

        updates: dict[Any, Any] = {
            settings.PREFECT_API_URL: self.api_url,
            settings.PREFECT_CLIENT_SERVER_VERSION_CHECK_ENABLED: not self.is_child,
            # Nothing relies on a flow run's heartbeats, and they cost a thread for each run.
            settings.PREFECT_FLOWS_HEARTBEAT_FREQUENCY: None,
        }
        if self.is_child:
            updates[settings.PREFECT_API_AUTH_STRING] = self._password
        return settings.temporary_settings(updates)

    def wait(self, seconds: float = START_SECONDS) -> None:
        """Wait until the server answers. From then on, a child that ends or freezes is
        restarted.
        """
        import httpx

        def ask() -> None:
            if self._has_ended():
                advice = why_unwritable(self._folder) or (
                    "If its database is damaged, delete that folder: "
                    "no job or proof is lost with it"
                )
                raise CuzkError(f"Prefect's server did not start; see {self._log}. {advice}")
            answer = client.get(f"{self.api_url.rstrip('/')}/health").raise_for_status()
            # The UI answers every path with a page, and so does many a proxy.
            if not (self.is_child or "json" in answer.headers.get("content-type", "")):
                raise InputError(
                    f"what answers at {self.ui_url} is not Prefect's API: "
                    "PREFECT_API_URL must be like http://HOST:4200/api"
                )

        try:
            with httpx.Client(timeout=1) as client:
                Retrying(
                    retry=retry_if_exception_type(httpx.HTTPError),
                    wait=wait_fixed(0.2),
                    stop=stop_after_delay(seconds),
                    reraise=True,
                )(ask)
        except httpx.HTTPError as error:
            raise CuzkError(
                f"Prefect's server at {self.ui_url} does not answer "
                f"({type(error).__name__}); --direct proves without it"
            ) from None
        if self._starting.is_locked:
            (self._folder / "created").touch()
            self._starting.release()
        if self._watcher is None:
            self._watcher = threading.Thread(target=self._watch, name="prefect-watch", daemon=True)
            self._watcher.start()
            if self.is_child:
                threading.Thread(target=self._trim, name="prefect-trim", daemon=True).start()

    def close(self) -> None:
        with self._turn:
            self._closed.set()
            if self._process is not None:
                self._reap()
                self._socket.close()

    def _watch(self) -> None:
        """Watch the server and the clock.

        Missed answers are counted and not timed, since this process may itself have been stopped.
        """
        misses, offset = 0, _clock_offset()
        while not self._closed.wait(WATCH_SECONDS):
            misses = 0 if self._has_ended() or answers(self.api_url) else misses + 1
            before, offset = offset, _clock_offset()
            stepped = offset < before - STEP_SECONDS
            try:
                if self._has_ended():
                    self._restart("ended")
                elif self.is_child and misses >= MOST_MISSES:
                    self._restart("stopped answering")
                    misses = 0
                elif self.is_child and stepped:
                    # The server's loops would otherwise sleep until the old time came again.
                    self._restart(f"saw the clock step back by {before - offset:.0f} s")
                elif misses == MOST_MISSES:
                    report(Trouble.CRASH, "Prefect's server", f"{self.ui_url} does not answer")
                if stepped:
                    self.on_clock_step()
            except Exception as error:  # PoSt needs no Prefect, so the process stays up.
                if not self._closed.is_set():
                    log.error("%s", error)

    def _trim(self) -> None:
        while True:
            try:
                trim_database(self._folder, self._budget)
            except sqlite3.Error as error:
                if not self._closed.is_set():
                    log.warning("Prefect's database was not trimmed to prefect_budget: %s", error)
            if self._closed.wait(TRIM_SECONDS):
                return

    def _has_ended(self) -> bool:
        return self._process is not None and self._process.poll() is not None

    def _restart(self, what: str) -> None:
        with self._turn:
            if self._closed.is_set():
                return
            log.warning("Prefect's server %s, and is being restarted; see %s", what, self._log)
            report(Trouble.CRASH, "Prefect's server", f"it {what}, and was restarted")
            self._reap()
            self._launch()
        self.wait()

    @property
    def _log(self) -> Path:
        return self._folder / "server.log"

    def _reap(self) -> None:
        assert self._process is not None
        self._process.kill()
        self._process.communicate()
        self._starting.release(force=True)

    def _launch(self) -> None:
        self._starting.acquire()
        if not (self._folder / "created").exists():
            create_database(self._folder)
        if self._log.exists() and self._log.stat().st_size > 10 << 20:
            self._log.replace(self._log.with_suffix(".log.old"))
        environment = {
            **_SERVER_DEFAULTS,
            # By default any web page that the operator opens could call the API.
            "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": self.ui_url,
            "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(self._folder / "ui"),
            **os.environ,
            "PREFECT_HOME": str(self._folder),
            PASSWORD: self._password,
            _CONSOLE_LEVEL: "WARNING",
        }
        script, descriptor = Path(__file__).with_name("server_process.py"), self._socket.fileno()
        mode = "resident" if self._resident else "temporary"
        with self._log.open("ab") as output:
            self._process = subprocess.Popen(
                [sys.executable, "-P", str(script), str(descriptor), mode],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                cwd=self._folder,
                env=environment,
                pass_fds=[descriptor],
                start_new_session=True,  # Ctrl-C must leave the server running while jobs drain.
            )


def answers(api_url: str) -> bool:
    """Ask the server for its health. Connecting would not tell, since a frozen server
    accepts that.
    """
    import httpx

    far = not is_loopback(urlsplit(api_url).hostname or "")
    # Plain HTTP gets an empty SSL context, since loading certificates takes longer than the
    # request.
    trust = urlsplit(api_url).scheme == "https" or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        with httpx.Client(timeout=ANSWER_SECONDS, verify=trust, trust_env=far) as client:
            return not client.get(f"{api_url.rstrip('/')}/health").is_server_error
    except httpx.HTTPError:
        return False


def _clock_offset() -> float:
    return time.time() - time.monotonic()


def _is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def _listen(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family, backlog=1024)
    except OSError as error:
        raise InputError(
            f"cannot listen on {host} port {port} for Prefect's UI: {error.strerror}. "
            "Choose another with --ui-port"
        ) from None
    # Accepted sockets inherit this; without it each reply waits 40 ms for a delayed ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
