"""Poseidon's constants over Fr as Filecoin uses them, in plain and in optimised form.

The state is a row vector: a round ends with state ← state · matrix. The optimised form is that of
the Poseidon paper's appendix B, and the circuits are built from it:

    state ← (tag, *inputs) + first_keys
    4 full rounds:      state ← (state⁵ + full_keys[i]) · mds, the fourth with pre_sparse for mds
    each partial round: state[0] ← state[0]⁵ + partial_keys[i];  state ← state · sparse[i]
    3 full rounds:      state ← (state⁵ + full_keys[4 + i]) · mds
    the last round:     state ← state⁵ · mds;  the hash is state[1]
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cuzk.field import R

FULL_ROUNDS = 8
PARTIAL_ROUNDS = {2: 55, 8: 57, 11: 57}
"""By arity, for 128 bits of security."""

RANDOMNESS_TAG = 1 << 40
"""The domain tag of Snap's pseudorandom function, which has arity 2."""

Vector = tuple[int, ...]
Matrix = tuple[Vector, ...]
_Integers = NDArray[Any]


def merkle_tag(arity: int) -> int:
    """The domain tag of tree nodes, columns and comm_r."""
    return (1 << arity) - 1


@dataclass(frozen=True)
class SparseMatrix:
    """The identity, but for its first column and the rest of its first row."""

    column: Vector
    row: Vector


@dataclass(frozen=True)
class PoseidonConstants:
    round_keys: Matrix
    """The plain form's keys, a row for each round, added before its S-boxes."""
    mds: Matrix
    first_keys: Vector
    full_keys: Matrix
    """Added after the S-boxes of each full round but the last."""
    partial_keys: Vector
    pre_sparse: Matrix
    sparse: tuple[SparseMatrix, ...]


@cache
def poseidon_constants(arity: int) -> PoseidonConstants:
    width, partial, half = arity + 1, PARTIAL_ROUNDS[arity], FULL_ROUNDS // 2
    keys = _round_keys(width, partial)
    mds = np.array(
        [[pow(i + width + j, -1, R) for j in range(width)] for i in range(width)], object
    )

    # A key moves to before the preceding matrix as key · mds⁻¹. In a partial round all but its
    # first element then pass the S-box too, and join the key of the round before.
    unmix = _inverse(mds)
    carried, partial_keys = keys[half + partial], []
    for earlier in keys[half : half + partial][::-1]:
        carried = carried @ unmix % R
        partial_keys.append(carried[0])
        carried[0] = 0
        carried += earlier
    full_keys = np.vstack([keys[1:half], carried, keys[half + partial + 1 :]]) @ unmix % R

    # From the last partial round back, each matrix is split into a sparse one and diag(1, minor^n),
    # which commutes with the S-box and so joins the matrix before.
    minor = mds[1:, 1:]
    minor_inverse = _inverse(minor)
    first_rows, column, sparse = mds[0, 1:], mds[1:, 0], []
    for _ in range(partial):
        column = minor_inverse @ column % R
        sparse.append(SparseMatrix((mds[0, 0], *column), tuple(first_rows)))
        first_rows = first_rows @ minor % R
    pre_sparse = mds.copy()
    pre_sparse[:, 1:] = mds[:, 1:] @ _power(minor, partial) % R

    return PoseidonConstants(
        round_keys=_frozen(keys),
        mds=_frozen(mds),
        first_keys=tuple(keys[0]),
        full_keys=_frozen(full_keys),
        partial_keys=tuple(reversed(partial_keys)),
        pre_sparse=_frozen(pre_sparse),
        sparse=tuple(reversed(sparse)),
    )


def _round_keys(width: int, partial_rounds: int) -> _Integers:
    """Numbers below R from the Grain generator, seeded with the instance's description."""
    count, size = (FULL_ROUNDS + partial_rounds) * width, R.bit_length()
    seed = f"{1:02b}{1:04b}{size:012b}{width:012b}{FULL_ROUNDS:010b}{partial_rounds:010b}"
    # The generator keeps a quarter of its bits, and nine numbers in ten are below R.
    pairs = _grain(seed.ljust(80, "1"), 6 * count * size).reshape(-1, 2)
    bits = pairs[pairs[:, 0] == 1, 1]
    rows = np.packbits(bits[: len(bits) // size * size].reshape(-1, size), axis=1)
    numbers = (int.from_bytes(row.tobytes(), "big") >> (-size % 8) for row in rows)
    return np.array([n for n in numbers if n < R][:count], object).reshape(-1, width)


def _grain(seed: str, count: int) -> NDArray[np.uint8]:
    """The shift register's output after its 160 bits of warm-up."""
    taps, known, skipped = (0, 13, 23, 38, 51, 62), 80, 80 + 160
    bits = np.zeros(skipped + count, np.uint8)
    bits[:known] = list(map(int, seed))
    while known < len(bits):
        # Over GF(2), p(x)² = p(x²): the recurrence also holds with its taps spread by a power
        # of two, and then yields that many times more bits at a stroke.
        spread = 1 << ((known // 80).bit_length() - 1)
        fresh = bits[known : known + (80 - taps[-1]) * spread]
        for tap in taps:
            fresh ^= bits[known - (80 - tap) * spread :][: len(fresh)]
        known += len(fresh)
    return bits[skipped:]


def _inverse(matrix: _Integers) -> _Integers:
    """Gauss–Jordan. Every minor of a Cauchy matrix is invertible, so no pivot is zero."""
    size = len(matrix)
    rows = np.hstack([matrix, np.identity(size, object)])
    for i in range(size):
        pivot_row = rows[i] * pow(rows[i, i], -1, R) % R
        rows = (rows - np.outer(rows[:, i], pivot_row)) % R
        rows[i] = pivot_row
    return rows[:, size:]


def _power(matrix: _Integers, exponent: int) -> _Integers:
    result = matrix
    for bit in f"{exponent:b}"[1:]:
        result = result @ result % R
        if bit == "1":
            result = result @ matrix % R
    return result


def _frozen(matrix: _Integers) -> Matrix:
    return tuple(map(tuple, matrix))
