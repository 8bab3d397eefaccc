"""Derives a key from the .params file and the circuit alone.

A list of n points is transformed as a matrix of about √n by √n: first its columns, and then, after
a twiddle for each point, its rows. Columns are independent, so a device takes a few at a time from
one file to another, and a card of any size will do.
"""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cuzk.backends import point_vectors as vectors
from cuzk.backends.device import Buffer, Bytes
from cuzk.backends.ntt import SCALAR_BYTES, Transforms, fill_powers, root_of_unity
from cuzk.backends.point_columns import PointColumns
from cuzk.backends.point_vectors import SUM_BYTES, Powers
from cuzk.backends.workspace import Workspace
from cuzk.circuit.system import Placement, Words
from cuzk.field import R
from cuzk.groth16.derived.check import agrees
from cuzk.groth16.derived.file import DerivedKeyError, Origin, Progress, seal
from cuzk.groth16.derived.lists import Decoder, PointList, Runs
from cuzk.groth16.derived.work import Place, Work, peak_disk_bytes
from cuzk.groth16.keyfile import KeyFile
from cuzk.groth16.qap import Qap

log = logging.getLogger(__name__)

_MOST_TILE_POINTS, _FEWEST_TILES = 2**22, 8
_BYTES_A_TILE_POINT = 640
_LEAST_SPARE_BYTES = 64 << 20
"""Twice what one instance of the largest template takes."""

# Rough costs for each point of the domain, in scalings; and of the disk.
_ADDITIONS, _SHORT_SCALING, _COLUMNS, _CHECK = 0.25, 0.3, 0.6, 0.5
_BYTES_A_SECOND = 1e9


@dataclass(frozen=True)
class Outlook:
    seconds: float
    """For what is left, at the speed that the device has just shown."""
    peak_disk_bytes: int
    share_done: float
    """By earlier runs."""


def least_bytes(qap: Qap) -> int:
    """Of working memory."""
    return _kept_bytes(qap) + _LEAST_SPARE_BYTES


def derive(
    space: Workspace,
    ntt: Transforms,
    qap: Qap,
    key: KeyFile,
    origin: Origin,
    path: Path,
    announce: Callable[[Outlook], None] | None = None,
    progress: Progress | None = None,
) -> dict[str, float]:
    """Writes `path` once the result has passed its check. Returns the seconds of each step."""
    work, seconds = Work(path, origin), {}
    with work.opened() as start:
        job = _Derivation(space, ntt, qap, key, origin, work, progress)
        if announce:
            announce(job.outlook(start))
        for number, step in list(enumerate(job.steps))[start.step :]:
            began, job.step = time.perf_counter(), number
            step.run(start.done if number == start.step else 0)
            if step is job.steps[-1]:
                work.finish()
            else:
                work.end_step(number)
            seconds[step.name] = time.perf_counter() - began
            log.info("Step %d of %d took %.1f s.", number + 1, len(job.steps), seconds[step.name])
    return seconds


def _kept_bytes(qap: Qap) -> int:
    """The check's vector, or the sums for the wires that instances share."""
    return max(qap.vector_bytes, SUM_BYTES * sum(each.ports.size for each in qap.placements))


class _Step(NamedTuple):
    name: str
    run: Callable[[int], None]
    """From this many units done."""
    units: int
    cost: float


class _Batch(NamedTuple):
    placement: Placement
    columns: PointColumns
    instances: NDArray[np.intp]

    @property
    def rows(self) -> Runs:
        return Runs(self.placement.first_row[self.instances], self.placement.template.rows)


