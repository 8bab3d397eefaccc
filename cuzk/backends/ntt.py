"""Transforms on vectors of plain scalars, 32 bytes each, whose length is a power of two.

Values on a domain are in natural order and coefficients in bit-reversed order, so a transform
and its inverse follow each other without a permutation. No transform divides by the length.
"""

from functools import partial
from itertools import accumulate, repeat
from typing import NamedTuple

from cuzk.backends.device import Argument, Buffer
from cuzk.backends.tensor_ntt import MATRIX_BYTES, byte_matrices
from cuzk.backends.workspace import Workspace
from cuzk.field import R, Scalars, to_scalars

SCALAR_BYTES = 32
RADIX = 2**256 % R
"""A product of two plain numbers comes out divided by this."""

MOST_BITS = 27
_ORDER_BITS, _FINE_BITS, _MOST_STAGES, _COLUMN_BITS = 28, 9, 9, 2  # As in ntt.cu.
_GENERATOR = 7
_PRODUCTS_A_VALUE = 5  # A long transform takes about as long as so many products in Fp.
_MULTIPLIER_BYTES = 4 * SCALAR_BYTES
_PREPARED = 2**_MOST_STAGES + 2**_FINE_BITS
_ROWS = 2**_MOST_STAGES
_ROOT_BYTES = _MULTIPLIER_BYTES * _PREPARED + (SCALAR_BYTES << _ORDER_BITS - _FINE_BITS)
_STEP_BYTES, _LINK_BYTES = 3 * _ROWS * SCALAR_BYTES, _ROWS * _ROWS * SCALAR_BYTES
_TABLE_BYTES = _ROOT_BYTES, _STEP_BYTES, MATRIX_BYTES * _ROWS // 2, _LINK_BYTES, _LINK_BYTES
TWIDDLE_BYTES = sum(_TABLE_BYTES)


