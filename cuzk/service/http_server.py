"""The service's HTTP server. The pages of `metrics_listen` and Lotus's worker API both use it."""

import socket
import ssl
import threading

import uvicorn
from starlette.types import ASGIApp

from cuzk.errors import InputError
from cuzk.proxies import is_loopback

_LAST_REPLIES_SECONDS = 2


class HttpServer:
    """Binds its address when it is made, so that a taken one is refused before any key is loaded.

    `setting` is the name of the setting that gave the address, for the error's message.
    """

    def __init__(self, setting: str, address: str) -> None:
        host, _, port = address.rpartition(":")
        is_ipv6 = host.startswith("[")
        try:
            self._socket = socket.create_server(
                (host.strip("[]"), int(port)),
                family=socket.AF_INET6 if is_ipv6 else socket.AF_INET,
                dualstack_ipv6=is_ipv6 and socket.has_dualstack_ipv6(),
            )
        except OSError as error:
            raise InputError(f"{setting}: cannot listen on {address}: {error}") from None
        self.address = f"{host}:{self._socket.getsockname()[1]}"
        self.is_on_loopback = is_loopback(self._socket.getsockname()[0])
        self._thread: threading.Thread | None = None

    def start(self, app: ASGIApp, tls: ssl.SSLContext | None = None) -> None:
        config = uvicorn.Config(
            app,
            lifespan="off",
            ws="none",
            log_config=None,
            log_level="error",
            access_log=False,
            proxy_headers=False,  # Access goes by the caller's address, which no header may change.
            # Otherwise a caller could send its next request just as an idle connection is closed.
            headers=[("Connection", "close")],
            timeout_graceful_shutdown=_LAST_REPLIES_SECONDS,
        )
        config.load()
        config.ssl = tls
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(
            target=self._server.run, args=([self._socket],), name="http", daemon=True
        )
        self._thread.start()

    def close(self) -> None:
        if self._thread:
            self._server.should_exit = True
            self._thread.join(2 * _LAST_REPLIES_SECONDS)
        self._socket.close()
