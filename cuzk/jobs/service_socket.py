"""How a command passes its request to the service in its home, over a socket there.

The service then checks the input once, and keeps what it parsed. Through the ledger, the command
would check and store it, and the service read and check it again, for two seconds in all.

A refusal gives no reason. The command then submits through the ledger, and meets the reason itself.
"""

import json
import logging
import socket
import threading
from contextlib import suppress
from pathlib import Path
from socketserver import ThreadingUnixStreamServer
from typing import TYPE_CHECKING, Any

from cuzk.filecoin.request import Request
from cuzk.settings import EngineSettings

if TYPE_CHECKING:
    from cuzk.jobs.worker import Worker

_PATIENCE_SECONDS = 20
_READY = b"1\n"
"""The version of this exchange, since a running service may be older than the command."""

log = logging.getLogger(__name__)


def send_to_service(
    settings: EngineSettings, request: Request, options: dict[str, Any]
) -> str | None:
    """The id of the job, if the service has taken it. `options` are those of `Jobs.submit`."""
    header = {"params": str(settings.params or ""), "test_params": settings.test_params}
    with suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(_PATIENCE_SECONDS)
        connection.connect(str(_socket_path(settings)))
        with connection.makefile("rb") as replies:
            if replies.readline() == _READY:
                data = request.to_bytes()
                line = json.dumps(header | options | {"size": len(data)})
                connection.sendall(line.encode() + b"\n")
                connection.sendall(data)
                connection.shutdown(socket.SHUT_WR)
                return replies.read().decode() or None
    return None


class Receiver:
    """It takes one request at a time. Other commands are quicker on their own than in a queue."""

    def __init__(self, worker: "Worker") -> None:
        self._worker, self._path = worker, _socket_path(worker.settings.engine)
        self._busy = threading.Lock()
        self._server: ThreadingUnixStreamServer | None = None
        try:
            self._path.unlink(missing_ok=True)  # The service holds the home's lock.
            self._server = ThreadingUnixStreamServer(str(self._path), self._answer)
            self._path.chmod(0o600)
        except OSError as error:  # A socket's name may be only 107 bytes long.
            log.info("commands will submit through the ledger: %s: %s", self._path, error)
            return
        threading.Thread(target=self._server.serve_forever, name="socket", daemon=True).start()

    def close(self) -> None:
        if self._server:
            self._path.unlink(missing_ok=True)
            self._server.shutdown()
            self._server.server_close()

    def _answer(self, connection: socket.socket, *_: object) -> Any:
        if not self._busy.acquire(blocking=False):
            return
        try:
            connection.settimeout(_PATIENCE_SECONDS)
            connection.sendall(_READY)
            with connection.makefile("rb") as message:
                options = json.loads(message.readline())
                # Without a size, Python would receive it 8 KiB at a time.
                request = Request.from_bytes(message.read(options.pop("size")))
            if self._has_these_keys(options.pop("params"), options.pop("test_params")):
                connection.sendall(self._worker.submit_request(request, **options).job_id.encode())
        except Exception as error:
            log.debug("left a request to its command: %s", error)
        finally:
            self._busy.release()

    def _has_these_keys(self, params: str, test_params: bool) -> bool:
        own = self._worker.settings.engine
        return params in ("", str(own.params)) and (own.test_params or not test_params)


def _socket_path(settings: EngineSettings) -> Path:
    return settings.home / "serve.sock"
