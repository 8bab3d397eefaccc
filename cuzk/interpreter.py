"""Sharing the interpreter's lock, so that a WinningPoSt is not held up by a sector's bookkeeping.

A WinningPoSt takes the lock back about 150 times, and a device's thread after most calls to its
driver. Each time, every other thread that wants the lock may keep it for a switch interval first.
"""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_SWITCH_SECONDS, _URGENT_SWITCH_SECONDS = 0.0005, 0.0001
_GIVE_WAY_SECONDS = 0.1
_LONGEST_TURN_SECONDS = 1.0

_changed, _turn = threading.Condition(), threading.Lock()
_urgent: set[object] = set()


def switch_often() -> None:
    sys.setswitchinterval(min(sys.getswitchinterval(), _SWITCH_SECONDS))


@contextmanager
def right_of_way() -> Iterator[None]:
    """Make the threads that take a `Turn` wait a little, and the others give up the lock sooner."""
    with _changed:
        _urgent.add(this := object())
        sys.setswitchinterval(_URGENT_SWITCH_SECONDS)
    try:
        yield
    finally:
        with _changed:
            _urgent.remove(this)
            if not _urgent:
                sys.setswitchinterval(_SWITCH_SECONDS)
                _changed.notify_all()


class Turn:
    """Lets one thread at a time run a stretch of pure Python, which they could not run side by side
    anyway. It only saves time, so a turn that lasts too long is not waited for."""

    def __init__(self) -> None:
        self._is_held = False

    def take(self) -> None:
        self._is_held = self._is_held or _turn.acquire(timeout=_LONGEST_TURN_SECONDS)
        with _changed:
            _changed.wait_for(lambda: not _urgent, _GIVE_WAY_SECONDS)

    def end(self) -> None:
        if self._is_held:
            self._is_held = False
            _turn.release()
