"""Derives a key from the .params file and the circuit alone, in steps that can be resumed."""

import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from cuzk.backends import point_vectors as vectors
from cuzk.backends.matrices import Side
from cuzk.backends.ntt import SCALAR_BYTES, Transforms, fill_powers, root_of_unity
from cuzk.backends.point_vectors import SUM_BYTES
from cuzk.backends.workspace import Workspace
from cuzk.circuit.system import Assignment
from cuzk.groth16.derived.check import Check, check_bytes
from cuzk.groth16.derived.columns import ColumnSums, copy_list, sum_copies_in_g2
from cuzk.groth16.derived.file import (
    DerivedKeyError,
    Origin,
    Progress,
    open_derived,
    read_reference,
    seal,
)
from cuzk.groth16.derived.lists import Decoder, PointList, Runs
from cuzk.groth16.derived.reference import Shifts
from cuzk.groth16.derived.tiles import Tiles
from cuzk.groth16.derived.transforms import PointTransforms
from cuzk.groth16.derived.work import MOST_TILE_POINTS, Place, Work
from cuzk.groth16.keyfile import KeyFile
from cuzk.groth16.qap import Qap, qap_of

log = logging.getLogger(__name__)

_FEWEST_TILES = 8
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
    reference: Assignment | None,
    path: Path,
    announce: Callable[[Outlook], None] | None = None,
    progress: Progress | None = None,
) -> dict[str, float]:
    """Writes `path` once the result has passed its check, and until then leaves any file there
    alone. `qap` has the new key's form. Returns the seconds of each step."""
    work, seconds = Work(path, origin, qap, reference), {}
    with work.opened() as start:
        job = _Derivation(space, ntt, qap, key, origin, reference, work, progress)
        if announce:
            announce(job.outlook(start))
        for number, step in list(enumerate(job.steps))[start.step :]:
            began, job.tiles.step = time.perf_counter(), number
            step.run(start.done if number == start.step else 0)
            if step is job.steps[-1]:
                work.finish()
            else:
                work.end_step(number)
            seconds[step.name] = time.perf_counter() - began
            log.info("Step %d of %d took %.1f s.", number + 1, len(job.steps), seconds[step.name])
    return seconds


def _kept_bytes(qap: Qap) -> int:
    """The check's vectors, or the sums for the wires that instances share."""
    return max(check_bytes(qap), SUM_BYTES * sum(each.ports.size for each in qap.placements))


class _Step(NamedTuple):
    name: str
    run: Callable[[int], None]
    """From this many units done."""
    units: int
    cost: float


