"""JSON-RPC over HTTP, as Lotus's client speaks it: arguments by position, bytes in base64."""

import inspect
import logging
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import msgspec

from cuzk.errors import CuzkError, InputError
from cuzk.filecoin.formats.wrapping import MAX_BYTES
from cuzk.storage.ledger.records import explain

PATH = "/rpc/v0"
_MAX_BODY_BYTES = MAX_BYTES * 4 // 3 + (1 << 20)
_UNREADABLE, _NO_METHOD, _BAD_ARGUMENTS, _FAILED = -32700, -32601, -32602, 1

log = logging.getLogger("cuzk.lotus")


class _Call(msgspec.Struct):
    method: str
    id: int | str | None = None
    params: list[msgspec.Raw] | None = None


class JsonRpcServer(ThreadingHTTPServer):
    """Serves an object's methods whose names are capitalised. Their annotations parse a call."""

    def __init__(self, address: str, admit: Callable[[str], None]) -> None:
        host, _, port = address.rpartition(":")
        self.address_family = socket.AF_INET6 if host.startswith("[") else socket.AF_INET
        try:
            super().__init__((host.strip("[]"), int(port)), _Handler)
        except OSError as error:
            raise InputError(f"lotus_listen: cannot listen on {address}: {error}") from None
        self.admit = admit
        self._methods: dict[str, Callable[..., Any]] = {}

    def start(self, api: object) -> None:
        names = (name for name in dir(api) if name[0].isupper())
        self._methods = {f"Filecoin.{name}": getattr(api, name) for name in names}
        threading.Thread(target=self.serve_forever, args=(0.1,), name="lotus", daemon=True).start()

    def close(self) -> None:
        if self._methods:
            self.shutdown()
        self.server_close()

    def answer(self, body: bytes) -> dict[str, Any]:
        try:
            call = msgspec.json.decode(body, type=_Call)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            return _fault(None, _UNREADABLE, f"this is no JSON-RPC call: {error}")
        if (method := self._methods.get(call.method)) is None:
            return _fault(call.id, _NO_METHOD, f"cuzk has no method {call.method!r:.80}")
        types = [each.annotation for each in inspect.signature(method).parameters.values()]
        if len(given := call.params or []) != len(types):
            return _fault(call.id, _BAD_ARGUMENTS, f"{call.method} takes {len(types)} arguments")
        try:
            arguments = [
                msgspec.json.decode(raw, type=t) for raw, t in zip(given, types, strict=True)
            ]
            return {"jsonrpc": "2.0", "id": call.id, "result": method(*arguments)}
        except msgspec.DecodeError as error:
            return _fault(call.id, _BAD_ARGUMENTS, f"an argument of {call.method}: {error}")
        except Exception as error:
            unexpected = not isinstance(error, CuzkError)
            log.error("%s failed: %s", call.method, explain(error), exc_info=unexpected)
            return _fault(call.id, _FAILED, explain(error))

    def handle_error(self, *_: Any) -> None:
        log.debug("A connection to the worker API broke", exc_info=True)


def _fault(call_id: int | str | None, code: int, message: str) -> dict[str, Any]:
    return {"jsonrpc": "2.0", "id": call_id, "error": {"code": code, "message": message}}


class _Handler(BaseHTTPRequestHandler):
    """One call a connection, so that no caller outlives the server on an old one."""

    server: JsonRpcServer
    timeout = 60

    def do_POST(self) -> None:
        scheme, _, token = self.headers.get("Authorization", "").partition(" ")
        length = self.headers.get("Content-Length", "")
        if self.path.partition("?")[0] != PATH:
            return self._refuse(HTTPStatus.NOT_FOUND, f"the worker API is at {PATH}")
        try:
            if scheme != "Bearer" or not token:
                raise InputError("the call has no bearer token")
            self.server.admit(token)
        except CuzkError as error:
            log.warning("Refused a call from %s: %s", self.client_address[0], error)
            return self._refuse(HTTPStatus.UNAUTHORIZED, "the miner did not confirm this token")
        if not (length.isdecimal() and int(length) <= _MAX_BODY_BYTES):
            return self._refuse(HTTPStatus.BAD_REQUEST, "the call states no length, or is too long")
        self._reply(HTTPStatus.OK, self.server.answer(self.rfile.read(int(length))))

    def _refuse(self, status: HTTPStatus, reason: str) -> None:
        self._reply(status, _fault(None, _FAILED, reason))

    def _reply(self, status: HTTPStatus, value: dict[str, Any]) -> None:
        body = msgspec.json.encode(value)
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_: Any, **__: Any) -> None:
        """The miner's heartbeats are not worth a line each."""
