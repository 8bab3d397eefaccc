"""The two groups, arrays of their points, and sums that a device is still working on."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass, field
from itertools import accumulate, chain, pairwise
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
    from_file: Callable[[bytes], Point]
    to_file: Callable[[Point], bytes]


G1 = Group("g1", 96, g1_from_file, g1_to_file)
G2 = Group("g2", 192, g2_from_file, g2_to_file)


def times(scalar: int, point: Point) -> Point:
    return point * Scalar.from_le_bytes((scalar % R).to_bytes(32, "little"))


NO_POINTS = Buffer(0, 0, None)
_FEWEST_FIRST_POINTS = 2**22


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
    def count(self) -> int:
        size = self.memory.size + sum(piece.size for piece in self.on_host)
        return size // self.group.point_bytes + (self.in_file.count if self.in_file else 0)

    @property
    def resident(self) -> bool:
        return not (self.on_host or self.in_file)

    @property
    def buffer_bytes(self) -> int:
        """The working memory that `chunks` takes for each point of a chunk."""
        return 0 if self.resident else 2 * self.group.point_bytes

    def chunks(
        self, space: Workspace, most: Callable[["Bases"], int]
    ) -> Generator[tuple[int, "Bases"], None, None]:
        """Pieces on the device, each with its first index. `most` says how many points a piece may
        have, of bases that all lie in one place."""
        group, first = self.group, 0
        with self.in_file.runs(space) if self.in_file else nullcontext(iter(())) as runs:
            in_memory = Bases(group, self.memory), Bases(group, NO_POINTS, self.on_host)
            for stretch in chain(in_memory, (Bases(group, run) for run in runs)):
                if stretch.count:
                    with space.scope(), closing(stretch._cut(space, most(stretch))) as pieces:
                        for piece in pieces:
                            yield first, Bases(group, piece)
                            first += piece.size // group.point_bytes

    def _cut(self, space: Workspace, most: int) -> Generator[Buffer, None, None]:
        """While the device works on a piece from the host, the next is copied in."""
        count, size, device = self.count, self.group.point_bytes, space.device
        counts = even_parts(count, most) if self.resident else _rising_parts(count, most)
        spans = list(pairwise(size * first for first in accumulate(counts, initial=0)))
        if self.resident:
            yield from (self.memory.part(low, end - low) for low, end in spans)
            return

        buffers = [space.take(size * max(counts)) for _ in spans[:2]]
        starts = list(accumulate((piece.size for piece in self.on_host), initial=0))

        def fetch(index: int) -> Mark:
            low, end = spans[index]
            space.bytes_moved += end - low
            sources = []
            for at in range(bisect_right(starts, low) - 1, bisect_left(starts, end)):
                start, stop = max(low, starts[at]), min(end, starts[at + 1])
                sources.append(self.on_host[at].part(start - starts[at], stop - start))
            return device.gather(buffers[index % 2], sources, after=device.mark())

        arrival = fetch(0)
        try:
            for index, (low, end) in enumerate(spans):
                device.follow(arrival)
                if index + 1 < len(spans):
                    arrival = fetch(index + 1)
                yield buffers[index % 2].part(0, end - low)
        finally:
            device.follow(arrival)  # Abandoned work must not write into memory that is reused.


def even_parts(count: int, most: int) -> list[int]:
    parts = -(-count // most)
    return [(count + index) // parts for index in range(parts)]


def _rising_parts(count: int, most: int) -> list[int]:
    """Nothing hides the first part's copy, so it is short. Each hides one half as long again."""
    parts, part = [], max(_FEWEST_FIRST_POINTS, count // 32)
    while part < most and 2 * part < count:
        parts.append(part)
        count, part = count - part, part * 3 // 2
    return parts + even_parts(count, most)


@dataclass
class PendingSum:
    """Σ 2^exponent · point, over XYZZ points on their way to the host."""

    group: Group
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
            return self.group.from_file(out.tobytes())
        except KeyFileError as error:
            raise InvalidProofError(f"a device's sum is wrong: {error}") from None
