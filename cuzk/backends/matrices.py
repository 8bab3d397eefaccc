"""A circuit's matrices on a device: products with an assignment, and with weights on the rows."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from cuzk.backends.assignments import DeviceAssignment
from cuzk.backends.device import Argument, Buffer
from cuzk.backends.ntt import RADIX, SCALAR_BYTES
from cuzk.backends.wires import DeviceWires
from cuzk.backends.workspace import Workspace
from cuzk.circuit.system import Matrix, Placement, Template, Words
from cuzk.field import from_scalars, to_scalars

Side = Literal["a", "b", "c"]
SIDES: tuple[Side, ...] = ("a", "b", "c")
Put = Callable[[NDArray[Any]], Buffer]
_LONG_ROW = 24
_THREADS_THAT_FILL_A_CARD = 2**19


class Matrices:
    """A circuit's rows, ready to be evaluated. An assignment comes as its windows, and rows that
    belong to no instance are left as they are."""

    def __init__(self, placements: Sequence[Placement], field: DeviceWires, put: Put) -> None:
        self._rows = [_Rows(placement, field, put) for placement in placements]

    def evaluate(
        self, space: Workspace, z: Iterable[DeviceAssignment], *outs: tuple[Side, Buffer]
    ) -> None:
        """Writes the values of each of these sides."""
        for window in z:
            for side, out in outs:
                for rows in self._rows:
                    rows.evaluate(space, side, window, out)

    def cross(
        self,
        space: Workspace,
        z: Iterable[DeviceAssignment],
        x: Buffer,
        y: Buffer,
        reference: DeviceAssignment | None = None,
        pair: tuple[int, int] = (0, 0),
    ) -> None:
        """x = ((a - pair[0])·y + (b - pair[1])·x) / RADIX, with the rows taken on z - reference."""
        with space.scope():
            subtracted = (reference.bits, reference.elements) if reference else (None, None)
            arguments = x, y, space.put(to_scalars(pair)), *subtracted
            for window in z:
                for rows in self._rows:
                    rows.cross(space, window, *arguments)


class _Rows:
    """One template's instances."""

    def __init__(self, placement: Placement, field: DeviceWires, put: Put) -> None:
        template = placement.template
        table, renumbered = _coefficient_table(template)
        self._placement, self._field, self._table = placement, field, put(table)
        arrays = placement.first_row, placement.first_wire, placement.ports
        self._by_instance = [put(np.ascontiguousarray(array)) for array in arrays]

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

    def evaluate(self, space: Workspace, side: Side, z: DeviceAssignment, out: Buffer) -> None:
        lists, *matrix = self._sides[side]
        self._launch(space, "matrix.evaluate_rows", lists, z, out, *matrix)

    def cross(self, space: Workspace, z: DeviceAssignment, *arguments: Argument) -> None:
        matrices = *self._sides["a"][1:], *self._sides["b"][1:]
        self._launch(space, "matrix.cross_rows", self._crossed, z, *arguments, *matrices)

    def _launch(
        self,
        space: Workspace,
        kernel: str,
        lists: Sequence[Buffer],
        z: DeviceAssignment,
        *arguments: Argument,
    ) -> None:
        count, window = len(self._placement.first_row), z.window
        instances = window.instances.get(self._placement) if window else range(count)
        if not instances:
            return
        own = [each.part(each.size // count * instances.start) for each in self._by_instance]
        first, skipped = (window.first, window.stretch.start - window.first) if window else (0, 0)
        for rows, listed, team in _teams(space, lists, len(instances)):
            space.device.launch(
                kernel,
                listed * len(instances) * max(team, 1),
                *arguments,
                *(rows, listed, len(instances), team),
                self._table,
                *own,
                self._placement.template.ports,
                *(self._field.table, z.bits, z.elements, first, skipped),
            )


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
    table = to_scalars(value * form for value in [1, *values] for form in (1, -1, RADIX))
    renumbered = [0 if value == 1 else index for index, value in enumerate(values, 1)]
    return table, np.array(renumbered, np.uint32)


def _starts(counts: NDArray[Any]) -> Words:
    return np.concatenate([[0], np.cumsum(counts)]).astype(np.uint32)
