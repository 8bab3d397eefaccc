"""A bounded queue, and the one thread that works through it."""

import logging
import threading
from collections.abc import Callable
from queue import SimpleQueue

log = logging.getLogger("cuzk.service")


class QueueThread:
    """Both limits count the item that is being worked on. Items may be offered before `start`."""

    def __init__(self, name: str, most_items: int, most_bytes: int) -> None:
        self.items = self._bytes = 0
        self._most_items, self._most_bytes = most_items, most_bytes
        self._queue: SimpleQueue[tuple[Callable[[], None], int] | None] = SimpleQueue()
        self._lock, self._closed = threading.Lock(), False
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def offer(self, work: Callable[[], None], size: int) -> bool:
        """Queue `work`, which holds `size` bytes, unless the queue is full or closed."""
        with self._lock:
            is_full = self.items >= self._most_items or self._bytes + size > self._most_bytes
            if is_full or self._closed:
                return False
            self.items, self._bytes = self.items + 1, self._bytes + size
            self._queue.put((work, size))
            return True

    def close(self, timeout: float) -> None:
        """Take no more work, and wait up to `timeout` seconds for what is queued."""
        with self._lock:
            self._closed = True
            self._queue.put(None)
        if self._thread.is_alive():
            self._thread.join(timeout)

    def _run(self) -> None:
        while item := self._queue.get():
            try:
                item[0]()
            except Exception:
                log.exception("Unexpected failure in the thread %s", self._thread.name)
            with self._lock:
                self.items, self._bytes = self.items - 1, self._bytes - item[1]
            del item  # A request can be large, and the next one may be long in coming.
