"""Watching a row's memory and its card from outside, and taking the card's memory away."""

import shutil
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from statistics import mean
from typing import Self

import psutil

GIB = 2**30
_QUERY = ["nvidia-smi", "--id=0", "--format=csv,noheader,nounits"]


class Meter:
    """Samples this process's descendants, and the first card, ten times a second."""

    def __init__(self) -> None:
        self._host_bytes = 0
        self._card: list[tuple[float, int, int]] = []
        self._stop = threading.Event()
        self._threads = [threading.Thread(target=self._watch_host)]
        if shutil.which("nvidia-smi"):
            self._threads.append(threading.Thread(target=self._watch_card))

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        for thread in self._threads:
            thread.join()

    def peaks(self) -> dict[str, float]:
        """Resident memory summed over the processes, pinned pages included; and the card's rise."""
        used = [mebibytes for _, mebibytes, _ in self._card] or [0]
        return {"host_gib": self._host_bytes / GIB, "vram_gib": (max(used) - min(used)) / 1024}

    def idle_share(self, start: float, end: float) -> float | None:
        """By the driver's count of the time with no kernel running."""
        busy = [percent for at, _, percent in self._card if start <= at <= end]
        return 1 - mean(busy) / 100 if busy else None

    def _watch_host(self) -> None:
        while not self._stop.wait(0.1):
            total = 0
            for child in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    total += child.memory_info().rss
            self._host_bytes = max(self._host_bytes, total)

    def _watch_card(self) -> None:
        command = [*_QUERY, "--query-gpu=memory.used,utilization.gpu", "--loop-ms=100"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as watcher:
            for line in watcher.stdout or ():
                used, busy = map(int, line.split(","))
                self._card.append((time.time(), used, busy))
                if self._stop.is_set():
                    watcher.terminate()
                    break


@contextmanager
def card_of(gibibytes: int | None) -> Iterator[None]:
    """Occupies all but that much of the card. The prover's CUDA context must fit in it too."""
    if gibibytes is None:
        yield
        return
    from cupy_backends.cuda.api import runtime

    ballast = runtime.malloc(runtime.memGetInfo()[0] - gibibytes * GIB)
    try:
        yield
    finally:
        runtime.free(ballast)
