"""Linear algebra on points of G1, which lie in rows of `width`, in XYZZ form.

Scaling a point costs as much as a hundred additions, so the algorithms count scalings only.
"""

from functools import cache
from itertools import accumulate, pairwise, repeat
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cuzk.backends.device import Buffer, Bytes
from cuzk.backends.endomorphism import CURVE_SEED, LAMBDA, beta
from cuzk.backends.ntt import RADIX, SCALAR_BYTES, fill_powers, root_of_unity
from cuzk.backends.points import G1, G2
from cuzk.backends.workspace import Workspace, aligned
from cuzk.circuit.system import Words
from cuzk.field import R, Scalars, to_scalars

SUM_BYTES = 2 * G1.point_bytes
NEGATED = 1 << 31
_LONGEST_RUN = 32
_TURN_IN_SCALINGS = 0.33

# As in glv.hpp. A pair (a, b) stands for a + b·λ.
_UNITS = (1, 0), (-1, 0), (0, 1), (0, -1), (-1, -1), (1, 1)
_ENTRIES = (1, 0), (2, 0), (2, 1), (3, 2), (4, 3), (4, 2), (5, 2), (4, 1), (3, 1), (3, 0), (4, 0)


class Powers(NamedTuple):
    """Tables from which a kernel takes any first·base^e with one product."""

    coarse: Buffer
    fine: Buffer
    fine_bits: int

    @classmethod
    def of(cls, space: Workspace, base: int, count: int, first: int = 1) -> "Powers":
        bits = count.bit_length() // 2
        coarse, fine = (space.take(SCALAR_BYTES * n) for n in ((count >> bits) + 1, 1 << bits))
        fill_powers(space, coarse, pow(base, 1 << bits, R), first)
        fill_powers(space, fine, base, RADIX)
        return cls(coarse, fine, bits)

    @classmethod
    def listed(cls, space: Workspace, values: Buffer) -> "Powers":
        """Tables that give values[e] in the place of a power."""
        return cls(values, space.put(to_scalars([RADIX])), 0)


