"""A proving key as a device uses it, and decoding its points from their file."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cuzk.backends.assignments import DeviceAssignment
from cuzk.backends.device import Buffer
from cuzk.backends.matrices import SIDES, Matrices
from cuzk.backends.points import Bases
from cuzk.backends.wires import DeviceWires
from cuzk.backends.workspace import Workspace
from cuzk.circuit.system import Assignment
from cuzk.groth16.parts import Part, Piece, Source, size_of
from cuzk.groth16.qap import Qap, group_of
from cuzk.groth16.reading import OpenList, Ring

_MOST_RUN_BYTES = 512 << 20
"""Of streamed points that are summed at once. Nothing hides the last run's sums."""


def table_bytes(qap: Qap) -> int:
    """An upper bound on what a DeviceKey allocates for the circuit."""
    size = 2 * qap.field.mask.nbytes * 7 + (qap.assignment_bytes if qap.referenced else 0)
    for placement in qap.placements:
        template = placement.template
        terms = sum(len(getattr(template, side).columns) for side in SIDES)
        size += placement.ports.nbytes + 2 * placement.first_row.nbytes
        size += 8 * terms + 24 * template.rows + 3 * template.coefficients.nbytes + 8192
    return size


class Home(NamedTuple):
    """The memory that a piece is loaded into."""

    memory: Buffer
    on_device: bool


class DeviceKey:
    def __init__(
        self,
        space: Workspace,
        qap: Qap,
        parts: dict[Part, Bases],
        reference: Assignment | None = None,
    ) -> None:
        """`reference` is the witness that a derived key's shifts come from, if it has one."""

        def put(array: NDArray[Any]) -> Buffer:
            space.between_slices()
            buffer = space.device.allocate(array.nbytes)
            space.device.upload(buffer, array)
            return buffer

        self.qap, self.parts = qap, parts
        queries = qap.queries.values()
        sets = {qap.field, *(each.bits for each in queries), *(each.elements for each in queries)}
        self._wires = {wires: DeviceWires(wires, put(wires.table())) for wires in sets}
        self.field = self._wires[qap.field]
        self.matrices = Matrices(qap.placements, self.field, put)
        self.reference = None
        if reference:
            qap.check(reference)
            self.reference = DeviceAssignment(put(reference.bits), put(reference.elements))

    def release(self) -> None:
        """Frees the points now, even if a traceback still refers to this key."""
        self.parts.clear()

    def wires(self, part: Part) -> DeviceWires:
        return self._wires[getattr(self.qap.queries[part.section], part.kind)]

    def read(
        self, space: Workspace, file: OpenList, ring: Ring, homes: Mapping[Piece, Home]
    ) -> None:
        """Loads these pieces of one list."""
        device, together = space.device, defaultdict(list)
        for piece in sorted(homes, key=lambda piece: piece.listed.start):
            together[piece.listed].append(piece)
        with space.scope(), ring.reading(space, file, list(together), lambda: False) as fetch:
            faults = space.filled(8)
            for pieces in together.values():
                with space.scope():
                    encoded = fetch()
                    for piece in pieces:
                        home, on_device = homes[piece]
                        out = home if on_device else space.take(home.size)
                        self.decode(space, piece, encoded, out, faults)
                        if not on_device:
                            device.follow(device.transfer(home, out, after=device.mark()))
                space.end_slice()
            _require_sound(space, file.source, faults)

    def decode(
        self, space: Workspace, piece: Piece, encoded: Buffer, out: Buffer, faults: Buffer
    ) -> None:
        """Counts in `faults` the points that are not on their curve."""
        (section, kind), launch = piece.part, space.device.launch
        name, shared = group_of(section).name, (len(piece.wires), encoded, out, faults)
        if section in self.qap.queries:
            other = Part(section, "elements" if kind == "bits" else "bits")
            tables = self.wires(piece.part).table, self.wires(other).table
            launch(f"{name}.decode_chosen_points", *shared, *tables, piece.wires.start)
        else:
            launch(f"{name}.decode_points", *shared, piece.wires.start)


@dataclass(frozen=True)
class StreamedPieces:
    """The end of a part, which is read from its file at every use."""

    key: DeviceKey
    file: OpenList
    ring: Ring
    pieces: Sequence[Piece]

    @property
    def count(self) -> int:
        return size_of(self.pieces) // self.file.source.section.point_bytes

    @contextmanager
    def runs(self, space: Workspace) -> Iterator[Iterator[Buffer]]:
        def decoded() -> Iterator[Buffer]:
            largest = max(piece.size for piece in self.pieces)
            room = min(_MOST_RUN_BYTES, space.free // 4, size_of(self.pieces))
            faults, run, used = space.filled(8), space.take(max(largest, room)), 0
            for piece in self.pieces:
                if used + piece.size > run.size:
                    yield run.part(0, used)
                    used = 0
                with space.scope():
                    self.key.decode(space, piece, fetch(), run.part(used, piece.size), faults)
                used += piece.size
            _require_sound(space, self.file.source, faults)
            yield run.part(0, used)

        spans = [piece.listed for piece in self.pieces]
        with space.scope(), self.ring.reading(space, self.file, spans, space.meanwhile) as fetch:
            yield decoded()


def _require_sound(space: Workspace, source: Source, faults: Buffer) -> None:
    count, index = space.device.download(faults)().view(np.uint32)
    if count:
        raise source.error(
            f"{source.path} is damaged: point {index:,} of its list {source.section.name} is "
            f"not on the curve (bad points in that list: {count:,})"
        )
