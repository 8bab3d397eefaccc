"""The steps that make a derived key's lists of wires' points: sums over a matrix's columns."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cuzk.backends import point_vectors as vectors
from cuzk.backends.device import Buffer
from cuzk.backends.matrices import Side
from cuzk.backends.point_columns import PointColumns
from cuzk.backends.point_vectors import SUM_BYTES
from cuzk.circuit.system import Placement, Words
from cuzk.groth16.derived.lists import PointList, Runs
from cuzk.groth16.derived.tiles import Tiles
from cuzk.groth16.fold import Copies


class _Batch(NamedTuple):
    placement: Placement
    columns: PointColumns
    instances: NDArray[np.intp]

    @property
    def rows(self) -> Runs:
        return Runs(self.placement.first_row[self.instances], self.placement.template.rows)


@dataclass(frozen=True)
class ColumnSums:
    """For each wire, Σ matrix[row, wire]·points[row], over one side of these placements."""

    tiles: Tiles
    wires: int
    placements: Sequence[Placement]
    side: Side
    points: PointList

    def add(self, source: PointList, target: PointList, done: int) -> None:
        """target = source + the sums, a stretch of wires at a time.

        A wire's column lies in the instance that owns it, and in those that have it as a port.
        Those may be anywhere, so they are summed beforehand.
        """
        tiles, space, stretches = (
            self.tiles,
            self.tiles.space,
            self.tiles.stretches(source, done, self.wires),
        )
        batches: dict[range, list[_Batch]] = {stretch: [] for stretch in stretches}
        for placement in self.placements:
            template, starts = placement.template, placement.first_wire.astype(np.int64)
            own = range(template.ports, template.ports + template.wires)
            columns = PointColumns(template, self.side, own)
            for stretch in stretches:
                overlap = (starts < stretch.stop) & (starts + template.wires > stretch.start)
                batches[stretch] += self._batches(placement, columns, np.flatnonzero(overlap))
        wanted = (batch.rows for each in batches.values() for batch in each)
        with (
            space.scope(),
            closing(source.read_ahead(map(Runs.of, stretches))) as pieces,
            closing(self.points.read_ahead(wanted)) as rows,
        ):
            ports, port_sums = self._sum_ports()
            for stretch, piece in zip(stretches, pieces, strict=True):
                with space.scope():
                    points = tiles.load(source, piece)
                    for placement, columns, instances in batches[stretch]:
                        with space.scope():
                            sums = columns.sum(space, tiles.decoder.put(self.points, next(rows)))
                            starts = placement.first_wire[instances].astype(np.int64)
                            vectors.add_columns(space, points, sums, starts - stretch.start)
                    low, end = np.searchsorted(ports, [stretch.start, stretch.stop])
                    targets = ports[low:end] - stretch.start
                    entries = np.arange(low, end, dtype=np.uint32)
                    vectors.add_rows(space, points, 1, targets, port_sums, entries)
                    encoded = vectors.encoded(space, points)
                    tiles.store(source, target, Runs.of(stretch), encoded, stretch.stop)
                space.end_slice()

    def _sum_ports(self) -> tuple[Words, Buffer]:
        """The wires that are ports, and each one's sum, in the caller's scope."""
        space = self.tiles.space
        ports = np.unique(np.concatenate([each.ports.ravel() for each in self.placements]))
        totals = space.filled(SUM_BYTES * len(ports))
        batches: list[_Batch] = []
        for placement in self.placements:
            template, instances = placement.template, np.arange(len(placement.first_row))
            columns = PointColumns(template, self.side, range(template.ports))
            batches += self._batches(placement, columns, instances)
        with closing(self.points.read_ahead(batch.rows for batch in batches)) as pieces:
            for batch, piece in zip(batches, pieces, strict=True):
                with space.scope():
                    sums = batch.columns.sum(space, self.tiles.decoder.put(self.points, piece))
                    ranks = np.searchsorted(ports, batch.placement.ports[batch.instances].T.ravel())
                    order = np.argsort(ranks).astype(np.uint32)
                    vectors.add_rows(space, totals, 1, ranks[order], sums, order)
        return ports, totals

    def _batches(
        self, placement: Placement, columns: PointColumns, instances: NDArray[np.intp]
    ) -> Iterator[_Batch]:
        if not columns.empty:
            room = self.tiles.spare_bytes // 2 - columns.list_bytes
            most = max(1, room // columns.instance_bytes)
            for low in range(0, len(instances), most):
                yield _Batch(placement, columns, instances[low : low + most])


def copy_list(tiles: Tiles, wires: int, source: PointList, target: PointList, done: int) -> None:
    """The target takes the points of its own wires."""
    stretches = tiles.stretches(source, done, wires)
    with closing(source.read_ahead(map(Runs.of, stretches))) as pieces:
        for stretch, piece in zip(stretches, pieces, strict=True):
            with tiles.space.scope():
                tiles.decoder.put(source, piece)  # A damaged point must not reach the draft.
            tiles.store(source, target, Runs.of(stretch), piece.ravel(), stretch.stop)
            tiles.space.end_slice()


def sum_copies_in_g2(
    tiles: Tiles, copies: Copies, source: PointList, target: PointList, done: int
) -> None:
    """Writes the sum of each class's points in the place of its first instance's."""
    (classes, size), space = copies.first_wires.shape, tiles.space
    most = max(1, tiles.points // (2 * size * copies.wires))
    batches = [slice(low, min(low + most, classes)) for low in range(done, classes, most)]
    wanted = (Runs(copies.first_wires[batch].T.ravel(), copies.wires) for batch in batches)
    with closing(source.read_ahead(wanted)) as pieces:
        for batch, piece in zip(batches, pieces, strict=True):
            with space.scope():
                encoded = vectors.encoded_sums_in_g2(space, tiles.decoder.put(source, piece), size)
                originals = Runs(copies.first_wires[batch, 0], copies.wires)
                tiles.store(source, target, originals, encoded, batch.stop)
            space.end_slice()