def spread(space: Workspace, affine: Buffer, out: Buffer, height: int = 1) -> None:
    """`affine` has `height` points for each column of `out`, one column after another."""
    count = affine.size // G1.point_bytes
    rows = out.part(0, SUM_BYTES * count)
    space.device.launch("derive.spread_points", count, affine, rows, height, count // height)


def encoded(space: Workspace, points: Buffer, row_bits: int = 0, by_column: bool = False) -> Buffer:
    """Key-file bytes of 2^row_bits rows that are in bit-reversed order. Overwrites the points."""
    count = points.size // SUM_BYTES
    width, out = count >> row_bits, points.part(0, G1.point_bytes * count)
    steps = (1, 1 << row_bits) if by_column else (width, 1)
    with space.scope():
        affine = space.take(G1.point_bytes * aligned(count, space.device.lanes))
        space.device.launch("derive.collect_points", count, points, affine, width, row_bits, *steps)
        space.device.launch("g1.encode_partials", count, affine, out)
    return out


def scale(space: Workspace, points: Buffer, scalars: Buffer) -> None:
    """points[i] = scalars[i]·points[i]"""
    count = scalars.size // SCALAR_BYTES
    with space.scope():
        arguments = points.part(0, SUM_BYTES * count), 1, None, None, scalars
        space.device.launch("derive.scale_rows", count, *arguments, space.put(_constants()))
    space.end_slice()


def scale_rows(
    space: Workspace, points: Buffer, width: int, targets: Words, sources: Words, scalars: Scalars
) -> None:
    """Row targets[i] = scalars[i]·row sources[i]"""
    with space.scope():
        lists = space.put(targets), space.put(sources), space.put(scalars), space.put(_constants())
        space.device.launch("derive.scale_rows", len(targets) * width, points, width, *lists)
    space.end_slice()


def transform_columns(space: Workspace, points: Buffer, row_bits: int, sign: int) -> None:
    """Row i becomes Σ ω^(sign·ik)·row k, and the 2^row_bits rows come out in bit-reversed order."""
    count = points.size // SUM_BYTES
    width, turn = count >> row_bits, pow(root_of_unity(2), sign, R)
    unit = [(a + b * LAMBDA) * CURVE_SEED % R for a, b in _UNITS].index(turn)
    for done, stage in enumerate(_split_radix(row_bits, sign)):
        space.device.launch("derive.butterflies", count // 2, points, count >> done + 1)
        with space.scope():
            arguments = points, width, space.put(stage.turned), unit, space.put(_constants())
            space.device.launch("derive.turn_rows", len(stage.turned) * width, *arguments)
        scale_rows(space, points, width, stage.scaled, stage.scaled, stage.twiddles)


def reverse_rows(space: Workspace, points: Buffer, row_bits: int) -> None:
    count = points.size // SUM_BYTES
    space.device.launch("derive.reverse_rows", count, points, count >> row_bits, row_bits)


def scalings_a_point(row_bits: int) -> float:
    """What `transform_columns` costs."""
    stages = _split_radix(row_bits, -1)
    return sum(len(s.scaled) + _TURN_IN_SCALINGS * len(s.turned) for s in stages) / (1 << row_bits)


def add_rows(
    space: Workspace, out: Buffer, width: int, targets: NDArray[Any], rows: Buffer, entries: Words
) -> None:
    """Adds row entries[i], which may be NEGATED, to out's row targets[i]. Targets are sorted.

    A target with many entries is summed as a tree, so that no thread is left working alone.
    """

    def add_runs(to: Buffer, *runs: NDArray[Any]) -> None:
        lists = space.put(np.stack(runs, axis=1).astype(np.uint32)), listed
        space.device.launch("derive.add_runs", len(runs[0]) * width, to, width, *lists, rows)

    _, firsts, sizes = np.unique(targets, return_index=True, return_counts=True)
    places = np.arange(len(targets)) - np.repeat(firsts, sizes)
    begins = np.flatnonzero(places % _LONGEST_RUN == 0)
    ends = np.append(begins, len(targets))[1:]
    crowded = np.repeat(sizes > _LONGEST_RUN, sizes)[begins]
    with space.scope():
        listed = space.put(entries)
        add_runs(out, targets[begins[~crowded]], begins[~crowded], ends[~crowded])
        if crowded.any():
            order = np.arange(crowded.sum(), dtype=np.uint32)
            partials = space.filled(SUM_BYTES * width * len(order))
            add_runs(partials, order, begins[crowded], ends[crowded])
            add_rows(space, out, width, targets[begins[crowded]], partials, order)


def add_columns(space: Workspace, out: Buffer, rows: Buffer, starts: NDArray[np.int64]) -> None:
    """Adds column c of the rows to `out`, from starts[c] on, leaving out what falls outside."""
    with space.scope():
        arguments = out, out.size // SUM_BYTES, rows, len(starts), space.put(starts)
        space.device.launch("derive.add_stretches", rows.size // SUM_BYTES, *arguments)


def encoded_sums_in_g2(space: Workspace, affine: Buffer, height: int) -> Buffer:
    """Key-file bytes of the sum of `height` rows of affine points of G2, which it overwrites."""
    width = affine.size // G2.point_bytes // height
    out = affine.part(0, G2.point_bytes * width)
    with space.scope():
        sums = space.take(G2.point_bytes * aligned(width, space.device.lanes))
        space.device.launch("derive.sum_columns_in_g2", width, affine, width, height, sums)
        space.device.launch("g2.encode_partials", width, sums, out)
    return out


class _Stage(NamedTuple):
    """What follows one stage of butterflies."""

    turned: Words
    """Rows to multiply by the fourth root of one, which takes a third of a scaling."""
    scaled: Words
    twiddles: Scalars


@cache
def _split_radix(bits: int, sign: int) -> list[_Stage]:
    """Duhamel and Hollmann's transform, which scales a third of the rows at each stage, not half.

    A fresh block's butterflies leave a fresh half, and an odd half whose second quarter is turned.
    An odd block's leave two fresh halves, whose rows t are scaled by ω^t and ω^3t.
    """
    rows, root = np.arange(1 << bits, dtype=np.uint32), pow(root_of_unity(bits), sign, R)
    powers = to_scalars(accumulate(repeat(root, len(rows)), lambda x, y: x * y % R, initial=1))
    odd, stages = np.zeros(len(rows), bool), []
    for half in (1 << left for left in reversed(range(bits))):
        upper, t = rows & half != 0, rows % half
        turned = ~odd & upper & (2 * t >= half)
        exponents = odd * t * (1 + 2 * upper) * (len(rows) // (4 * half))
        stages.append(_Stage(rows[turned], rows[exponents > 0], powers[exponents[exponents > 0]]))
        odd = ~odd & upper
    return stages


@cache
def _constants() -> Bytes:
    """The Constants of glv.hpp."""
    digits = np.zeros((8, 8, 4), np.uint8)
    for entry, (a, b) in enumerate(_ENTRIES):
        for unit, (c, d) in enumerate(_UNITS):
            real, other = a * c - b * d, a * d + b * c - b * d
            digits[other % 8, real % 8] = entry, unit, real < 0, other < 0
    steps = [_UNITS.index((c - a, d - b)) for (a, b), (c, d) in pairwise(_ENTRIES[1:])]
    packed = beta(G1) + digits.tobytes() + bytes(steps).ljust(16)
    return np.frombuffer(packed, np.uint8)
