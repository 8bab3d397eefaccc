"""/metrics for Prometheus and /status as JSON, over HTTP."""

import socket
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from cuzk.errors import InputError
from cuzk.service.access import Guard

PLAIN = "text/plain; version=0.0.4; charset=utf-8"

Page = tuple[str, Callable[[], str]]
"""A content type, and what writes the body."""


class WebServer(ThreadingHTTPServer):
    def __init__(self, address: str, guard: Guard) -> None:
        host, _, port = address.rpartition(":")
        self.address_family = socket.AF_INET6 if host.startswith("[") else socket.AF_INET
        try:
            super().__init__((host.strip("[]"), int(port)), _Handler)
        except OSError as error:
            raise InputError(f"metrics_listen: cannot listen on {address}: {error}") from None
        self.address = f"{host}:{self.server_port}"
        self.guard = guard
        self.pages: Mapping[str, Page] = {}

    def start(self, pages: Mapping[str, Page]) -> None:
        self.pages = pages
        threading.Thread(target=self.serve_forever, args=(0.2,), name="web", daemon=True).start()

    def close(self) -> None:
        if self.pages:
            self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: WebServer
    timeout = 10

    def do_GET(self) -> None:
        page = self.server.pages.get(self.path.partition("?")[0])
        if refusal := self.server.guard.refusal(self.client_address[0]):
            self._reply(HTTPStatus.FORBIDDEN, PLAIN, refusal)
        elif page is None:
            self._reply(
                HTTPStatus.NOT_FOUND, PLAIN, f"The pages are {', '.join(self.server.pages)}"
            )
        else:
            self._reply(HTTPStatus.OK, page[0], page[1]())

    def _reply(self, status: HTTPStatus, content_type: str, text: str) -> None:
        body = text.encode()
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_: Any, **__: Any) -> None:
        """Scrapes are not worth a line each."""
