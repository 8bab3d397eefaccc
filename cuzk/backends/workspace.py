"""A device with its working memory, as the algorithms use it."""

import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cuzk.backends.device import Buffer, Device, Mark
from cuzk.errors import OutOfMemoryError
from cuzk.trace import Phase, since_epoch

ALIGNMENT = 256
QUEUED_SECONDS = 0.07
"""The work that the host stays ahead by. With less, the device idles whenever another thread holds
up the host. With more, urgent work waits longer."""
_LEAST_SLICE_SECONDS = 0.0015
"""Counting this much for each slice keeps the queued launches within the driver's limit."""
_LEAST_MARKED_SECONDS = 0.008
"""Shorter slices share a mark, since making one gives up the interpreter's lock."""
_BUS_BYTES_A_SECOND = 50e9
_UPLOAD_SLICE_BYTES = 256 << 20

IdleBus = Callable[[int], AbstractContextManager[object]]


def aligned(size: int, multiple: int = ALIGNMENT) -> int:
    return -(-size // multiple) * multiple


@dataclass(frozen=True)
class Tuning:
    """Overrides of what an MSM would choose. No choice changes a result."""

    window_bits: int | None = None
    affine_rounds: int | None = None
    adder_waves: int | None = None
    plain_reduction: int | None = None
    """1 reduces products in Fp with the multiplier, where the default is the tensor cores."""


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
            since_epoch(started + position * seconds),
            seconds,
            partition,
            self.device,
            device_seconds=seconds,
            bytes_moved=self.bytes_moved // among,
            peak_bytes=self.peak_bytes,
        )


class _Slice(NamedTuple):
    end: Mark
    seconds: float
    """An estimate."""


class _Kept(NamedTuple):
    """Uploaded arrays that nothing has been put over since."""

    owners: Sequence[weakref.ref[Any]]
    start: int
    end: int


@dataclass
class Workspace:
    """Hands out one arena as a stack. Memory can be reused at once, since the queue is in order."""

    device: Device
    arena: Buffer
    tuning: Tuning = Tuning()
    between_slices: Callable[[], None] = lambda: None
    """Where urgent work runs and cancelled work is ended."""
    meanwhile: Callable[[], bool] = lambda: False
    """Where other work may run in the free memory while points are waited for. True if some did."""
    idle_bus: IdleBus = nullcontext
    """Entered around work during which about so many more bytes could cross the bus. It may take
    some of the free memory for them."""
    spans: list[Span] = field(default_factory=list)
    bytes_moved: int = 0
    _used: int = 0
    _peak: int = 0
    _phases: list[tuple[str, Mark, int]] = field(default_factory=list)
    _slices: deque[_Slice] = field(default_factory=deque)
    _unmarked_seconds: float = 0
    _moved_in_slices: int = 0
    _kept: _Kept | None = None

    @property
    def free(self) -> int:
        return self.arena.size - self._used

    def replace_arena(self, size: int) -> None:
        """Frees the old one first."""
        self.device.mark().wait()
        self.arena, self._kept = Buffer(0, 0, None), None
        self.arena = self.device.allocate(size)

    def take(self, size: int) -> Buffer:
        """Uninitialised memory, until the innermost scope ends."""
        if aligned(size) > self.free:
            raise OutOfMemoryError(
                f"{self.device.name} has {self.free:,} bytes of working memory left, not {size:,}"
            )
        if self._kept and self._used < self._kept.end:
            self._kept = None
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
        self.upload(buffer, array)
        return buffer

    def put_once(self, owners: Sequence[object], arrays: Sequence[NDArray[Any]]) -> list[Buffer]:
        """Copies nothing if these owners' arrays still lie here from the last time. Neither side
        may write to them."""
        kept, start = self._kept, self._used
        buffers = [self.take(array.nbytes) for array in arrays]
        wanted = _Kept([weakref.ref(owner) for owner in owners], start, self._used)
        if kept != wanted:
            for buffer, array in zip(buffers, arrays, strict=True):
                self.upload(buffer, array)
        self._kept = wanted
        return buffers

    def upload(self, to: Buffer, array: NDArray[Any]) -> None:
        """Fills the start of the buffer. A large array takes several slices."""
        if array.nbytes <= _UPLOAD_SLICE_BYTES:
            self.bytes_moved += array.nbytes
            self.device.upload(to, array)
            return
        data = np.frombuffer(array.data, np.uint8)
        for start in range(0, len(data), _UPLOAD_SLICE_BYTES):
            self.upload(to.part(start), data[start : start + _UPLOAD_SLICE_BYTES])
            self.end_slice(0)

    @contextmanager
    def scope(self) -> Iterator[None]:
        used = self._used
        try:
            yield
        finally:
            self._used = used

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        self._phases.append(self._begin(name))
        try:
            yield
            self._end(*self._phases[-1])
        finally:
            self._phases.pop()

    @contextmanager
    def aside(self, tuning: Tuning) -> Iterator[list[Span]]:
        """Other work in the midst of a phase. It gets spans of its own, and leaves a gap there."""
        spans, own = self.spans, self.tuning
        for each in self._phases:
            self._end(*each)
        self.spans, self.tuning = [], tuning
        try:
            yield self.spans
        finally:
            self.spans, self.tuning = spans, own
            self._phases = [self._begin(name) for name, *_ in self._phases]

    @contextmanager
    def offering_idle_bus_to(self, taker: IdleBus) -> Iterator[None]:
        earlier, self.idle_bus = self.idle_bus, taker
        try:
            yield
        finally:
            self.idle_bus = earlier

    def _begin(self, name: str) -> tuple[str, Mark, int]:
        self._peak = self._used
        return name, self.device.mark(), self.bytes_moved

    def _end(self, name: str, start: Mark, moved: int) -> None:
        end, moved = self.device.mark(), self.bytes_moved - moved
        self.spans.append(Span(name, self.device.name, start, end, moved, self._peak))

    def end_slice(self, products: float | None = None) -> None:
        """Ends a bounded piece of work, and keeps the host only a little ahead of the device.

        Its arithmetic takes about as long as so many products in Fp, or by default a third of what
        may be queued. Its copies are counted here, from `bytes_moved`.
        """
        busy = QUEUED_SECONDS / 3 if products is None else products / self.device.products_a_second
        copying = (self.bytes_moved - self._moved_in_slices) / _BUS_BYTES_A_SECOND
        self._moved_in_slices = self.bytes_moved
        self._unmarked_seconds += max(busy, copying, _LEAST_SLICE_SECONDS)
        if self._unmarked_seconds >= _LEAST_MARKED_SECONDS:
            self._slices.append(_Slice(self.device.mark(), self._unmarked_seconds))
            self._unmarked_seconds = 0
            while sum(each.seconds for each in islice(self._slices, 1, None)) >= QUEUED_SECONDS:
                self._slices.popleft().end.wait()
        self.between_slices()
