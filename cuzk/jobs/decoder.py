"""Parses and checks large sectors in a child process.

A 32 GiB C1 takes a tenth of a second of Python, in which a WinningPoSt would have to share the GIL.
"""

import logging
import os
import pickle
import subprocess
import sys
from contextlib import suppress

from cuzk.errors import InputError
from cuzk.filecoin.by_kind import load_statement
from cuzk.filecoin.request import Request
from cuzk.filecoin.statement import Statement

LEAST_BYTES = 1 << 20
"""A smaller request is over before it could delay anything."""

log = logging.getLogger("cuzk.worker")


class Decoder:
    """Until it is started, it loads in this process. Its callers must take turns."""

    def __init__(self) -> None:
        self._child: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        self.close()
        self._child = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,  # Ctrl-C must leave it running while jobs drain.
        )

    def close(self) -> None:
        child, self._child = self._child, None
        if child:
            with suppress(OSError), child:
                child.kill()

    def load(self, request: Request, threads: int | None) -> Statement:
        child = self._child
        if child is None or sum(map(len, request.payloads)) < LEAST_BYTES:
            return load_statement(request, threads)
        assert child.stdin and child.stdout
        try:
            # Pickle passes large values between their memory and the pipe, without the GIL.
            pickle.dump((request, threads), child.stdin, protocol=5)
            child.stdin.flush()
            answer: Statement | InputError = pickle.load(child.stdout)
        except (OSError, EOFError, ValueError, pickle.UnpicklingError):
            if self._child is child:
                log.warning("The process that decodes sectors has ended, and is started again")
                self.start()
            return load_statement(request, threads)
        if isinstance(answer, InputError):
            raise answer
        return answer


def _answer() -> None:
    try:
        answer: Statement | InputError = load_statement(*pickle.load(sys.stdin.buffer))
    except InputError as error:
        answer = error
    pickle.dump(answer, sys.stdout.buffer, protocol=5)
    sys.stdout.buffer.flush()


if __name__ == "__main__":
    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):  # The service has ended.
        while True:
            _answer()
