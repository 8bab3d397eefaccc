"""The two groups, arrays of their points, and sums that a device is still working on."""

from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from py_arkworks_bls12381 import Scalar

from cuzk.backends.cpu import CpuDevice
from cuzk.backends.device import Buffer, Download, Mark
from cuzk.backends.workspace import Workspace
from cuzk.errors import InvalidProofError, KeyFileError
from cuzk.field import R
from cuzk.groth16.points import g1_from_file, g1_to_file, g2_from_file, g2_to_file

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


@dataclass(frozen=True)
class Bases:
    """Affine points in Montgomery form, on the device or else in `allocate_host` memory."""

    group: Group
    memory: Buffer
    resident: bool = True

    @property
    def count(self) -> int:
        return self.memory.size // self.group.point_bytes

    @property
    def buffer_bytes(self) -> int:
        """The working memory that `chunks` takes for each point of a chunk."""
        return 0 if self.resident else 2 * self.group.point_bytes

    def chunks(self, space: Workspace, most: int) -> Generator[tuple[int, "Bases"], None, None]:
        """Even pieces on the device, each with its first index.

        While the device works on one piece from the host, the next is copied in.
        """
        pieces, size, device = -(-self.count // most), self.group.point_bytes, space.device
        bounds = [self.count * index // pieces for index in range(pieces)] + [self.count]
        parts = [self.memory.part(size * low, size * (end - low)) for low, end in pairwise(bounds)]
        if self.resident or not parts:
            for first, part in zip(bounds, parts, strict=False):
                yield first, Bases(self.group, part)
            return

        buffers = [space.take(size * most) for _ in parts[:2]]

        def fetch(index: int) -> Mark:
            space.bytes_moved += parts[index].size
            return device.transfer(buffers[index % 2], parts[index], after=device.mark())

        arrival = fetch(0)
        try:
            for index, part in enumerate(parts):
                device.follow(arrival)
                if index + 1 < pieces:
                    arrival = fetch(index + 1)
                yield bounds[index], Bases(self.group, buffers[index % 2].part(0, part.size))
        finally:
            device.follow(arrival)  # Abandoned work must not write into memory that is reused.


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
