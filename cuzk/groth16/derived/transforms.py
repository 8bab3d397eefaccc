"""FFTs on a list of points, from file to file.

A list of n points is transformed as a matrix of about √n by √n: first its columns, and then, after
a twiddle for each point, its rows. Columns are independent, so a device takes a few at a time from
one file to another, and a card of any size will do.

A seal's key takes six of these FFTs and a PoSt's two, and nearly all their time goes into
multiplying points by twiddles. Split radix takes 8.2 full multiplications a point at n = 2²⁷, where
radix 2 takes 12.5. The 4.3 further ones by the fourth root of one cost a third each, since that
root is the cube of the curve's 64-bit seed. On a CPU core one multiplication took 20 µs with
AVX-512 IFMA and 78 µs without, which is where the manual's estimates come from.
"""

from collections.abc import Generator
from contextlib import closing
from typing import NamedTuple

import numpy as np

from cuzk.backends import point_vectors as vectors
from cuzk.backends.device import Buffer
from cuzk.backends.ntt import root_of_unity
from cuzk.backends.point_vectors import Powers
from cuzk.field import R
from cuzk.groth16.derived.lists import PointList, Runs
from cuzk.groth16.derived.tiles import Tiles

_FORWARD, _INVERSE = 1, -1


class _Tile(NamedTuple):
    lines: range
    """Columns of the matrix, or rows."""
    runs: Runs
    points: Buffer
    """With each line as a column."""


class PointTransforms:
    """Each method is one pass, which starts after `done` of its lines.

    The matrix has 2^low rows and 2^high columns.
    """

    def __init__(self, tiles: Tiles, domain: int) -> None:
        self._tiles, self._space, self._n = tiles, tiles.space, domain
        self._root = root_of_unity(bits := domain.bit_length() - 1)
        self.low, self.high = bits // 2, bits - bits // 2

    def begin_inverse(self, source: PointList, target: PointList, of_c: bool, done: int) -> None:
        """The first half of G from H, or with `of_c` of -θᵀ(G), which weighs H[k] by -k. It writes
        each column as a row, so `finish_inverse` follows with `high` bits."""
        space, n, bits = self._space, self._n, self.low
        with space.scope():
            factor = (-1 if of_c else 1) * pow(n, -2, R)
            roots = Powers.of(space, pow(self._root, -1, R), n, factor)
            with closing(self._columns(source, bits, done)) as tiles:
                for columns, _, points in tiles:
                    width, first = len(columns), columns.start
                    if of_c:
                        self._tiles.scale(points, "list_places", width, n >> bits, first)
                    vectors.transform_columns(space, points, bits, _INVERSE)
                    self._tiles.scale(points, "list_twiddles", width, bits, first, *roots)
                    rows = Runs.of(range(first << bits, columns.stop << bits))
                    encoded = vectors.encoded(space, points, bits, by_column=True)
                    self._tiles.store(source, target, rows, encoded, columns.stop)

    def finish_inverse(self, source: PointList, target: PointList, bits: int, done: int) -> None:
        """Transforms columns of 2^bits points."""
        with closing(self._columns(source, bits, done)) as tiles:
            for columns, runs, points in tiles:
                vectors.transform_columns(self._space, points, bits, _INVERSE)
                encoded = vectors.encoded(self._space, points, bits)
                self._tiles.store(source, target, runs, encoded, columns.stop)

    def begin_theta(self, source: PointList, target: PointList, shifts: Buffer, done: int) -> None:
        """The first of three passes for θᵀ(shifts∘source), which is a forward transform, a weight
        of k for each result k, and an inverse transform."""
        space, n, bits = self._space, self._n, self.low
        with space.scope():
            roots = Powers.of(space, self._root, n)
            with closing(self._columns(source, bits, done)) as tiles:
                for columns, runs, points in tiles:
                    width, first = len(columns), columns.start
                    places = width, n >> bits, first
                    self._tiles.scale(points, "list_magnitudes", *places, shifts, points)
                    vectors.transform_columns(space, points, bits, _FORWARD)
                    self._tiles.scale(points, "list_twiddles", width, bits, first, *roots)
                    encoded = vectors.encoded(space, points, bits)
                    self._tiles.store(source, target, runs, encoded, columns.stop)

    def continue_theta(self, points_list: PointList, done: int) -> None:
        """Takes each row forward, through its weights and back, in place. `finish_inverse` follows
        with `low` bits."""
        space, n, bits = self._space, self._n, self.high
        with space.scope():
            roots = Powers.of(space, pow(self._root, -1, R), n, pow(n, -1, R))
            with closing(self._rows(points_list, bits, done)) as tiles:
                for rows, runs, points in tiles:
                    width, first = len(rows), rows.start
                    vectors.transform_columns(space, points, bits, _FORWARD)
                    vectors.reverse_rows(space, points, bits)
                    self._tiles.scale(points, "list_places", width, n >> bits, first)
                    vectors.transform_columns(space, points, bits, _INVERSE)
                    self._tiles.scale(points, "list_twiddles", width, bits, first, *roots)
                    encoded = vectors.encoded(space, points, bits, by_column=True)
                    self._tiles.store(points_list, points_list, runs, encoded, rows.stop)

    def _columns(self, source: PointList, bits: int, done: int) -> Generator[_Tile, None, None]:
        rows, parts = (self._n >> bits) * np.arange(1 << bits), self._parts(bits, done)
        return self._loaded(
            source, parts, [Runs(rows + each.start, len(each)) for each in parts], 1
        )

    def _rows(self, source: PointList, bits: int, done: int) -> Generator[_Tile, None, None]:
        parts = self._parts(bits, done)
        runs = [Runs.of(range(each.start << bits, each.stop << bits)) for each in parts]
        return self._loaded(source, parts, runs, 1 << bits)

    def _parts(self, bits: int, done: int) -> list[range]:
        """Of the lines, which have 2^bits points each."""
        count, width = self._n >> bits, max(1, self._tiles.points >> bits)
        return [range(low, min(low + width, count)) for low in range(done, count, width)]

    def _loaded(
        self, source: PointList, parts: list[range], runs: list[Runs], height: int
    ) -> Generator[_Tile, None, None]:
        """A tile's memory lasts until the next is asked for."""
        with closing(source.read_ahead(runs)) as pieces:
            for lines, own, piece in zip(parts, runs, pieces, strict=True):
                with self._space.scope():
                    yield _Tile(lines, own, self._tiles.load(source, piece, height))
