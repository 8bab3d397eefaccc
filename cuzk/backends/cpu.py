"""Host threads as a device. Each call has ended when it returns."""

import math
import platform
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cuzk.backends import _cpu
from cuzk.backends.device import Argument, Buffer, Download, Mark, as_words
from cuzk.errors import OutOfMemoryError
from cuzk.host import available_memory, total_memory, usable_threads

_ALIGNMENT = 4096


@dataclass(frozen=True, slots=True)
class _Moment:
    at: float

    def wait(self) -> None:
        pass

    def time(self) -> float:
        return self.at


def _grain(kernel: str) -> int:
    """The fewest items that are worth starting a thread for."""
    if kernel.endswith(("_pairs", "_pass", "_stretches")):
        return 1
    if kernel.startswith(("pairing.", "vectors.")):
        return 4
    return 32 if kernel.startswith(("g1.", "g2.", "derive.")) else 4096


class CpuDevice:
    name = "cpu"
    lanes = 1
    tile_bytes = 64 << 10
    tensor_cores = False
    products_a_second = 1e8
    bytes_a_product = math.inf

    def __init__(self, threads: int | None = None) -> None:
        self.use_threads(threads)

    def use_threads(self, threads: int | None) -> None:
        self.threads = threads or usable_threads()

    def start(self) -> None:
        pass

    def compile(self, modules: Sequence[str]) -> None:
        pass

    def describe(self) -> dict[str, str]:
        return {"backend": "cpu", "device": f"{platform.machine()} CPU"}

    def memory(self) -> tuple[int, int]:
        return available_memory(), total_memory()

    def resident_threads(self, kernel: str) -> int:
        return 4 * self.threads  # Spare shares even out uneven threads.

    def allocate(self, size: int) -> Buffer:
        try:
            whole = Buffer.of(np.empty(size + _ALIGNMENT, np.uint8))
        except MemoryError as error:
            raise OutOfMemoryError(f"the host has no room for {size:,} bytes") from error
        return whole.part(-whole.address % _ALIGNMENT, size)

    def allocate_host(self, size: int, pinned: bool) -> Buffer:
        return self.allocate(size)

    def launch(self, kernel: str, items: int, *arguments: Argument) -> None:
        _cpu.launch(kernel, items, as_words(arguments), _grain(kernel), self.threads)

    def copy(self, to: Buffer, source: Buffer) -> None:
        _cpu.copy(to.part(0, source.size).address, source.address, source.size, self.threads)

    def upload(self, to: Buffer, array: NDArray[Any]) -> None:
        self.copy(to, Buffer.of(array))

    def download(self, source: Buffer) -> Download:
        array = np.empty(source.size, np.uint8)
        self.copy(Buffer.of(array), source)
        return lambda: array

    def transfer(self, to: Buffer, source: Buffer, after: Mark) -> Mark:
        self.copy(to, source)
        return self.mark()

    def gather(self, to: Buffer, sources: Iterable[Buffer], after: Mark) -> Mark:
        for source in sources:
            self.copy(to, source)
            to = to.part(source.size)
        return self.mark()

    def follow(self, mark: Mark) -> None:
        pass

    def mark(self) -> Mark:
        return _Moment(time.monotonic())
