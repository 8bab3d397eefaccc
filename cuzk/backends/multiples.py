"""Many multiples of one point, which is what making a key consists of."""

from collections.abc import Callable, Iterator
from itertools import accumulate, repeat

import numpy as np

from cuzk.backends.device import Buffer
from cuzk.backends.msm.buckets import Halving
from cuzk.backends.ntt import SCALAR_BYTES
from cuzk.backends.points import Group, Point
from cuzk.backends.workspace import ALIGNMENT, Workspace, aligned

_MOST_AT_ONCE = 2**21
_WIDE_TABLE_PAYS_FROM = 2**20


class Multiples:
    """A table with a point for each digit of each window; a multiple is one from each window.

    The table lives in the caller's scope. `expected` is how many multiples will be asked for.
    """

    def __init__(self, space: Workspace, group: Group, base: Point, expected: int) -> None:
        self._space, self._group = space, group
        self._width = 8
        encoded = b"".join(map(group.to_file, _byte_table(base)))
        self._table = self._decode(space.put(np.frombuffer(encoded, np.uint8)))
        if expected >= _WIDE_TABLE_PAYS_FROM:
            self._widen()

    def encoded(
        self, scalars: Buffer, count: int, pick: Callable[[int, int], Buffer] | None = None
    ) -> Iterator[Buffer]:
        """scalar·base for `count` plain scalars, as key-file bytes, a piece at a time.

        A piece lasts until the next is asked for. `pick` is as for an MSM.
        """
        space, size = self._space, self._group.point_bytes
        most = _MOST_AT_ONCE
        while most > 1 and self._need(min(most, count)) > space.free:
            most //= 2
        for first in range(0, count, most):
            points = min(most, count - first)
            halving = self._halving(points)
            with space.scope():
                picks = pick(first, points) if pick else None
                digits = (
                    scalars if pick else scalars.part(SCALAR_BYTES * first, SCALAR_BYTES * points)
                )
                entries = space.filled(aligned(halving.list_bytes))
                space.device.launch(
                    "sorting.list_multiples", halving.entries, digits, picks, self._width, entries
                )
                sums, out = space.take(size * halving.partials), space.take(size * points)
                length = space.put(np.array([halving.entries], np.uint32))
                halving.run(self._table, entries, length, sums)
                space.device.launch(f"{self._group.name}.encode_partials", points, sums, out)
                yield out
            space.end_slice()

    def _halving(self, points: int) -> Halving:
        windows = 256 // self._width
        return Halving(self._space, self._group, points * windows, windows.bit_length() - 1)

    def _need(self, points: int) -> int:
        halving = self._halving(points)
        results = (2 * self._group.point_bytes + 4) * halving.partials
        return halving.list_bytes + halving.scratch_bytes + results + 16 * ALIGNMENT

    def _widen(self) -> None:
        space, size = self._space, self._group.point_bytes
        digits = np.zeros((16, 2**16, 16), np.uint16)
        for window in range(16):
            digits[window, :, window] = np.arange(2**16)
        table, at = space.take(size * 2**20), 0
        with space.scope():
            for piece in self.encoded(space.put(digits), 2**20):
                self._decode(piece, table.part(at, piece.size))
                at += piece.size
        self._table, self._width = table, 16

    def _decode(self, encoded: Buffer, out: Buffer | None = None) -> Buffer:
        space, count, out = self._space, encoded.size // self._group.point_bytes, out or encoded
        with space.scope():
            faults = space.filled(8)
            space.device.launch(f"{self._group.name}.decode_points", count, encoded, out, faults, 0)
        return out


def _byte_table(base: Point) -> Iterator[Point]:
    for _ in range(32):
        *row, base = accumulate(repeat(base, 256), initial=type(base).identity())
        yield from row
