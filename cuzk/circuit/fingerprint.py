"""Checks on a whole circuit or assignment that never build a full matrix.

A fingerprint is a sum modulo r in which row i weighs X^(i+1), input j weighs U^(j+1), and
auxiliary wire j weighs V^(j+1).
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cuzk.circuit import _native
from cuzk.circuit.system import Assignment, Circuit, Placement, Words
from cuzk.field import R, Scalars, from_scalars, to_scalars
from cuzk.host import usable_threads

_XUV = to_scalars(
    int.from_bytes(hashlib.sha256(seed).digest(), "big")
    for seed in (b"cuzk/row", b"cuzk/input", b"cuzk/aux")
)


def circuit_fingerprint(circuit: Circuit) -> tuple[int, int, int]:
    """F_A, F_B and F_C: each matrix's sum of coefficient · row's weight · wire's weight."""
    fingerprinter = _native.Fingerprinter(_XUV, circuit.inputs)
    shares = np.empty((len(circuit.placements), 3, 4), np.uint64)
    for placement, share in zip(circuit.placements, shares, strict=True):
        fingerprinter.matrices(*_arrays(placement), out=share)
    a, b, c = (sum(from_scalars(shares[:, matrix])) % R for matrix in range(3))
    return a, b, c


def witness_fingerprint(
    circuit: Circuit, assignment: Assignment, threads: int | None = None
) -> int:
    """W: the sum of value · weight over all wires."""
    total = np.empty((1, 4), np.uint64)
    index = _native.FieldIndex(circuit.field_mask)
    _native.Fingerprinter(_XUV, circuit.inputs).witness(
        index, assignment.bits, assignment.elements, threads or usable_threads(), out=total
    )
    return from_scalars(total)[0]


@dataclass(frozen=True, order=True)
class UnsatisfiedRow:
    row: int
    gadget: str
    gadget_row: int

    def __str__(self) -> str:
        return f"row {self.row} does not hold: it is row {self.gadget_row} of `{self.gadget}`"


def first_unsatisfied_row(
    circuit: Circuit, assignment: Assignment, threads: int | None = None
) -> UnsatisfiedRow | None:
    """The first row where a·b ≠ c, or None if the assignment satisfies the circuit."""
    index = _native.FieldIndex(circuit.field_mask)
    failures = []
    for placement in circuit.placements:
        row = _native.first_unsatisfied(
            index,
            *_arrays(placement),
            assignment.bits,
            assignment.elements,
            threads or usable_threads(),
        )
        if row is not None:
            start = int(placement.first_row[placement.first_row <= row].max())
            failures.append(UnsatisfiedRow(row, placement.template.name, row - start))
    return min(failures, default=None)


def _arrays(
    placement: Placement,
) -> tuple[Sequence[tuple[Words, Words, Words]], Scalars, int, Words, Words, Words]:
    template = placement.template
    return (
        [(m.row_starts, m.columns, m.coefficients) for m in (template.a, template.b, template.c)],
        template.coefficients,
        template.ports + template.wires,
        placement.first_row,
        placement.first_wire,
        placement.ports,
    )