class _Pass(NamedTuple):
    tiles: int
    stages: int
    stride_bits: int
    column_bits: int
    on_tensor_cores: bool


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
        starts = accumulate(_TABLE_BYTES, initial=0)
        self._roots, self._steps, self._matrices, *self._link_tables = map(
            twiddles.part, starts, _TABLE_BYTES
        )
        self._tensor_cores = space.device.tensor_cores
        root, staged_bytes = root_of_unity(_ORDER_BITS), SCALAR_BYTES << _MOST_STAGES
        with space.scope():
            powers = space.take(SCALAR_BYTES * _PREPARED)
            fill_powers(space, powers.part(0, staged_bytes), root_of_unity(_MOST_STAGES), RADIX)
            fill_powers(space, powers.part(staged_bytes), root, RADIX)
            space.device.launch("ntt.prepare_multipliers", _PREPARED, powers, self._roots)
        coarse = self._roots.part(_MULTIPLIER_BYTES * _PREPARED)
        fill_powers(space, coarse, pow(root, 2**_FINE_BITS, R), RADIX)
        digits = (digit * _ROWS**place for place in range(3) for digit in range(_ROWS))
        space.upload(self._steps, to_scalars(RADIX * each for each in digits))
        if self._tensor_cores:
            staged = [pow(root_of_unity(_MOST_STAGES), e, R) for e in range(_ROWS // 2)]
            space.upload(self._matrices, byte_matrices(staged))

    def interpolate(self, space: Workspace, values: Buffer) -> None:
        """From values on the domain to n times the coefficients."""
        for each in reversed(self._passes(values)):
            self._split(space, values, each, False)
        _end_transform(space, values)

    def evaluate_on_coset(self, space: Workspace, coefficients: Buffer) -> None:
        """From coefficients to values at the roots of X^n + 1."""
        for each in self._passes(coefficients):
            self._merge(space, coefficients, each, True)
        _end_transform(space, coefficients)

    def interpolate_product_on_coset(self, space: Workspace, x: Buffer, y: Buffer) -> None:
        """From two sets of values there to n/RADIX times the coefficients of x·y mod X^n + 1."""
        *inner, outermost = self._passes(x)
        self._split(space, x, outermost, True, y.part(0, x.size))
        for each in reversed(inner):
            self._split(space, x, each, True)
        _end_transform(space, x)

    def differentiate(self, space: Workspace, values: Buffer) -> None:
        """From f's values on the domain to those of n·X·f'(X)."""
        innermost, *outer = self._passes(values)
        for each in reversed(outer):
            self._split(space, values, each, False)
        self._weigh(space, values, innermost)
        _end_transform(space, values)
        for each in outer:
            self._merge(space, values, each, False)
        _end_transform(space, values)

    def _passes(self, vector: Buffer) -> list[_Pass]:
        """By rising stride. Tensor cores take only passes of nine stages, so a card that has them
        gets as many of those as it can."""
        bits = _length_bits(vector)
        count = max(1, -(-bits // _MOST_STAGES))
        stages = [(bits + index) // count for index in range(count)]
        if self._tensor_cores and count > 1:
            stages = [_MOST_STAGES] * count
            stages[1] = bits - _MOST_STAGES * (count - 1)
        passes = []
        for own, stride_bits in zip(stages, accumulate(stages, initial=0), strict=False):
            on_tensor_cores = self._tensor_cores and own == _MOST_STAGES < bits
            tile_bits = own + 1 if on_tensor_cores else min(_COLUMN_BITS + _MOST_STAGES, bits)
            tiles = 2 ** (bits - tile_bits)
            passes.append(_Pass(tiles, own, stride_bits, tile_bits - own, on_tensor_cores))
        return passes

    def _split(
        self, space: Workspace, x: Buffer, shape: _Pass, shifted: bool, factors: Argument = None
    ) -> None:
        if shape.on_tensor_cores:
            links = self._list_links(space, shape.stride_bits, shifted, inverted=True)
            self._launch(space, "split", x, shape, shape.stride_bits, *links, factors)
        else:
            self._launch(space, "split", x, shape, shifted, factors)

    def _merge(self, space: Workspace, x: Buffer, shape: _Pass, shifted: bool) -> None:
        if shape.on_tensor_cores:
            links = self._list_links(space, shape.stride_bits, shifted, inverted=False)
            self._launch(space, "merge", x, shape, shape.stride_bits, *links)
        else:
            self._launch(space, "merge", x, shape, shifted)

    def _weigh(self, space: Workspace, x: Buffer, shape: _Pass) -> None:
        steps = [] if shape.on_tensor_cores else [self._steps]
        self._launch(space, "weigh", x, shape, _length_bits(x), *steps)

    def _launch(
        self, space: Workspace, kind: str, x: Buffer, shape: _Pass, *rest: Argument
    ) -> None:
        if shape.on_tensor_cores:
            space.device.launch(f"tensor_ntt.{kind}_pass", shape.tiles, x, self._matrices, *rest)
        else:
            sizes = shape.stages, shape.stride_bits, shape.column_bits
            space.device.launch(f"ntt.{kind}_pass", shape.tiles, x, self._roots, *sizes, *rest)

    def _list_links(
        self, space: Workspace, stride_bits: int, shifted: bool, inverted: bool
    ) -> tuple[Buffer | None, Buffer | None]:
        """Fills the tables for the low nine bits of a column's offset and for the rest. A table
        that would hold only ones is None."""
        if not stride_bits and not shifted:
            return None, None
        (low, high), launch = self._link_tables, partial(space.device.launch, "ntt.list_links")
        offsets = 1 << stride_bits
        launch(_ROWS * min(offsets, _ROWS), low, self._roots, stride_bits, 1, shifted, inverted)
        if offsets <= _ROWS:
            return low, None
        launch(offsets, high, self._roots, stride_bits, _ROWS, False, inverted)
        return low, high


def _end_transform(space: Workspace, vector: Buffer) -> None:
    space.end_slice(_PRODUCTS_A_VALUE * vector.size // SCALAR_BYTES)


def _length_bits(vector: Buffer) -> int:
    bits = (vector.size // SCALAR_BYTES).bit_length() - 1
    if not 0 <= bits <= MOST_BITS or vector.size != SCALAR_BYTES << bits:
        raise ValueError(f"{vector.size} bytes are not 2^k scalars, for any k up to {MOST_BITS}")
    return bits


def _progression(first: int, ratio: int, count: int) -> Scalars:
    return to_scalars(accumulate(repeat(ratio, count - 1), lambda x, y: x * y % R, initial=first))