class _Derivation:
    def __init__(
        self,
        space: Workspace,
        ntt: Transforms,
        qap: Qap,
        key: KeyFile,
        origin: Origin,
        work: Work,
        progress: Progress | None,
    ) -> None:
        self._space, self._ntt, self._qap, self._origin, self._work = space, ntt, qap, origin, work
        self._progress, self._decoder = progress, Decoder(space)
        h = PointList(key.path, key.sections["h"])
        self._plain = {"h": h, "l": PointList(key.path, key.sections["l"], qap.circuit.inputs)}
        self._spare = space.free - _kept_bytes(qap)
        fitting = 1 << (self._spare // _BYTES_A_TILE_POINT).bit_length() - 1
        self._tile = min(_MOST_TILE_POINTS, fitting, -(-qap.domain // _FEWEST_TILES))

        self._bits = qap.domain.bit_length() - 1
        low, high = self._bits // 2, self._bits - self._bits // 2
        first = 1 << high, vectors.scalings_a_point(low) + _ADDITIONS + 1
        second = 1 << low, vectors.scalings_a_point(high) + _ADDITIONS
        k_first = partial(self._transform_columns, h, work.h, True)
        self.step = 0
        # K lives only in the scratch list, and until G is made, G's place holds its first pass.
        self.steps = [
            _Step("k_columns", k_first, first[0], first[1] + _SHORT_SCALING),
            _Step("k_rows", partial(self._transform_rows, work.h, work.scratch), *second),
            _Step("l", self._add_columns, qap.circuit.wires, _COLUMNS),
            _Step("g_columns", partial(self._transform_columns, h, work.scratch, False), *first),
            _Step("g_rows", partial(self._transform_rows, work.scratch, work.h), *second),
            _Step("check", self._check, 1, _CHECK),
        ]

    def outlook(self, start: Place) -> Outlook:
        done, scalings = self._share(*start), self._qap.domain * sum(s.cost for s in self.steps)
        seconds = scalings * self._seconds_a_scaling() + self._origin.size / _BYTES_A_SECOND
        return Outlook((1 - done) * seconds, peak_disk_bytes(self._origin), done)

    def _seconds_a_scaling(self) -> float:
        space, h = self._space, self._plain["h"]
        count = min(self._tile, max(1024, 4 * space.device.resident_threads("derive.scale_rows")))
        with space.scope():
            points = self._load(h, h.read(Runs.of(range(count))))
            scalars = space.take(SCALAR_BYTES * count)
            fill_powers(space, scalars, root_of_unity(28))
            vectors.scale(space, points, scalars)  # The first launch pays for setting it up.
            began = space.device.mark()
            vectors.scale(space, points, scalars)
            return max(0, space.device.mark().time() - began.time()) / count

    def _transform_columns(
        self, source: PointList, target: PointList, weighted: bool, done: int
    ) -> None:
        """Writes each column as a row. `weighted` first scales each point by its index."""
        space, n, bits = self._space, self._qap.domain, self._bits // 2
        with space.scope():
            roots = Powers.of(space, pow(root_of_unity(self._bits), -1, R), n, pow(n, -2, R))
            tiles = self._tiles(bits, done)
            with closing(source.read_ahead(runs for _, runs in tiles)) as pieces:
                for (columns, _), piece in zip(tiles, pieces, strict=True):
                    with space.scope():
                        points, width = self._load(source, piece), len(columns)
                        if weighted:
                            self._scale(points, "list_places", width, n >> bits, columns.start)
                        vectors.interpolate_columns(space, points, bits)
                        self._scale(points, "list_twiddles", width, bits, columns.start, *roots)
                        rows = Runs.of(range(columns.start << bits, columns.stop << bits))
                        encoded = vectors.encoded(space, points, bits, by_column=True)
                        self._store(target, rows, encoded, columns.stop)

    def _transform_rows(self, source: PointList, target: PointList, done: int) -> None:
        """The rows are the source's columns."""
        space, bits = self._space, self._bits - self._bits // 2
        tiles = self._tiles(bits, done)
        with closing(source.read_ahead(runs for _, runs in tiles)) as pieces:
            for (columns, runs), piece in zip(tiles, pieces, strict=True):
                with space.scope():
                    points = self._load(source, piece)
                    vectors.interpolate_columns(space, points, bits)
                    self._store(target, runs, vectors.encoded(space, points, bits), columns.stop)

    def _tiles(self, row_bits: int, done: int) -> list[tuple[range, Runs]]:
        count, width = self._qap.domain >> row_bits, max(1, self._tile >> row_bits)
        rows = count * np.arange(1 << row_bits)
        tiles = (range(low, min(low + width, count)) for low in range(done, count, width))
        return [(tile, Runs(rows + tile.start, len(tile))) for tile in tiles]

    def _add_columns(self, done: int) -> None:
        """L′, a stretch of wires at a time. A wire's column lies in the instance that owns it, and
        in those that have it as a port. Those may be anywhere, so they are summed beforehand."""
        space, k, plain = self._space, self._work.scratch, self._plain["l"]
        count, weights = self._qap.circuit.wires, self._origin.shift.weights
        stretches = [
            range(at, min(at + self._tile, count)) for at in range(done, count, self._tile)
        ]
        batches: dict[range, list[_Batch]] = {stretch: [] for stretch in stretches}
        for placement in self._qap.placements:
            template, starts = placement.template, placement.first_wire.astype(np.int64)
            own = range(template.ports, template.ports + template.wires)
            columns = PointColumns(template, weights, own)
            for stretch in stretches:
                overlap = (starts < stretch.stop) & (starts + template.wires > stretch.start)
                batches[stretch] += self._batches(placement, columns, np.flatnonzero(overlap))
        with (
            space.scope(),
            closing(plain.read_ahead(map(Runs.of, stretches))) as pieces,
            closing(k.read_ahead(b.rows for each in batches.values() for b in each)) as rows,
        ):
            ports, port_sums = self._sum_ports()
            for stretch, piece in zip(stretches, pieces, strict=True):
                with space.scope():
                    points = self._load(plain, piece)
                    for placement, columns, instances in batches[stretch]:
                        with space.scope():
                            sums = columns.sum(space, self._decoder.put(k, next(rows)))
                            starts = placement.first_wire[instances].astype(np.int64)
                            vectors.add_columns(space, points, sums, starts - stretch.start)
                    low, end = np.searchsorted(ports, [stretch.start, stretch.stop])
                    targets = ports[low:end] - stretch.start
                    entries = np.arange(low, end, dtype=np.uint32)
                    vectors.add_rows(space, points, 1, targets, port_sums, entries)
                    encoded = vectors.encoded(space, points)
                    self._store(self._work.l, Runs.of(stretch), encoded, stretch.stop)
                space.end_slice()

    def _sum_ports(self) -> tuple[Words, Buffer]:
        """The wires that are ports, and each one's sum, in the caller's scope."""
        space, k, placements = self._space, self._work.scratch, self._qap.placements
        ports = np.unique(np.concatenate([each.ports.ravel() for each in placements]))
        totals = space.filled(SUM_BYTES * len(ports))
        batches: list[_Batch] = []
        for placement in placements:
            template, instances = placement.template, np.arange(len(placement.first_row))
            columns = PointColumns(template, self._origin.shift.weights, range(template.ports))
            batches += self._batches(placement, columns, instances)
        with closing(k.read_ahead(batch.rows for batch in batches)) as pieces:
            for batch, piece in zip(batches, pieces, strict=True):
                with space.scope():
                    sums = batch.columns.sum(space, self._decoder.put(k, piece))
                    ranks = np.searchsorted(ports, batch.placement.ports[batch.instances].T.ravel())
                    order = np.argsort(ranks).astype(np.uint32)
                    vectors.add_rows(space, totals, 1, ranks[order], sums, order)
        return ports, totals

    def _batches(
        self, placement: Placement, columns: PointColumns, instances: NDArray[np.intp]
    ) -> Iterator[_Batch]:
        if not columns.empty:
            most = max(1, (self._spare // 2 - columns.list_bytes) // columns.instance_bytes)
            for low in range(0, len(instances), most):
                yield _Batch(placement, columns, instances[low : low + most])

    def _check(self, _: int) -> None:
        work, weights = self._work, self._origin.shift.weights
        seal(work.draft, self._origin)
        lists = self._plain, {"h": work.h, "l": work.l}
        if not agrees(self._space, self._ntt, self._qap, weights, *lists, self._tile, self._report):
            raise DerivedKeyError(
                f"the derived key does not agree with {self._plain['h'].path}: the device, its "
                "memory or the disk is at fault"
            )

    def _load(self, source: PointList, piece: Bytes) -> Buffer:
        points = self._space.take(SUM_BYTES * len(piece))
        with self._space.scope():
            vectors.spread(self._space, self._decoder.put(source, piece), points)
        return points

    def _scale(self, points: Buffer, lister: str, *arguments: Buffer | int) -> None:
        space, count = self._space, points.size // SUM_BYTES
        with space.scope():
            scalars = space.take(SCALAR_BYTES * count)
            space.device.launch(f"derive.{lister}", count, scalars, *arguments)
            vectors.scale(space, points, scalars)

    def _store(self, target: PointList, runs: Runs, encoded: Buffer, done: int) -> None:
        download = self._space.device.download(encoded)

        def store() -> None:
            self._decoder.require_sound()
            target.write(runs, download())

        self._work.write(store, Place(self.step, done))
        self._report(done)

    def _report(self, done: float) -> None:
        if self._progress:
            self._progress(int(self._origin.size * self._share(self.step, done)), self._origin.size)

    def _share(self, step: int, done: float) -> float:
        costs = [each.cost for each in self.steps]
        return (sum(costs[:step]) + costs[step] * done / self.steps[step].units) / sum(costs)
