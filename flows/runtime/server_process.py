"""Runs Prefect's server on an inherited socket, for as long as standard input stays open.

That pipe closes however the parent ends, so that even kill -9 leaves no server behind.
"""

import gc
import os
import socket
import sys
import threading
import time
from collections.abc import Awaitable, Callable, MutableMapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from tenacity import AsyncRetrying, retry_if_not_result, wait_fixed

from cuzk.flows.runtime.prefect_internals import server_app, store_no_events_of, wrap_long_names

BUSY_SECONDS = 20.0
_PAUSE_SECONDS = 0.05

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Message, Receive, Send], Awaitable[None]]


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

    descriptor, mode = sys.argv[1:]
    # An event of the artifact collection holds a whole second copy of the artifact.
    store_no_events_of("prefect.task-run.", "prefect.artifact-collection.")
    app = WaitWhileBusy(server_app(with_ui=mode == "resident"))
    if mode == "resident":
        with suppress(OSError):  # On a full disk the UI only looks worse.
            wrap_long_names(Path(os.environ["PREFECT_SERVER_UI_STATIC_DIRECTORY"]))
    config = uvicorn.Config(app, log_level="warning", timeout_keep_alive=120)
    uvicorn.Server(config).run([socket.socket(fileno=int(descriptor))])


if __name__ == "__main__":
    main()
