"""Vectors of points on a device, worked on point by point. Results live in the caller's scope."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cuzk.backends.device import Argument, Buffer, Bytes, as_words
from cuzk.backends.msm.sums import add_products
from cuzk.backends.multiples import Multiples
from cuzk.backends.points import Bases, Group, PendingSum, Point
from cuzk.backends.workspace import Workspace
from cuzk.curve import FP_BYTES
from cuzk.errors import InvalidProofError, KeyFileError
from cuzk.field import P, R, to_scalars

_COMPRESSED, _LARGER = 0x80, 0x20
_OVER_RADIX = pow(256, -FP_BYTES, P)


@dataclass(frozen=True, eq=False)
class Vector:
    """Affine points in Montgomery form."""

    group: Group
    memory: Buffer

    def __len__(self) -> int:
        return self.memory.size // self.group.point_bytes

    def __getitem__(self, part: slice) -> "Vector":
        size, chosen = self.group.point_bytes, range(len(self))[part]
        return Vector(self.group, self.memory.part(size * chosen.start, size * len(chosen)))

    def halves(self) -> tuple["Vector", "Vector"]:
        return self[: len(self) // 2], self[len(self) // 2 :]


def decompress(space: Workspace, group: Group, compressed: Bytes) -> Vector:
    """The points in an array's rows. A row that holds no point of the curve gives infinity."""
    out = space.take(len(compressed) * group.point_bytes)
    with space.scope():
        given = space.put(np.ascontiguousarray(compressed[:, ::-1]))
        space.device.launch(f"vectors.decompress_{group.name}", len(compressed), given, out)
    space.end_slice()
    return Vector(group, out)


def compressed_multiples(
    space: Workspace, group: Group, base: Point, scalars: Sequence[int]
) -> Bytes:
    """A row for each scalar·base, none of which may be infinity. Waits for the device."""
    with space.scope():
        table = Multiples(space, group, base, len(scalars))
        pieces = table.encoded(space.put(to_scalars(scalars)), len(scalars))
        encoded = np.concatenate([space.device.download(piece)() for piece in pieces])
    x, y = np.split(encoded.reshape(len(scalars), -1), 2, axis=1)
    leading = (int.from_bytes(each[:FP_BYTES]) or int.from_bytes(each) for each in map(bytes, y))
    x[:, 0] |= np.array([_COMPRESSED | _LARGER * (2 * each > P) for each in leading], np.uint8)
    return np.ascontiguousarray(x)


def at_infinity(space: Workspace, vector: Vector) -> NDArray[np.bool_]:
    """Waits for the device."""
    return np.asarray(~_rows(space, vector)[:, : vector.group.point_bytes // 2].any(axis=1))


def outside_subgroup(space: Workspace, vector: Vector) -> NDArray[np.bool_]:
    """Where (r + 1)·P is not P. Waits for the device."""
    with space.scope():
        again = Vector(vector.group, space.take(vector.memory.size))
        scalar = space.put(np.frombuffer((R + 1).to_bytes(32, "little"), np.uint8))
        _combine(space, [(None, vector.memory, scalar, 0)], again)
        return np.asarray((_rows(space, again) != _rows(space, vector)).any(axis=1))


def scale(space: Workspace, vectors: Sequence[Vector], scalars: Sequence[int]) -> list[Vector]:
    """scalars[i]·vector[i], for each of these vectors of one group."""
    out = Vector(vectors[0].group, space.take(sum(vector.memory.size for vector in vectors)))
    with space.scope():
        factors = _put(space, scalars, *vectors)
        return _combine(space, [(None, vector.memory, factors, 1) for vector in vectors], out)


def fold(space: Workspace, vectors: Sequence[Vector], scalar: int) -> list[Vector]:
    """Each vector's first half, plus scalar times its second. They share a group and a length."""
    [(group, half)] = {(vector.group, len(vector) // 2) for vector in vectors}
    out = Vector(group, space.take(len(vectors) * half * group.point_bytes))
    with space.scope():
        factor, halves = space.put(to_scalars([scalar])), map(Vector.halves, vectors)
        return _combine(space, [(low.memory, high.memory, factor, 0) for low, high in halves], out)


def weighted_sum(space: Workspace, vector: Vector, scalars: Sequence[int]) -> PendingSum:
    """Σ scalars[i]·vector[i]"""
    total = PendingSum(vector.group)
    with space.scope():
        bases = Bases(vector.group, vector.memory)
        add_products(space, bases, [_put(space, scalars, vector)], [total])
    return total


def first_point(space: Workspace, vector: Vector) -> Point:
    """Waits for the device."""
    coordinates = _rows(space, vector[:1]).reshape(2, -1, FP_BYTES)
    plain = (
        int.from_bytes(part.tobytes(), "little") * _OVER_RADIX % P
        for coordinate in coordinates
        for part in coordinate[::-1]
    )
    try:
        return vector.group.from_file(b"".join(part.to_bytes(FP_BYTES) for part in plain))
    except KeyFileError as error:
        raise InvalidProofError(f"a device's point is wrong: {error}") from None


def _combine(space: Workspace, terms: Sequence[tuple[Argument, ...]], out: Vector) -> list[Vector]:
    """`terms` has the fields of each vector's `Terms`, in vectors.cu."""
    table = space.put(np.array([as_words(each) for each in terms], np.uint64))
    length = len(out) // len(terms)
    space.device.launch(f"vectors.combine_{out.group.name}", len(out), table, length, out.memory)
    space.end_slice()
    return [out[first : first + length] for first in range(0, len(out), length)]


def _rows(space: Workspace, vector: Vector) -> Bytes:
    return space.device.download(vector.memory)().reshape(len(vector), -1)


def _put(space: Workspace, scalars: Sequence[int], *vectors: Vector) -> Buffer:
    if {len(vector) for vector in vectors} != {len(scalars)}:
        raise ValueError(f"{len(scalars)} scalars for {len(vectors[0])} points")
    return space.put(to_scalars(scalars))
