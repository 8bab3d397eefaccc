"""The two groups, arrays of their points, and sums that a device is still working on."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray
from py_arkworks_bls12381 import Scalar

from cuzk.backends.cpu import CpuDevice
from cuzk.backends.device import Buffer, Download, Mark
from cuzk.backends.workspace import Workspace
from cuzk.curve import g1_from_file, g1_to_file, g2_from_file, g2_to_file
from cuzk.errors import InvalidProofError, KeyFileError
from cuzk.field import R

Point = Any
"""The pairing library's G1Point or G2Point."""


@dataclass(frozen=True)
class Group:
    name: str
    point_bytes: int
    """Of an affine point, in a key file or on a device. A sum in XYZZ form takes twice that."""
    products: int
    """In Fp, for one in the group's own field."""
    from_file: Callable[[bytes], Point]
    to_file: Callable[[Point], bytes]


G1 = Group("g1", 96, 1, g1_from_file, g1_to_file)
G2 = Group("g2", 192, 3, g2_from_file, g2_to_file)


def times(scalar: int, point: Point) -> Point:
    return point * Scalar.from_le_bytes((scalar % R).to_bytes(32, "little"))


NO_POINTS = Buffer(0, 0, None)
_FEWEST_FIRST_POINTS = 2**22
STREAMED_SHARE = 2 / 3
"""Streamed chunks are shorter by this where some points are on the device, whose passes need memory
beside the chunks' buffers."""


class FiledPoints(Protocol):
    """Points that are read from a file each time that they are used."""

    @property
    def count(self) -> int: ...

    def runs(self, space: Workspace) -> AbstractContextManager[Iterator[Buffer]]:
        """Entering starts the reading. Each run lies on the device until the next is asked for."""


@dataclass(frozen=True)
class Bases:
    """Affine points in Montgomery form: those on the device, then those on the host, then those
    in a file."""

    group: Group
    memory: Buffer
    on_host: Sequence[Buffer] = ()
    """Pieces of `allocate_host` memory."""
    in_file: FiledPoints | None = None

    @property
    def device_count(self) -> int:
        return self.memory.size // self.group.point_bytes

    @property
    def host_count(self) -> int:
        return self._host_starts[-1] // self.group.point_bytes

    @property
    def count(self) -> int:
        return self.device_count + self.host_count + (self.in_file.count if self.in_file else 0)

    @property
    def resident(self) -> bool:
        return not (self.on_host or self.in_file)

    @property
    def buffer_bytes(self) -> int:
        """The working memory that `chunks` takes for each point of a chunk."""
        return 0 if self.resident else 2 * self.group.point_bytes

    def host_points(self, first: int, count: int) -> "Bases":
        """A stretch of those in host memory."""
        starts, size, pieces = self._host_starts, self.group.point_bytes, []
        low, end = size * first, size * (first + count)
        for at in range(bisect_right(starts, low) - 1, bisect_left(starts, end)):
            start, stop = max(low, starts[at]), min(end, starts[at + 1])
            pieces.append(self.on_host[at].part(start - starts[at], stop - start))
        return Bases(self.group, NO_POINTS, pieces)

    def chunks(
        self, space: Workspace, most: Callable[["Bases"], int]
    ) -> Generator[tuple[int, "Bases"], None, None]:
        """Pieces on the device, each with its first index. `most` says how many points a piece may
        have, of bases that all lie in one place."""
        group, first = self.group, 0

        def cut(memory: Buffer) -> Iterator[Buffer]:
            stretch = Bases(group, memory)
            if stretch.count:
                counts = even_parts(stretch.count, most(stretch))
                for low, end in pairwise(accumulate(counts, initial=0)):
                    yield memory.part(group.point_bytes * low, group.point_bytes * (end - low))

        def pieces() -> Generator[Buffer, None, None]:
            with self.in_file.runs(space) if self.in_file else nullcontext(iter(())) as runs:
                with self._copying(space, most) as copies:
                    yield from cut(self.memory)
                    yield from copies
                for run in runs:
                    yield from cut(run)

        with closing(pieces()) as each:
            for piece in each:
                yield first, Bases(group, piece)
                first += piece.size // group.point_bytes

    @cached_property
    def _host_starts(self) -> list[int]:
        return list(accumulate((piece.size for piece in self.on_host), initial=0))

    @contextmanager
    def _copying(
        self, space: Workspace, most: Callable[["Bases"], int]
    ) -> Iterator[Iterator[Buffer]]:
        """Gives the points in host memory, in pieces. The first is copied from the start, behind
        the work on those that are on the device, and each later one behind the one before it."""
        if not self.host_count:
            yield iter(())
            return
        size, device = self.group.point_bytes, space.device
        longest = most(self.host_points(0, self.host_count))
        counts = _rising_parts(self.host_count, longest, hidden=self.device_count)
        firsts = list(accumulate(counts, initial=0))

        def fetch(index: int) -> Mark:
            space.bytes_moved += size * counts[index]
            sources = self.host_points(firsts[index], counts[index]).on_host
            return device.gather(buffers[index % 2], sources, after=device.mark())

        def copies() -> Iterator[Buffer]:
            for index, count in enumerate(counts):
                device.follow(arrivals[index])
                if index + 1 < len(counts):
                    arrivals.append(fetch(index + 1))
                yield buffers[index % 2].part(0, size * count)

        with space.scope():
            buffers = [space.take(size * max(counts)) for _ in counts[:2]]
            arrivals = [fetch(0)]
            try:
                yield copies()
            finally:
                # Abandoned work must not write into memory that is reused.
                device.follow(arrivals[-1])


def even_parts(count: int, most: int) -> list[int]:
    parts = -(-count // most)
    return [(count + index) // parts for index in range(parts)]


def _rising_parts(count: int, most: int, hidden: int) -> list[int]:
    """The first part is short, unless the copying of so many points is `hidden` by earlier work.
    Each part hides one half as long again."""
    if hidden:
        most = max(1, int(most * STREAMED_SHARE))
    parts, part = [], max(_FEWEST_FIRST_POINTS, count // 32, hidden)
    while part < most and 2 * part < count:
        parts.append(part)
        count, part = count - part, part * 3 // 2
    return parts + even_parts(count, most)


@dataclass
class PendingSum:
    """factor · Σ 2^exponent · point, over XYZZ points on their way to the host."""

    group: Group
    factor: int = 1
    _terms: list[tuple[Download, NDArray[Any], NDArray[Any]]] = field(default_factory=list)

    def include(self, points: Download, indices: ArrayLike, exponents: ArrayLike) -> None:
        self._terms.append((points, np.asarray(indices), np.asarray(exponents)))

    def result(self) -> Point:
        """Waits for the device. Any thread may call it."""
        size = self.group.point_bytes
        sums = np.concatenate(
            [np.zeros((1, 2 * size), np.uint8)]
            + [points().reshape(-1, 2 * size)[indices] for points, indices, _ in self._terms]
        )
        exponents = np.concatenate([[0], *(exponents for *_, exponents in self._terms)])
        order = np.argsort(-exponents)
        out = np.empty(size, np.uint8)
        arrays = sums, order.astype(np.uint32), exponents[order].astype(np.uint32)
        CpuDevice(1).launch(
            f"{self.group.name}.weigh_sums", 1, *map(Buffer.of, arrays), len(order), Buffer.of(out)
        )
        try:
            total = self.group.from_file(out.tobytes())
        except KeyFileError as error:
            raise InvalidProofError(f"a device's sum is wrong: {error}") from None
        return total if self.factor == 1 else times(self.factor, total)
