"""Transforms on vectors of plain scalars, 32 bytes each, whose length is a power of two.

Values on a domain are in natural order and coefficients in bit-reversed order, so a transform
and its inverse follow each other without a permutation. No transform divides by the length.
"""

from functools import lru_cache
from itertools import accumulate, repeat
from typing import NamedTuple

from cuzk.backends.device import Argument, Buffer
from cuzk.backends.workspace import Workspace
from cuzk.field import R, Scalars, to_scalars

SCALAR_BYTES = 32
RADIX = 2**256 % R
"""A product of two plain numbers comes out divided by this."""

MOST_BITS = 27
_ORDER_BITS, _FINE_BITS, _MOST_STAGES, _COLUMN_BITS = 28, 9, 9, 2  # As in ntt.cu.
_GENERATOR = 7
_MULTIPLIER_BYTES = 4 * SCALAR_BYTES
_PREPARED = 2**_MOST_STAGES + 2**_FINE_BITS
TWIDDLE_BYTES = _MULTIPLIER_BYTES * _PREPARED + (SCALAR_BYTES << _ORDER_BITS - _FINE_BITS)


class _Pass(NamedTuple):
    tiles: int
    stages: int
    stride_bits: int
    column_bits: int


def root_of_unity(bits: int) -> int:
    """The generator of the domain of size 2^bits, as bellperson chooses it."""
    return pow(_GENERATOR, (R - 1) >> bits, R)


def fill_powers(space: Workspace, out: Buffer, base: int, first: int = 1) -> None:
    """out[i] = first·base^i"""
    count = out.size // SCALAR_BYTES
    fine_bits = count.bit_length() // 2
    coarse = _progression(first, pow(base, 2**fine_bits, R), (count >> fine_bits) + 1)
    with space.scope():
        tables = space.put(coarse), space.put(_progression(RADIX, base, 2**fine_bits))
        space.device.launch("ntt.outer_product", count, out, *tables, fine_bits)


def combine(space: Workspace, x: Buffer, x_weight: int, y: Buffer, y_weight: int) -> None:
    """x = x_weight·x + y_weight·y"""
    with space.scope():
        weights = space.put(to_scalars([x_weight * RADIX, y_weight * RADIX]))
        space.device.launch("ntt.combine", x.size // SCALAR_BYTES, x, y.part(0, x.size), weights)


def reverse_order(space: Workspace, source: Buffer, out: Buffer) -> None:
    bits = _length_bits(source)
    space.device.launch("ntt.reverse_order", 2**bits, source, out.part(0, source.size), bits)


class Transforms:
    """Owns the twiddles, which serve every length. Each transform is in place."""

    def __init__(self, space: Workspace, twiddles: Buffer) -> None:
        self._roots = twiddles.part(0, TWIDDLE_BYTES)
        root, staged_bytes = root_of_unity(_ORDER_BITS), SCALAR_BYTES << _MOST_STAGES
        with space.scope():
            powers = space.take(SCALAR_BYTES * _PREPARED)
            fill_powers(space, powers.part(0, staged_bytes), root_of_unity(_MOST_STAGES), RADIX)
            fill_powers(space, powers.part(staged_bytes), root, RADIX)
            space.device.launch("ntt.prepare_multipliers", _PREPARED, powers, self._roots)
        coarse = self._roots.part(_MULTIPLIER_BYTES * _PREPARED)
        fill_powers(space, coarse, pow(root, 2**_FINE_BITS, R), RADIX)

    def interpolate(self, space: Workspace, values: Buffer) -> None:
        """From values on the domain to n times the coefficients."""
        self._run(space, "split", values, _passes(values)[::-1], False, None)

    def evaluate_on_coset(self, space: Workspace, coefficients: Buffer) -> None:
        """From coefficients to values at the roots of X^n + 1."""
        self._run(space, "merge", coefficients, _passes(coefficients), True)

    def interpolate_product_on_coset(self, space: Workspace, x: Buffer, y: Buffer) -> None:
        """From two sets of values there to n/RADIX times the coefficients of x·y mod X^n + 1."""
        *inner, outermost = _passes(x)
        self._run(space, "split", x, [outermost], True, y.part(0, x.size))
        self._run(space, "split", x, inner[::-1], True, None)

    def differentiate(self, space: Workspace, values: Buffer, factor: int = 1) -> None:
        """From f's values on the domain to those of n·factor·X·f'(X)."""
        innermost, *outer = _passes(values)
        self._run(space, "split", values, outer[::-1], False, None)
        with space.scope():
            steps = space.put(_digit_multiples(factor * RADIX % R))
            self._run(space, "weigh", values, [innermost], _length_bits(values), steps)
        self._run(space, "merge", values, outer, False)

    def _run(
        self, space: Workspace, kind: str, values: Buffer, passes: list[_Pass], *rest: Argument
    ) -> None:
        for tiles, *shape in passes:
            space.device.launch(f"ntt.{kind}_pass", tiles, values, self._roots, *shape, *rest)
        space.end_slice()


def _passes(vector: Buffer) -> list[_Pass]:
    """By rising stride."""
    bits, passes = _length_bits(vector), []
    count = max(1, -(-bits // _MOST_STAGES))
    for index in range(count):
        stride_bits = bits * index // count
        stages = bits * (index + 1) // count - stride_bits
        column_bits = min(_COLUMN_BITS + _MOST_STAGES, bits) - stages
        passes.append(_Pass(2 ** (bits - stages - column_bits), stages, stride_bits, column_bits))
    return passes


@lru_cache(maxsize=8)
def _digit_multiples(factor: int) -> Scalars:
    return to_scalars(digit * 512**place * factor for place in range(3) for digit in range(512))


def _length_bits(vector: Buffer) -> int:
    bits = (vector.size // SCALAR_BYTES).bit_length() - 1
    if not 0 <= bits <= MOST_BITS or vector.size != SCALAR_BYTES << bits:
        raise ValueError(f"{vector.size} bytes are not 2^k scalars, for any k up to {MOST_BITS}")
    return bits


def _progression(first: int, ratio: int, count: int) -> Scalars:
    return to_scalars(accumulate(repeat(ratio, count - 1), lambda x, y: x * y % R, initial=first))
