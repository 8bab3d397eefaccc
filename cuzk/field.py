"""BLS12-381's two prime fields, and scalars as arrays."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

R = 0x73EDA753299D7D483339D80809A1D80553BDA402FFFE5BFEFFFFFFFF00000001
"""The order of the scalar field Fr."""

P = 0x1A0111EA397FE69A4B1BA7B6434BACD764774B84F38512BF6730D2A0F6B0F6241EABFFFEB153FFFFB9FEFFFFFFFFAAAB  # noqa: E501
"""The order of the base field Fp."""

Scalars = NDArray[np.uint64]
"""Shape (n, 4), C-contiguous: numbers below R, least significant limb first, not Montgomery."""


def to_scalars(values: Iterable[int]) -> Scalars:
    data = bytearray().join((value % R).to_bytes(32, "little") for value in values)
    return np.frombuffer(data, np.uint64).reshape(-1, 4)


def from_scalars(scalars: Scalars) -> list[int]:
    data = scalars.tobytes()
    return [int.from_bytes(data[at : at + 32], "little") for at in range(0, len(data), 32)]
