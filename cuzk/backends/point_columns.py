"""One of a template's matrices, times points on its rows or powers on its wires."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cuzk.backends.device import Buffer
from cuzk.backends.matrices import Side
from cuzk.backends.ntt import RADIX
from cuzk.backends.point_vectors import NEGATED, SUM_BYTES, Powers, add_rows, scale_rows, spread
from cuzk.backends.points import G1
from cuzk.backends.workspace import Workspace
from cuzk.circuit.system import Matrix, Placement, Template
from cuzk.field import R, from_scalars, to_scalars


class PointColumns:
    """Σ matrix[row, column]·point[row], for some of a template's columns.

    A coefficient is a sign and a magnitude. Most magnitudes are one, and a row's point is scaled
    once by each of the others that it has.
    """

    def __init__(self, template: Template, side: Side, chosen: range) -> None:
        matrix: Matrix = getattr(template, side)
        values, magnitudes = from_scalars(template.coefficients), {1: 0}
        kinds = [magnitudes.setdefault(min(x, R - x), len(magnitudes)) for x in values]
        table = np.array([kinds, [2 * x > R for x in values]], np.int64)
        rows = np.repeat(np.arange(template.rows), np.diff(matrix.row_starts))
        terms = np.stack([matrix.columns, rows, *table[:, matrix.coefficients]])
        terms = terms[:, (terms[0] >= chosen.start) & (terms[0] < chosen.stop)]
        columns, slots, kind, negative = terms[:, np.argsort(terms[0], kind="stable")]

        scaled = kind > 0
        products, ranks = np.unique((kind * template.rows + slots)[scaled], return_inverse=True)
        slots[scaled] = template.rows + ranks
        self._rows, self._columns = template.rows, len(chosen)
        self._sources = (products % template.rows).astype(np.uint32)
        self._scalars = to_scalars(magnitudes)[products // template.rows]
        self._targets = columns - chosen.start
        self._entries = (slots + NEGATED * negative).astype(np.uint32)

    @property
    def empty(self) -> bool:
        return not len(self._entries)

    @property
    def instance_bytes(self) -> int:
        """A bound on the working memory for each instance, its points included."""
        sums = self._rows + len(self._sources) + self._columns + len(self._entries) // 15
        return G1.point_bytes * self._rows + SUM_BYTES * sums

    @property
    def list_bytes(self) -> int:
        """A bound on the rest."""
        return 40 * len(self._sources) + 20 * len(self._entries)

    def sum(self, space: Workspace, affine: Buffer) -> Buffer:
        """From each instance's points in turn, a row of sums for each column, in the caller's
        scope."""
        width = affine.size // G1.point_bytes // self._rows
        out, slots = space.filled(SUM_BYTES * width * self._columns), len(self._sources)
        with space.scope():
            points = space.take(SUM_BYTES * width * (self._rows + slots))
            spread(space, affine, points, self._rows)
            products = self._rows + np.arange(slots, dtype=np.uint32)
            scale_rows(space, points, width, products, self._sources, self._scalars)
            add_rows(space, out, width, self._targets, points, self._entries)
        return out


def set_rows_at_powers(
    space: Workspace, placement: Placement, side: Side, powers: Powers, out: Buffer
) -> None:
    """out[row] = Σ matrix[row, wire]·base^wire, for this placement's rows that have terms."""
    template, instances = placement.template, len(placement.first_row)
    matrix: Matrix = getattr(template, side)
    table = to_scalars(RADIX * value for value in from_scalars(template.coefficients))
    arrays: tuple[NDArray[Any], ...] = (
        *(matrix.row_starts, matrix.columns, matrix.coefficients, table),
        *(placement.first_row, placement.first_wire, placement.ports),
    )
    with space.scope():
        lists = [space.put(np.ascontiguousarray(array)) for array in arrays]
        kernel, items = "derive.set_rows_at_powers", instances * template.rows
        space.device.launch(kernel, items, out, instances, *lists, template.ports, *powers)
    space.end_slice()
