"""Runs Prefect's server on an inherited socket, for as long as standard input stays open.

That pipe closes however the parent ends, so that even kill -9 leaves no server behind.
"""

import os
import socket
import sys
import threading


def _follow_parent() -> None:
    os.read(0, 1)
    os._exit(0)


def main() -> None:
    threading.Thread(target=_follow_parent, daemon=True).start()
    import uvicorn
    from prefect.server.api.server import create_app

    config = uvicorn.Config(create_app(final=True), log_level="warning", timeout_keep_alive=120)
    uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])


if __name__ == "__main__":
    main()
