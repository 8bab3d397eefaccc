"""Arrays of field elements: a last axis of four uint64 limbs, least significant first."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cuzk.errors import InputError
from cuzk.field import R, from_scalars, to_scalars

Elements = NDArray[np.uint64]
Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]

_R_LIMBS = np.frombuffer(R.to_bytes(32, "little"), np.uint64)


def from_bytes(data: bytes) -> Elements:
    return np.frombuffer(data, np.uint64)


def from_numbers(numbers: ArrayLike) -> Elements:
    """Whole numbers below 2^64 as elements."""
    elements = np.zeros((*np.shape(numbers), 4), np.uint64)
    elements[..., 0] = numbers
    return elements


def checked_element(data: bytes, what: str) -> Elements:
    if int.from_bytes(data, "little") >= R:
        raise InputError(f"{what} is outside the scalar field: as a little-endian number it is ≥ r")
    return from_bytes(data)


def to_hex(element: Elements) -> str:
    return element.tobytes().hex()


def equal(a: Elements, b: Elements) -> Mask:
    return np.asarray((a == b).all(axis=-1))


def outside_field(elements: Elements) -> Mask:
    outside = np.asarray(elements[..., 3] >= _R_LIMBS[3])
    if outside.any():
        at_least = elements[..., 0] >= _R_LIMBS[0]
        for i in (1, 2, 3):
            limb = elements[..., i]
            at_least = (limb > _R_LIMBS[i]) | (limb == _R_LIMBS[i]) & at_least
        outside &= at_least
    return outside


def truncate(elements: Elements) -> Elements:
    """Keep 254 bits, which is how Filecoin makes a field element of any 32 bytes."""
    return elements & np.array([~0, ~0, ~0, (1 << 62) - 1]).astype(np.uint64)


def random_elements(rng: np.random.Generator, *shape: int) -> Elements:
    return truncate(rng.integers(0, 1 << 64, (*shape, 4), np.uint64))


def encode(keys: Elements, data: Elements, factors: Elements | None = None) -> Elements:
    """key + data · factor, which makes a replica's nodes of a sector's data."""
    arrays = np.broadcast_arrays(keys, data, from_numbers(1) if factors is None else factors)
    terms = zip(*map(from_scalars, arrays), strict=True)
    return to_scalars(key + node * factor for key, node, factor in terms).reshape(arrays[0].shape)
