"""A circuit's matrices on a device: products with an assignment, and with weights on the rows."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from cuzk.backends.device import Buffer
from cuzk.backends.ntt import RADIX, SCALAR_BYTES
from cuzk.backends.wires import DeviceWires, WireSet
from cuzk.backends.workspace import Workspace
from cuzk.circuit.system import Assignment, Matrix, Placement, Template, Words
from cuzk.field import from_scalars, to_scalars

Side = Literal["a", "b", "c"]
SIDES: tuple[Side, ...] = ("a", "b", "c")
Weights = Mapping[Side, int]
"""Of a sum of the matrices."""
Put = Callable[[NDArray[Any]], Buffer]
_LONG_ROW = 24
_WINDOWS = 64
_THREADS_THAT_FILL_A_CARD = 2**19


@dataclass(frozen=True)
class DeviceAssignment:
    bits: Buffer
    elements: Buffer
    window: range | None = None
    """The wires that `elements` covers, if not all."""


def window_wires(field: WireSet) -> int:
    return 32 * -(-len(field.mask) // _WINDOWS)


def windows(space: Workspace, field: WireSet, z: Assignment) -> Iterator[DeviceAssignment]:
    """An assignment that is too large for the device, a stretch of wires at a time and in order.
    Their memory is in the caller's scope."""
    step, words = window_wires(field), len(field.mask)
    bits, room = space.put(z.bits), space.take(SCALAR_BYTES * min(step, len(field)))
    for low in range(0, 32 * words, step):
        first, end = field.before[[low // 32, min((low + step) // 32, words)]]
        space.upload(room, z.elements[first:end])
        yield DeviceAssignment(bits, room, range(low, low + step))
        space.end_slice()


class Rows:
    """One template's instances, ready to have their rows evaluated."""

    def __init__(self, placement: Placement, put: Put) -> None:
        template = placement.template
        table, renumbered = _coefficient_table(template)
        self._placement, self._table = placement, put(table)
        arrays = placement.first_row, placement.first_wire, placement.ports
        self._by_instance = [put(np.ascontiguousarray(array)) for array in arrays]
        self._reach: list[range] = []

        def by_length(lengths: Words) -> list[Buffer]:
            long = lengths >= _LONG_ROW
            return [put(np.flatnonzero(kind).astype(np.uint32)) for kind in (~long, long)]

        self._sides, lengths = {}, {}
        for side in SIDES:
            matrix: Matrix = getattr(template, side)
            lengths[side] = np.diff(matrix.row_starts)
            terms = np.stack([matrix.columns, renumbered[matrix.coefficients]], axis=1)
            self._sides[side] = by_length(lengths[side]), put(matrix.row_starts), put(terms)
        self._crossed = by_length(np.maximum(lengths["a"], lengths["b"]))

    def evaluate(
        self, space: Workspace, side: Side, field: DeviceWires, z: DeviceAssignment, out: Buffer
    ) -> None:
        """Writes the value of each row, or adds a later window's share of it."""
        lists, *matrix = self._sides[side]
        count, window = (
            len(self._placement.first_row),
            z.window or range(32 * len(field.wires.mask)),
        )
        instances = self._instances_in(window, field.wires) if z.window else range(count)
        if not instances:
            return
        own = [each.part(each.size // count * instances.start) for each in self._by_instance]
        for rows, listed, team in _teams(space, lists, len(instances)):
            space.device.launch(
                "matrix.evaluate_rows",
                listed * len(instances) * max(team, 1),
                *(out, rows, listed, len(instances), team),
                *matrix,
                self._table,
                *own,
                self._placement.template.ports,
                *(field.table, z.bits, z.elements, window.start, len(window)),
            )

    def cross(
        self,
        space: Workspace,
        field: DeviceWires,
        z: DeviceAssignment,
        shift: Buffer,
        x: Buffer,
        y: Buffer,
    ) -> None:
        """x = ((a - shift[0])·y + (b - shift[1])·x) / RADIX, on each row. `z` must be whole."""
        instances = len(self._placement.first_row)
        for rows, listed, team in _teams(space, self._crossed, instances):
            space.device.launch(
                "matrix.cross_rows",
                listed * instances * max(team, 1),
                *(x, y, shift, rows, listed, instances, team),
                *(*self._sides["a"][1:], *self._sides["b"][1:], self._table),
                *self._by_instance,
                self._placement.template.ports,
                *(field.table, z.bits, z.elements),
            )

    def _instances_in(self, window: range, field: WireSet) -> range:
        """From the first to the last instance that has a wire in the window."""
        step = window_wires(field)
        if not self._reach:
            placement, count = self._placement, len(self._placement.first_row)
            touched = np.zeros((count, _WINDOWS + 1), bool)
            np.put_along_axis(touched, placement.ports // step, True, axis=1)
            for own in range(0, placement.template.wires + step, step):
                wire = placement.first_wire + max(0, min(own, placement.template.wires - 1))
                touched[np.arange(count), wire // step] = True
            found = map(np.flatnonzero, touched.T)
            self._reach = [
                range(each[0], each[-1] + 1) if len(each) else range(0) for each in found
            ]
        return self._reach[window.start // step]


def _teams(
    space: Workspace, lists: Sequence[Buffer], instances: int
) -> Iterator[tuple[Buffer, int, int]]:
    """The short rows and the long ones, with their number and how many lanes share one. Where long
    rows are few, a card would otherwise wait for each term in turn."""
    short, long = lists
    idle = _THREADS_THAT_FILL_A_CARD // max(1, long.size // 4 * instances)
    yield short, short.size // 4, 0
    yield long, long.size // 4, min(space.device.lanes, 1 << max(0, idle.bit_length() - 1))


def add_columns(
    space: Workspace, placement: Placement, side: Side, row_weights: Buffer, out: Buffer
) -> None:
    """out[wire] += Σ row_weights[row]·matrix[row, wire], over this placement's rows."""
    template, instances = placement.template, len(placement.first_row)
    matrix: Matrix = getattr(template, side)
    columns = template.ports + template.wires
    table, renumbered = _coefficient_table(template)
    rows = np.repeat(np.arange(template.rows, dtype=np.uint32), np.diff(matrix.row_starts))
    by_column = np.argsort(matrix.columns, kind="stable")
    terms = np.stack([rows, renumbered[matrix.coefficients]], axis=1)[by_column]
    column_starts = _starts(np.bincount(matrix.columns, minlength=columns))
    wires, uses = np.unique(placement.ports, return_counts=True)
    by_wire = np.argsort(placement.ports, axis=None).astype(np.uint32)
    with space.scope():
        port_sums = space.take(SCALAR_BYTES * placement.ports.size)
        arrays: tuple[NDArray[Any], ...] = (
            column_starts,
            terms,
            table,
            placement.first_row,
            placement.first_wire,
        )
        space.device.launch(
            "matrix.weigh_columns",
            instances * columns,
            out,
            port_sums,
            columns,
            *map(space.put, arrays),
            template.ports,
            row_weights,
        )
        lists = map(space.put, (wires, _starts(uses), by_wire))
        space.device.launch("matrix.gather_ports", len(wires), out, port_sums, *lists)


def _coefficient_table(template: Template) -> tuple[NDArray[np.uint64], Words]:
    """The Coefficients of matrix.cu, which start with one, and each old index's new one."""
    values = from_scalars(template.coefficients)
    table = to_scalars(value * form for value in [1, *values] for form in (1, RADIX))
    renumbered = [0 if value == 1 else index for index, value in enumerate(values, 1)]
    return table, np.array(renumbered, np.uint32)


def _starts(counts: NDArray[Any]) -> Words:
    return np.concatenate([[0], np.cumsum(counts)]).astype(np.uint32)
