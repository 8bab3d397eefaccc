"""JSON-RPC over HTTP, as Lotus's client speaks it: arguments by position, bytes in base64."""

import inspect
import logging
from collections.abc import Callable
from http import HTTPStatus
from typing import Any

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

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


class JsonRpc:
    """Serves those methods of `api` whose names are capitalised. Their annotations parse a call.

    `admit` is given each caller's token, and raises if the caller is not to be served.
    """

    def __init__(self, api: object, admit: Callable[[str], None]) -> None:
        names = (name for name in dir(api) if name[0].isupper())
        self._methods = {f"Filecoin.{name}": getattr(api, name) for name in names}
        self._admit = admit

    def route(self, path: str) -> Route:
        return Route(path, self._serve, methods=["POST"])

    async def _serve(self, request: Request) -> Response:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        try:
            if scheme != "Bearer" or not token:
                raise InputError("the call has no bearer token")
            await run_in_threadpool(self._admit, token)
        except CuzkError as error:
            log.warning("Refused a call from %s: %s", request.client and request.client.host, error)
            return _refusal(HTTPStatus.UNAUTHORIZED, "the miner did not confirm this token")
        length = request.headers.get("Content-Length", "")
        if not (length.isdecimal() and int(length) <= _MAX_BODY_BYTES):
            return _refusal(HTTPStatus.BAD_REQUEST, "the call states no length, or is too long")
        try:
            return _reply(await run_in_threadpool(self._answer, await request.body()))
        except ClientDisconnect:
            return _refusal(HTTPStatus.BAD_REQUEST, "the call was cut short")

    def _answer(self, body: bytes) -> dict[str, Any]:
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


def _fault(call_id: int | str | None, code: int, message: str) -> dict[str, Any]:
    return {"jsonrpc": "2.0", "id": call_id, "error": {"code": code, "message": message}}


def _reply(value: dict[str, Any], status: HTTPStatus = HTTPStatus.OK) -> Response:
    return Response(msgspec.json.encode(value), status, media_type="application/json")


def _refusal(status: HTTPStatus, reason: str) -> Response:
    return _reply(_fault(None, _FAILED, reason), status)
