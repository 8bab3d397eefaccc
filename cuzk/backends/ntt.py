"""Transforms on vectors of plain scalars, 32 bytes each, whose length is a power of two.

Values on a domain are in natural order and coefficients in bit-reversed order, so a transform
and its inverse follow each other without a permutation. No transform divides by the length.
"""

from collections.abc import Iterator
from itertools import accumulate, repeat

from cuzk.backends.device import Buffer
from cuzk.backends.workspace import Workspace
from cuzk.field import R, Scalars, to_scalars

SCALAR_BYTES = 32
RADIX = 2**256 % R
"""A product of two plain numbers comes out divided by this."""

MOST_BITS = 27
_ORDER_BITS, _FINE_BITS, _MOST_STAGES, _COLUMN_BITS = 28, 9, 9, 2  # As in ntt.cu.
_GENERATOR = 7
TWIDDLE_BYTES = SCALAR_BYTES * (2 ** (_ORDER_BITS - _FINE_BITS) + 2**_FINE_BITS)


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
        root = root_of_unity(_ORDER_BITS)
        fine = twiddles.part(0, SCALAR_BYTES << _FINE_BITS)
        coarse = twiddles.part(fine.size, TWIDDLE_BYTES - fine.size)
        fill_powers(space, fine, root, RADIX)
        fill_powers(space, coarse, pow(root, 2**_FINE_BITS, R), RADIX)
        self._tables = coarse, fine

    def interpolate(self, space: Workspace, values: Buffer) -> None:
        """From values on the domain to n times the coefficients."""
        self._split(space, values, None, shifted=False)

    def evaluate_on_coset(self, space: Workspace, coefficients: Buffer) -> None:
        """From coefficients to values at the roots of X^n + 1."""
        for tiles, *shape in _passes(_length_bits(coefficients)):
            space.device.launch("ntt.merge_pass", tiles, coefficients, *self._tables, *shape)
        space.end_slice()

    def interpolate_product_on_coset(self, space: Workspace, x: Buffer, y: Buffer) -> None:
        """From two sets of values there to n/RADIX times the coefficients of x·y mod X^n + 1."""
        self._split(space, x, y.part(0, x.size), shifted=True)

    def _split(
        self, space: Workspace, values: Buffer, factors: Buffer | None, shifted: bool
    ) -> None:
        for tiles, *shape in reversed(list(_passes(_length_bits(values)))):
            space.device.launch(
                "ntt.split_pass", tiles, values, factors, *self._tables, shifted, *shape
            )
            factors = None
        space.end_slice()


def _passes(bits: int) -> Iterator[tuple[int, int, int, int]]:
    """Tiles, stages, log stride and log columns a tile, by rising stride."""
    count = max(1, -(-bits // _MOST_STAGES))
    for index in range(count):
        stride_bits = bits * index // count
        stages = bits * (index + 1) // count - stride_bits
        column_bits = min(_COLUMN_BITS + _MOST_STAGES, bits) - stages
        yield 2 ** (bits - stages - column_bits), stages, stride_bits, column_bits


def _length_bits(vector: Buffer) -> int:
    bits = (vector.size // SCALAR_BYTES).bit_length() - 1
    if not 0 <= bits <= MOST_BITS or vector.size != SCALAR_BYTES << bits:
        raise ValueError(f"{vector.size} bytes are not 2^k scalars, for any k up to {MOST_BITS}")
    return bits


def _progression(first: int, ratio: int, count: int) -> Scalars:
    return to_scalars(accumulate(repeat(ratio, count - 1), lambda x, y: x * y % R, initial=first))
