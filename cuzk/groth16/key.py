"""A proving key as a device uses it, and loading one from its file.

Each list of wires' points is kept as two parts, the bit wires' and the field wires', since the two
are summed in different ways. A part lies on the device, or on the host from where it is streamed.
"""

from collections.abc import Collection
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cuzk.backends.device import Buffer
from cuzk.backends.matrices import SIDES, Rows
from cuzk.backends.points import Bases
from cuzk.backends.wires import DeviceWires, WireSet
from cuzk.backends.workspace import Workspace
from cuzk.errors import KeyFileError
from cuzk.groth16.keyfile import KeyFile, Section
from cuzk.groth16.qap import Qap, group_of
from cuzk.groth16.reading import read_ahead

_READ_BYTES = 32 << 20


class Part(NamedTuple):
    section: str
    kind: Literal["bits", "elements"] = "elements"


def part_sizes(qap: Qap, sections: Collection[str]) -> dict[Part, int]:
    """Bytes of each part, from the most to the least worth keeping on the device: bit wires' points
    are read once for a whole batch."""
    counts = {Part(name): len(query.elements) for name, query in qap.queries.items()}
    counts[Part("h")] = qap.quotient_points
    counts |= {Part(name, "bits"): len(query.bits) for name, query in qap.queries.items()}
    return {
        part: count * group_of(part.section).point_bytes
        for part, count in counts.items()
        if part.section in sections
    }


def table_bytes(qap: Qap) -> int:
    """An upper bound on what a DeviceKey allocates for the circuit."""
    size = 2 * qap.field.mask.nbytes * 7
    for placement in qap.placements:
        template = placement.template
        terms = sum(len(getattr(template, side).columns) for side in SIDES)
        size += placement.ports.nbytes + 2 * placement.first_row.nbytes
        size += 8 * terms + 24 * template.rows + 2 * template.coefficients.nbytes + 8192
    return size


class DeviceKey:
    def __init__(self, space: Workspace, qap: Qap, parts: dict[Part, Bases]) -> None:
        """The parts have their memory, and `read` fills it."""

        def put(array: NDArray[Any]) -> Buffer:
            buffer = space.device.allocate(array.nbytes)
            space.device.upload(buffer, array)
            return buffer

        self.qap, self.parts = qap, parts
        self.rows = [Rows(placement, put) for placement in qap.placements]
        queries = qap.queries.values()
        sets = {qap.field, *(each.bits for each in queries), *(each.elements for each in queries)}
        self._wires = {wires: DeviceWires(wires, put(wires.table())) for wires in sets}
        self.field = self._wires[qap.field]

    def release(self) -> None:
        """Frees the points now, even if a traceback still refers to this key."""
        self.parts.clear()

    def wires(self, part: Part) -> DeviceWires:
        return self._wires[getattr(self.qap.queries[part.section], part.kind)]

    def read(self, space: Workspace, file: KeyFile, parts: Collection[Part]) -> None:
        """Decodes these parts from the file, checking that each point is on its curve."""
        for section in file.sections.values():
            if wanted := [part for part in parts if part.section == section.name]:
                with space.scope():
                    faults = space.filled(8)
                    self._read_section(space, file, section, wanted, faults)
                    count, index = space.device.download(faults)().view(np.uint32)
                if count:
                    raise KeyFileError(
                        f"{file.path} is damaged: point {index:,} of its list {section.name} is "
                        f"not on the curve (bad points in that list: {count:,})"
                    )

    def _read_section(
        self, space: Workspace, file: KeyFile, section: Section, parts: list[Part], faults: Buffer
    ) -> None:
        device, size, name = space.device, section.point_bytes, group_of(section.name).name
        step = max(32, min(_READ_BYTES, space.free // 4) // size // 32 * 32)
        query = self.qap.queries.get(section.name)
        if query is None:
            wires = points = [*range(0, section.count, step), section.count]
        else:
            end = 32 * len(self.qap.field.mask)
            wires = [*range(0, end, step), end]
            points = [_rank(query.bits, wire) + _rank(query.elements, wire) for wire in wires]

        offsets = [section.offset + size * point for point in points]
        pieces = read_ahead(file.path, offsets, space.between_slices)
        for (low, high), piece in zip(pairwise(wires), pieces, strict=True):
            with space.scope():
                encoded = space.put(piece)
                for part in parts:
                    first, last = low, high
                    if query is not None:
                        chosen = self.wires(part)
                        first, last = _rank(chosen.wires, low), _rank(chosen.wires, high)
                    bases = self.parts[part]
                    home = (bases.on_host or [bases.memory])[0].part(
                        size * first, size * (last - first)
                    )
                    out = home if bases.resident else space.take(home.size)
                    if query is None:
                        device.launch(
                            f"{name}.decode_points", high - low, encoded, out, faults, low
                        )
                    else:
                        other = Part(part.section, "elements" if part.kind == "bits" else "bits")
                        tables = chosen.table, self.wires(other).table
                        kernel = f"{name}.decode_chosen_points"
                        device.launch(kernel, high - low, encoded, out, faults, *tables, low)
                    if not bases.resident:
                        device.follow(device.transfer(home, out, after=device.mark()))
            space.end_slice()


def _rank(wires: WireSet, wire: int) -> int:
    return int(wires.before[wire // 32])
