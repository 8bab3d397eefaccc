"""Sharing the interpreter's lock, so that a WinningPoSt is not held up by a sector's bookkeeping.

A WinningPoSt takes the lock back about 150 times, and a device's thread after most calls to its
driver. Each time, every other thread that wants the lock may keep it for a switch interval first,
or for as long as one copy takes. So a WinningPoSt has the right of way: other work pauses where it
holds nothing that the WinningPoSt could need.
"""

import sys
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

_SWITCH_SECONDS, _URGENT_SWITCH_SECONDS = 0.0005, 0.0001
_LONGEST_RIGHT_SECONDS = 0.5
"""A WinningPoSt that takes longer is on a CPU or is loading its key, and gains little from it."""
_LONGEST_TURN_SECONDS = 1.0

_changed = threading.Condition()
_rights: dict[object, float] = {}
"""When each one lapses."""
_loops: "weakref.WeakSet[AbstractEventLoop]" = weakref.WeakSet()


def switch_often() -> None:
    sys.setswitchinterval(min(sys.getswitchinterval(), _SWITCH_SECONDS))


@contextmanager
def right_of_way() -> Iterator[None]:
    """Pause the threads that give way, and make the others give up the lock sooner."""
    with _changed:
        _rights[this := object()] = time.monotonic() + _LONGEST_RIGHT_SECONDS
        sys.setswitchinterval(_URGENT_SWITCH_SECONDS)
        for loop in _loops:
            if loop.is_running():
                loop.call_soon_threadsafe(give_way)
    try:
        yield
    finally:
        with _changed:
            del _rights[this]
            if not _rights:
                sys.setswitchinterval(_SWITCH_SECONDS)
            _changed.notify_all()


def seconds_to_give_way() -> float:
    """Return for how long, at most, something still has the right of way."""
    with _changed:
        return max(0, max(_rights.values(), default=0) - time.monotonic())


def give_way() -> None:
    with _changed:
        _changed.wait_for(lambda: not seconds_to_give_way(), seconds_to_give_way())


def make_loop_give_way(loop: "AbstractEventLoop") -> None:
    """From now on, this event loop pauses whenever something takes the right of way."""
    with _changed:
        _loops.add(loop)


class Turn:
    """Lets one thread at a time run a stretch of pure Python, which they could not run side by side
    anyway. It only saves time, so a turn that lasts too long is not waited for."""

    _lock = threading.Lock()
    _last_taken_at = 0.0

    def __init__(self) -> None:
        self._is_held = False

    def take(self) -> None:
        while not self._is_held:
            patience = max(0, Turn._last_taken_at + _LONGEST_TURN_SECONDS - time.monotonic())
            if self._lock.acquire(timeout=patience):
                self._is_held, Turn._last_taken_at = True, time.monotonic()
            elif not patience:
                break
        give_way()

    def end(self) -> None:
        if self._is_held:
            self._is_held = False
            self._lock.release()
