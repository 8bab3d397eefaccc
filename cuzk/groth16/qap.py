"""A circuit as Groth16 sees it: its domain, and which wires each of the key's lists covers."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from cuzk.backends.device import Buffer
from cuzk.backends.matrices import Weights
from cuzk.backends.ntt import MOST_BITS, SCALAR_BYTES
from cuzk.backends.points import G1, G2, Group
from cuzk.backends.wires import WireSet
from cuzk.circuit.system import Assignment, Circuit, Matrix, Placement, Template, Words
from cuzk.errors import InputError, ResourceError
from cuzk.field import to_scalars
from cuzk.groth16.keyfile import domain_size

G1_QUERIES, G2_QUERIES = ("l", "a"), ("b_g2",)
"""The lists of wires' points that the prover sums. Its blinding has no use for b_g1."""


def group_of(section: str) -> Group:
    return G2 if section in G2_QUERIES else G1


@dataclass(frozen=True, eq=False)
class Query:
    """The wires that have a point in one of the key's lists, by the kind of their values."""

    bits: WireSet
    elements: WireSet

    def __len__(self) -> int:
        return len(self.bits) + len(self.elements)


class Shift(NamedTuple):
    """The values of a and b for which a row has no term in H under a derived key."""

    a: int
    b: int

    @property
    def weights(self) -> Weights:
        """Of what is linear in a·b - c about that point, which the derived L takes over."""
        every: Weights = {"a": self.b, "b": self.a, "c": -1}
        return {side: weight for side, weight in every.items() if weight}


class Qap:
    def __init__(self, circuit: Circuit, shift: Shift | None = None) -> None:
        """With a shift, the lists are a derived key's."""
        self.circuit, self.shift = circuit, shift
        self.placements = (*circuit.placements, _input_rows(circuit))
        self.domain = domain_size(circuit)
        if self.domain > 2**MOST_BITS:
            raise ResourceError(f"{circuit.constraints:,} rows exceed a domain of 2^{MOST_BITS}")
        self.quotient_points = self.domain if shift else self.domain - 1
        if shift and not any(shift):  # The rows that only fill up the domain have no term.
            self.quotient_points = circuit.constraints + circuit.inputs

        def query(mask: Words) -> Query:
            return Query(WireSet(mask & ~circuit.field_mask), WireSet(mask & circuit.field_mask))

        words = len(circuit.field_mask)
        inputs, every = _first_wires(circuit.inputs, words), _first_wires(circuit.wires, words)
        self.field: WireSet
        self.queries: dict[str, Query]
        if shift:  # Only L differs.
            plain = qap_of(circuit)
            self.field, self.queries = plain.field, plain.queries | {"l": query(every)}
        else:
            a, b = query(circuit.a_mask | inputs), query(circuit.b_mask)
            self.field = WireSet(circuit.field_mask)
            self.queries = {"l": query(every & ~inputs), "a": a, "b_g2": b}

    @property
    def vector_bytes(self) -> int:
        return SCALAR_BYTES * self.domain

    def padding(self, vector: Buffer) -> Buffer:
        """The rows that only fill up the domain."""
        return vector.part(SCALAR_BYTES * (self.circuit.constraints + self.circuit.inputs))

    @property
    def assignment_bytes(self) -> int:
        return self.field.mask.nbytes + SCALAR_BYTES * len(self.field)

    def check(self, z: Assignment) -> None:
        """Kernels trust these shapes."""
        found = z.bits.shape, str(z.bits.dtype), z.elements.shape, str(z.elements.dtype)
        expected = self.field.mask.shape, "uint32", (len(self.field), 4), "uint64"
        if found != expected:
            raise InputError(f"the assignment's arrays are {found}; the circuit needs {expected}")


@cache
def qap_of(circuit: Circuit, shift: Shift | None = None) -> Qap:
    return Qap(circuit, shift)


def _input_rows(circuit: Circuit) -> Placement:
    """The row x·0 = 0 for each input x, which makes the inputs' polynomials independent."""

    def matrix(terms: int) -> Matrix:
        zeros = np.zeros(terms, np.uint32)
        return Matrix(np.array([0, terms], np.uint32), zeros, zeros)

    template = Template("input", 1, 0, 1, matrix(1), matrix(0), matrix(0), to_scalars([1]))
    inputs = np.arange(circuit.inputs, dtype=np.uint32)
    return Placement(template, circuit.constraints + inputs, inputs, inputs[:, None])


def _first_wires(count: int, words: int) -> Words:
    mask = np.zeros(words, np.uint32)
    mask[: count // 32] = 0xFFFFFFFF
    mask[count // 32 :][:1] = (1 << count % 32) - 1
    return mask
