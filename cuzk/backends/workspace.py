"""A device with its working memory, as the algorithms use it."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from cuzk.backends.device import Buffer, Device, Mark
from cuzk.errors import OutOfMemoryError
from cuzk.trace import Phase

ALIGNMENT = 256
_SLICES_AHEAD = 4


def aligned(size: int, multiple: int = ALIGNMENT) -> int:
    return -(-size // multiple) * multiple


@dataclass(frozen=True)
class Tuning:
    """Overrides of what an MSM would choose. No choice changes a result."""

    window_bits: int | None = None
    affine_rounds: int | None = None
    adder_waves: int | None = None


@dataclass(frozen=True)
class Span:
    """A phase that the device may not have reached yet."""

    name: str
    device: str
    start: Mark
    end: Mark
    bytes_moved: int
    peak_bytes: int

    def share(self, position: int, among: int, partition: int | None) -> Phase:
        """Waits for the phase, and gives one of `among` consecutive equal parts of it."""
        started = self.start.time()
        seconds = max(self.end.time() - started, 0) / among
        return Phase(
            self.name,
            started + position * seconds,
            seconds,
            partition,
            self.device,
            device_seconds=seconds,
            bytes_moved=self.bytes_moved // among,
            peak_bytes=self.peak_bytes,
        )


@dataclass
class Workspace:
    """Hands out one arena as a stack. Memory can be reused at once, since the queue is in order."""

    device: Device
    arena: Buffer
    tuning: Tuning = Tuning()
    between_slices: Callable[[], None] = lambda: None
    """Where urgent work runs and cancelled work is ended."""
    spans: list[Span] = field(default_factory=list)
    bytes_moved: int = 0
    _used: int = 0
    _peak: int = 0
    _slices: deque[Mark] = field(default_factory=deque)

    @property
    def free(self) -> int:
        return self.arena.size - self._used

    def take(self, size: int) -> Buffer:
        """Uninitialised memory, until the innermost scope ends."""
        if aligned(size) > self.free:
            raise OutOfMemoryError(
                f"{self.device.name} has {self.free:,} bytes of working memory left, not {size:,}"
            )
        buffer = self.arena.part(self._used, size)
        self._used += aligned(size)
        self._peak = max(self._peak, self._used)
        return buffer

    def filled(self, size: int, word: int = 0) -> Buffer:
        buffer = self.take(aligned(size, 16))
        self.clear(buffer, word)
        return buffer.part(0, size)

    def clear(self, buffer: Buffer, word: int = 0) -> None:
        """Sets every 32-bit word. The size is a multiple of 16."""
        self.device.launch("sorting.fill", buffer.size // 16, buffer, word)

    def put(self, array: NDArray[Any]) -> Buffer:
        buffer = self.take(array.nbytes)
        self.device.upload(buffer, array)
        self.bytes_moved += array.nbytes
        return buffer

    @contextmanager
    def scope(self) -> Iterator[None]:
        used = self._used
        try:
            yield
        finally:
            self._used = used

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        start, moved, self._peak = self.device.mark(), self.bytes_moved, self._used
        yield
        end, moved = self.device.mark(), self.bytes_moved - moved
        self.spans.append(Span(name, self.device.name, start, end, moved, self._peak))

    def end_slice(self) -> None:
        """Ends a bounded piece of work, and keeps the host only a few pieces ahead."""
        self._slices.append(self.device.mark())
        if len(self._slices) > _SLICES_AHEAD:
            self._slices.popleft().wait()
        self.between_slices()
