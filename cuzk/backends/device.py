"""What the algorithms need from a device: memory, and an ordered queue of kernels and copies."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
Download = Callable[[], Bytes]
"""Waits for a copy to the host. Any thread may call it."""


@dataclass(frozen=True, slots=True)
class Buffer:
    """A stretch of memory, which lives as long as any part of it is referred to."""

    address: int
    size: int
    owner: object

    @classmethod
    def of(cls, array: NDArray[Any]) -> "Buffer":
        if not array.flags.c_contiguous:
            raise ValueError("a buffer's array must be C-contiguous")
        return cls(array.ctypes.data, array.nbytes, array)

    def part(self, start: int, size: int | None = None) -> "Buffer":
        size = self.size - start if size is None else size
        if not 0 <= start <= start + size <= self.size:
            raise ValueError(f"{size} bytes from {start} do not lie in a buffer of {self.size}")
        return Buffer(self.address + start, size, self.owner)


Argument = Buffer | int | None


def as_words(arguments: tuple[Argument, ...]) -> list[int]:
    return [each.address if isinstance(each, Buffer) else int(each or 0) for each in arguments]


class Mark(Protocol):
    """A place in a device's queue."""

    def wait(self) -> None: ...

    def time(self) -> float:
        """Waits, and says when the device got here, by `time.monotonic()`."""


class Device(Protocol):
    """Calls queue their work in order and need not wait for it. One thread drives a device."""

    name: str
    lanes: int
    """Threads that run in step. Arrays of partial sums are interleaved by this many."""
    products_a_second: float
    """In Fp, by its specifications."""
    bytes_a_product: float
    """What its memory can move in the time of one product in Fp."""

    @property
    def tile_bytes(self) -> int:
        """The most shared memory that a block can have."""

    @property
    def tensor_cores(self) -> bool:
        """Whether it can multiply matrices of bytes, as kernels/field/tensor_cores.hpp does."""

    def start(self) -> None:
        """Takes the device for the calling thread, and compiles its kernels."""

    def compile(self, modules: Sequence[str]) -> None:
        """Fills the cache for modules that are loaded on first use. Any thread may call it."""

    def use_threads(self, threads: int | None) -> None:
        """Sets how many host threads it may use; None means all."""

    def describe(self) -> dict[str, str]: ...

    def memory(self) -> tuple[int, int]:
        """Free and total bytes."""

    def resident_threads(self, kernel: str) -> int:
        """How many threads of this kernel fill the device."""

    def allocate(self, size: int) -> Buffer: ...

    def allocate_host(self, size: int, pinned: bool) -> Buffer: ...

    def launch(self, kernel: str, items: int, *arguments: Argument) -> None:
        """Runs `module.name` from kernels/. None stands for a null pointer."""

    def upload(self, to: Buffer, array: NDArray[Any]) -> None:
        """The array may be changed as soon as this returns."""

    def download(self, source: Buffer) -> Download: ...

    def transfer(self, to: Buffer, source: Buffer, after: Mark) -> Mark:
        """Copies between the device and `allocate_host` memory, beside the queue."""

    def gather(self, to: Buffer, sources: Iterable[Buffer], after: Mark) -> Mark:
        """Transfers several stretches, end to end."""

    def follow(self, mark: Mark) -> None:
        """Holds later work back until something beside the queue has ended."""

    def mark(self) -> Mark: ...