class _Derivation:
    def __init__(
        self,
        space: Workspace,
        ntt: Transforms,
        qap: Qap,
        key: KeyFile,
        origin: Origin,
        reference: Assignment | None,
        work: Work,
        progress: Progress | None,
    ) -> None:
        self._space, self._ntt, self._qap, self._origin, self._work = space, ntt, qap, origin, work
        self._reference, self._progress = reference, progress
        self._plain = {"h": PointList(key.path, key.sections["h"])}
        for name in qap.own_queries:
            wires = qap_of(qap.circuit).queries[name].wires()
            self._plain[name] = PointList(key.path, key.sections[name], wires)
        spare = space.free - _kept_bytes(qap)
        fitting = 1 << (spare // _BYTES_A_TILE_POINT).bit_length() - 1
        points = min(MOST_TILE_POINTS, fitting, -(-qap.domain // _FEWEST_TILES))
        self.tiles = Tiles(space, Decoder(space), work, points, spare, self._report)
        self._transforms = PointTransforms(self.tiles, qap.domain)
        self.steps = [*self._shifting(), *self._folding(), _Step("check", self._check, 1, _CHECK)]

    def outlook(self, start: Place) -> Outlook:
        done, scalings = self._share(*start), self._qap.domain * sum(s.cost for s in self.steps)
        seconds = scalings * self._seconds_a_scaling() + self._origin.size / _BYTES_A_SECOND
        return Outlook((1 - done) * seconds, self._work.peak_disk_bytes, done)

    def _shifting(self) -> Iterator[_Step]:
        """The steps that make G and L′. Each side's points for the rows are made in the scratch
        list, and added to L′ before the next side's."""
        work, passes, qap, h = self._work, self._transforms, self._qap, self._plain["h"]
        g, scratch, wires = work.lists["h"], work.scratch, qap.circuit.wires
        low, high = passes.low, passes.high
        columns, rows = (vectors.scalings_a_point(bits) + _ADDITIONS for bits in (low, high))

        def add(side: Side, source: PointList) -> _Step:
            sums = ColumnSums(self.tiles, wires, qap.placements, side, scratch)
            return _Step(f"{side}_sums", partial(sums.add, source, work.unfolded), wires, _COLUMNS)

        begin, finish = passes.begin_inverse, passes.finish_inverse
        weighed = columns + 1 + _SHORT_SCALING
        yield _Step("c_columns", partial(begin, h, scratch, True), 1 << high, weighed)
        yield _Step("c_rows", partial(finish, scratch, scratch, high), 1 << low, rows)
        yield add("c", self._plain["l"])
        yield _Step("g_columns", partial(begin, h, scratch, False), 1 << high, columns + 1)
        yield _Step("g_rows", partial(finish, scratch, g, high), 1 << low, rows)
        if self._reference is None:  # The other two sides' points would all be at infinity.
            return
        crossed: dict[Side, Side] = {"a": "b", "b": "a"}
        for side, other in crossed.items():
            first = partial(self._begin_theta, self._reference, other)
            second, third = (
                partial(passes.continue_theta, scratch),
                partial(finish, scratch, scratch, low),
            )
            yield _Step(f"{side}_columns", first, 1 << high, weighed)
            yield _Step(f"{side}_rows", second, 1 << low, 2 * rows + 1 + _SHORT_SCALING)
            yield _Step(f"{side}_columns_back", third, 1 << high, columns)
            yield add(side, work.unfolded)

    def _folding(self) -> Iterator[_Step]:
        """L comes first, because the later lists lie over its unfolded points."""
        qap, tiles, wires = self._qap, self.tiles, self._qap.circuit.wires
        for name, fold in qap.folded_lists.items():
            source = self._work.unfolded if name == "l" else self._plain[name]
            lists = source, self._work.lists[name]
            if name == "b_g2":
                yield _Step(name, partial(copy_list, tiles, wires, *lists), wires, _COLUMNS)
                continue
            terms = sum(len(p.first_row) * len(p.template.a.columns) for p in fold.placements)
            sums = ColumnSums(tiles, wires, fold.placements, "a", source)
            cost = _COLUMNS + terms / qap.domain
            yield _Step(f"fold_{name}", partial(sums.add, *lists), wires, cost)
        for number, copies in enumerate(qap.fold.copies if qap.fold else ()):
            run = partial(
                sum_copies_in_g2, tiles, copies, self._plain["b_g2"], self._work.lists["b_g2"]
            )
            yield _Step(f"copies_{number}", run, len(copies.first_wires), _ADDITIONS)

    def _begin_theta(self, reference: Assignment, side: Side, done: int) -> None:
        space, work = self._space, self._work
        with space.scope():
            shifts = space.take(self._qap.vector_bytes)
            with space.scope():
                Shifts(space, self._qap, reference).write(side, shifts)
            self._transforms.begin_theta(work.lists["h"], work.scratch, shifts, done)

    def _check(self, _: int) -> None:
        """Of what the file holds, its reference witness included."""
        work = self._work
        work.drop_scratch()
        seal(work.draft, self._origin, self._reference)
        reference = read_reference(open_derived(work.draft))
        if not Check(self.tiles, self._ntt, self._qap, reference, self._plain, work.lists).agrees():
            raise DerivedKeyError(
                f"the derived key does not agree with {self._plain['h'].path}: the device, its "
                "memory or the disk is at fault"
            )

    def _seconds_a_scaling(self) -> float:
        space, h = self._space, self._plain["h"]
        count = max(1024, 4 * space.device.resident_threads("derive.scale_rows"))
        count = min(self.tiles.points, count)
        with space.scope():
            points = self.tiles.load(h, h.read(Runs.of(range(count))))
            scalars = space.take(SCALAR_BYTES * count)
            fill_powers(space, scalars, root_of_unity(28))
            vectors.scale(space, points, scalars)  # The first launch pays for setting it up.
            began = space.device.mark()
            vectors.scale(space, points, scalars)
            return max(0, space.device.mark().time() - began.time()) / count

    def _report(self, done: float) -> None:
        if self._progress:
            size = self._origin.size
            self._progress(int(size * self._share(self.tiles.step, done)), size)

    def _share(self, step: int, done: float) -> float:
        costs = [each.cost for each in self.steps]
        return (sum(costs[:step]) + costs[step] * done / self.steps[step].units) / sum(costs)
