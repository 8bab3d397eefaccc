"""The structured reference string: powers of two secrets a and b, in both groups.

Its file has four lists, each a big-endian 32-bit count and then compressed points: a^i·g, b^i·g,
a^i·h and b^i·h. The official one is large, so only the first points of each list are read.
"""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from io import BufferedReader
from pathlib import Path
from typing import NamedTuple

import numpy as np
from py_arkworks_bls12381 import G1Point, G2Point

from cuzk.backends.device import Bytes
from cuzk.backends.pairings.vectors import Vector, at_infinity, compressed_multiples, decompress
from cuzk.backends.points import G1, G2, Group
from cuzk.backends.workspace import Workspace
from cuzk.errors import InputError, KeyFileError, ResourceError
from cuzk.field import R
from cuzk.files import write_atomically
from cuzk.snarkpack.aggregate import read_point
from cuzk.snarkpack.transcript import powers

SRS_NAME = "v28-fil-inner-product-v1.srs"
LISTS = {"g_a": G1, "g_b": G1, "h_a": G2, "h_b": G2}

_COUNT_BYTES = 4


class Head(NamedTuple):
    """All that a verifier needs."""

    g: G1Point
    h: G2Point
    a_g: G1Point
    b_g: G1Point
    a_h: G2Point
    b_h: G2Point


@dataclass(frozen=True)
class Srs:
    path: Path
    offsets: dict[str, int]
    counts: dict[str, int]
    head: Head

    @property
    def most_proofs(self) -> int:
        """An aggregate of n takes 2·n points."""
        return 1 << min(self.counts.values()).bit_length() - 2

    def require_room(self, n: int) -> None:
        if n > self.most_proofs:
            raise KeyFileError(
                f"{self.path} serves aggregates of up to {self.most_proofs:,} proofs, and this "
                f"one has {n:,}. `cuzk params generate srs` makes a longer test SRS."
            )

    def load(self, space: Workspace, name: str, count: int) -> Vector:
        """A list's first points, in the caller's scope."""
        with _reading(self.path) as file:
            compressed = _read(file, self.offsets[name], LISTS[name], count)
        vector = decompress(space, LISTS[name], compressed)
        for index in np.flatnonzero(at_infinity(space, vector)):
            raise KeyFileError(f"{self.path} is damaged: {name}[{index}] is not on the curve")
        return vector


def open_srs(path: Path) -> Srs:
    """Goes by the file's own counts, and checks its first points."""
    offsets, counts, firsts = {}, {}, list[bytes]()
    with _reading(path) as file:
        at, size = 0, os.fstat(file.fileno()).st_size
        for name, group in LISTS.items():
            file.seek(at)
            counts[name], offsets[name] = int.from_bytes(file.read(_COUNT_BYTES)), at + _COUNT_BYTES
            at = offsets[name] + counts[name] * group.point_bytes // 2
            if at > size or counts[name] < 4:
                raise KeyFileError(
                    f"{path} is cut short, or is no SRS: its list {name} claims "
                    f"{counts[name]:,} points, in a file of {size:,} bytes"
                )
            firsts += map(bytes, _read(file, offsets[name], group, 2))
    try:
        return Srs(path, offsets, counts, _head(*firsts))
    except InputError as error:
        raise KeyFileError(f"{path} is damaged: one of its first points {error}") from None


def write_srs(
    space: Workspace, path: Path, points: int, trapdoor: tuple[int, int] | None = None
) -> None:
    """A test SRS with this many points in a list. Its secrets are forgotten unless given."""
    a, b = trapdoor or (2 + secrets.randbelow(R - 2) for _ in "ab")
    lists = (
        compressed_multiples(space, group, generator, powers(secret, points))
        for group, generator in ((G1, G1Point()), (G2, G2Point()))
        for secret in (a, b)
    )
    data = b"".join(points.to_bytes(_COUNT_BYTES) + each.tobytes() for each in lists)
    try:
        write_atomically(path, data)
    except OSError as error:
        raise ResourceError(f"cannot write {path}: {error.strerror}") from None


@lru_cache(maxsize=4)
def _head(*firsts: bytes) -> Head:
    g, a_g, other_g, b_g = (read_point(G1Point, data) for data in firsts[:4])
    h, a_h, other_h, b_h = (read_point(G2Point, data) for data in firsts[4:])
    head = Head(g, h, a_g, b_g, a_h, b_h)
    if any(point == point.identity() for point in head):
        raise InputError("is at infinity")
    if (g, h) != (other_g, other_h):
        raise InputError("is not the generator that the other list starts with")
    return head


@contextmanager
def _reading(path: Path) -> Iterator[BufferedReader]:
    try:
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise KeyFileError(f"cannot read the SRS {path}: {error.strerror}") from None


def _read(file: BufferedReader, offset: int, group: Group, count: int) -> Bytes:
    file.seek(offset)
    size = count * group.point_bytes // 2
    if len(data := file.read(size)) != size:
        raise KeyFileError(f"{file.name} was cut short while it was being read")
    return np.frombuffer(data, np.uint8).reshape(count, -1)
