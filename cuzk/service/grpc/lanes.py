"""Sealing, WindowPoSt and WinningPoSt each have a queue and threads, so none starves another."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

from cuzk.errors import CuzkError
from cuzk.filecoin.registry import Kind
from cuzk.settings import Settings

T = TypeVar("T")

LANE_OF = {
    Kind.POREP: "sealing",
    Kind.SNAP: "sealing",
    Kind.WPOST: "window_post",
    Kind.WINNING: "winning_post",
}
MOST_WAITING_BYTES = 1 << 30
"""The requests that wait for room in a lane may be this large in all: about 110 Snaps."""
_GIVE_UP_SECONDS = 1.0
_PARSERS = 2
"""A lane parses only this many inputs at once, since each takes several times its size."""


def is_post(kind: str) -> bool:
    return kind in (Kind.WPOST, Kind.WINNING)


class QueueFullError(CuzkError):
    """The lane has no room for the request now."""


class Lane:
    """The queue and threads of one class of work. Only the event loop may use it."""

    def __init__(self, name: str, settings: Settings) -> None:
        self.name = name
        self.is_direct = name != "sealing"
        self.jobs = 0
        self.bytes = 0
        self._max_jobs, self._max_bytes = settings.max_queued_jobs, settings.max_queued_bytes
        self._threads = ThreadPoolExecutor(self._max_jobs, name)
        self._waiting_bytes, self._left = 0, asyncio.Event()
        self._parsers = asyncio.Semaphore(_PARSERS)

    async def wait_for_room(self, size: int, give_up: Callable[[], bool]) -> None:
        """Return when `enter` would succeed, or at once if the request may not wait."""
        if size > self._max_bytes or self._waiting_bytes + size > MOST_WAITING_BYTES:
            return
        self._waiting_bytes += size
        try:
            while not give_up() and (
                self.jobs >= self._max_jobs or self.bytes + size > self._max_bytes
            ):
                self._left.clear()
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._left.wait(), _GIVE_UP_SECONDS)
        finally:
            self._waiting_bytes -= size

    def enter(self, size: int) -> None:
        if self.jobs >= self._max_jobs:
            raise QueueFullError(
                f"the {self.name} queue is full: it holds {self.jobs} jobs (max_queued_jobs)"
            )
        if self.bytes + size > self._max_bytes:
            raise QueueFullError(
                f"the {self.name} queue has no room for {size:,} bytes: it holds {self.bytes:,} "
                f"of {self._max_bytes:,} (max_queued_bytes)"
            )
        self.jobs += 1
        self.bytes += size

    def leave(self, size: int) -> None:
        self.jobs -= 1
        self.bytes -= size
        self._left.set()

    async def parse(self, step: Callable[[], T]) -> T:
        async with self._parsers:
            return await self.run(step)

    async def run(self, step: Callable[[], T]) -> T:
        return await asyncio.wrap_future(self._threads.submit(step))

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
