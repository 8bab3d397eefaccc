"""A constraint system as placed templates, and an assignment of values to its wires.

Wires are numbered as Groth16 orders them: the constant one, the other public inputs, then the
auxiliary wires. A mask has one bit a wire: wire w is bit w % 32 of word w // 32, and the bits
past the last wire are zero.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cuzk.field import Scalars

Words = NDArray[np.uint32]


@dataclass(frozen=True, eq=False)
class Matrix:
    """Compressed sparse rows over a template's local wires. No stored coefficient is zero."""

    row_starts: Words
    columns: Words
    coefficients: Words
    """Indices into the template's table of coefficients."""


@dataclass(frozen=True, eq=False)
class Template:
    """A gadget's rows, traced once.

    Local wires below `ports` stand for wires elsewhere in the circuit, public inputs and the
    constant one among them. The `wires` after those are the gadget's own auxiliary wires.
    """

    name: str
    ports: int
    wires: int
    rows: int
    a: Matrix
    b: Matrix
    c: Matrix
    coefficients: Scalars


@dataclass(frozen=True, eq=False)
class Placement:
    """Every instance of one template. An instance's rows, and its own wires, are consecutive."""

    template: Template
    first_row: Words
    first_wire: Words
    ports: Words
    """Shape (instances, template.ports): the circuit's wire at each port."""


@dataclass(frozen=True, eq=False)
class Circuit:
    """Each row belongs to exactly one instance, and each auxiliary wire to at most one.

    The rows are the circuit's own, without the trailing row that Groth16 adds for each input.
    """

    inputs: int
    """Counts the constant one."""
    aux: int
    constraints: int
    placements: tuple[Placement, ...]
    field_mask: Words
    """Wires that may be other than 0 or 1. Wire 0 is a bit; every other input is a field wire."""
    a_mask: Words
    """Wires with a non-zero coefficient somewhere in A."""
    b_mask: Words
    """Wires with a non-zero coefficient somewhere in B."""

    @property
    def wires(self) -> int:
        return self.inputs + self.aux


@dataclass(frozen=True, eq=False)
class Assignment:
    """A value for every wire of one partition."""

    bits: Words
    """A mask of the bit wires that are 1. Field wires are 0 here."""
    elements: Scalars
    """The field wires' values, in wire order."""
