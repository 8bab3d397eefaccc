"""Runs Prefect's server on an inherited socket, for as long as standard input stays open.

That pipe closes however the parent ends, so that even kill -9 leaves no server behind.
"""

import gc
import ipaddress
import os
import socket
import sys
import threading
import time
from collections.abc import Awaitable, Callable, Collection, MutableMapping
from typing import Any
from urllib.parse import urlsplit

from tenacity import AsyncRetrying, retry_if_not_result, wait_fixed

from cuzk.flows.runtime.prefect_internals import server_app

BUSY_SECONDS = 20.0
_PAUSE_SECONDS = 0.05
_REFUSAL = (
    b"Without a password, this server answers only as localhost or ui_host. "
    b"To reach it under another name, set PREFECT_SERVER_API_AUTH_STRING to USER:PASSWORD.\n"
)

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Message, Receive, Send], Awaitable[None]]


class LocalOnly:
    """Keeps web pages out of a server that has no password.

    A page can reach loopback by making its own name resolve there, which the Host header reveals.
    It can also open a websocket or post a form to any address, which the Origin header reveals.
    """

    def __init__(self, app: App, ui_host: str, origins: Collection[str]) -> None:
        self._app, self._names, self._origins = app, ("localhost", ui_host.lower()), origins

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if all(self._allows(name, value) for name, value in scope.get("headers", ())):
            await self._app(scope, receive, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close", "code": 1008})
        else:
            headers = [(b"content-type", b"text/plain")]
            await send({"type": "http.response.start", "status": 403, "headers": headers})
            await send({"type": "http.response.body", "body": _REFUSAL})

    def _allows(self, header: bytes, value: bytes) -> bool:
        text = value.decode("latin-1")
        if header == b"origin":
            return text in self._origins or "*" in self._origins or self._is_here(text)
        return header != b"host" or self._is_here(f"//{text}")

    def _is_here(self, url: str) -> bool:
        try:
            host = urlsplit(url).hostname or ""
            return host in self._names or ipaddress.ip_address(host).is_loopback
        except ValueError:
            return False


class WaitWhileBusy:
    """Serves a request again if the answer is 503, which means that another write was under way.

    SQLite refuses at once a transaction that reads before it writes, and Prefect's client would
    sleep for 2, 4 and then 8 seconds, with the device idle.
    """

    def __init__(self, app: App) -> None:
        self._app = app

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request = [await receive()]
        while request[-1].get("more_body"):
            request.append(await receive())
        deadline = time.monotonic() + BUSY_SECONDS
        retrying = AsyncRetrying(retry=retry_if_not_result(bool), wait=wait_fixed(_PAUSE_SECONDS))
        await retrying(self._answered, scope, request, receive, send, deadline)

    async def _answered(
        self, scope: Message, request: list[Message], receive: Receive, send: Send, deadline: float
    ) -> bool:
        busy, unread = False, list(request)

        async def replay() -> Message:
            return unread.pop(0) if unread else await receive()

        async def send_unless_busy(message: Message) -> None:
            nonlocal busy
            busy |= message.get("status") == 503 and time.monotonic() < deadline
            if not busy:
                await send(message)

        try:
            await self._app(dict(scope), replay, send_unless_busy)
        except Exception:
            if not busy:  # The app raises its error again after it has answered.
                raise
        return not busy


def _follow_parent() -> None:
    os.read(0, 1)
    os._exit(0)


def main() -> None:
    threading.Thread(target=_follow_parent, daemon=True).start()
    gc.set_threshold(50_000)  # Prefect's start makes millions of objects, and few are garbage.
    import uvicorn
    from prefect.settings import get_current_settings

    descriptor, ui_host, mode = sys.argv[1:]
    app: App = WaitWhileBusy(server_app(with_ui=mode == "resident"))
    api = get_current_settings().server.api
    if not api.auth_string:
        app = LocalOnly(app, ui_host, api.cors_allowed_origins.split(","))
    config = uvicorn.Config(app, log_level="warning", timeout_keep_alive=120)
    uvicorn.Server(config).run([socket.socket(fileno=int(descriptor))])


if __name__ == "__main__":
    main()
