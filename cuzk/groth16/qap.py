"""A circuit as Groth16 sees it: its domain, and which wires each of the key's lists covers."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from cuzk.backends.assignments import Window, cut_into_windows
from cuzk.backends.device import Buffer
from cuzk.backends.ntt import MOST_BITS, SCALAR_BYTES
from cuzk.backends.points import G1, G2, Group
from cuzk.backends.wires import WireSet
from cuzk.circuit.system import Assignment, Circuit, Matrix, Placement, Template, Words
from cuzk.errors import InputError, ResourceError
from cuzk.field import to_scalars
from cuzk.groth16.fold import fold_of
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

    def wires(self) -> WireSet:
        return WireSet(self.bits.mask | self.elements.mask)


class Form(NamedTuple):
    """How a derived key's lists differ from the plain key's. cuzk.groth16.derived says why."""

    referenced: bool = False
    """A row's shift is its a and b under a reference witness, and not zero."""
    folded: bool = False
    """The lists leave out the wires that follow from others."""
    pair: tuple[int, int] = (0, 0)
    """Added to every row's shift. Only files of version 1 have another."""


class Qap:
    def __init__(self, circuit: Circuit, form: Form | None = None) -> None:
        """With a form, the lists are a derived key's."""
        self.circuit, self.form = circuit, form
        self.placements = (*circuit.placements, _input_rows(circuit))
        self.domain = domain_size(circuit)
        if self.domain > 2**MOST_BITS:
            raise ResourceError(f"{circuit.constraints:,} rows exceed a domain of 2^{MOST_BITS}")
        self.rows = circuit.constraints + circuit.inputs
        self.quotient_points = self.domain - 1
        if form:  # The rows that only fill up the domain have a term only if they have a shift.
            self.quotient_points = self.domain if any(form.pair) else self.rows
        self.referenced = bool(form and form.referenced)
        self.fold = fold_of(circuit) if form and form.folded else None
        self.folded_lists = self.fold.lists if self.fold else {}

        words = len(circuit.field_mask)
        inputs, every = _first_wires(circuit.inputs, words), _first_wires(circuit.wires, words)
        masks = {"l": every if form else every & ~inputs, "a": circuit.a_mask | inputs}
        masks["b_g2"] = circuit.b_mask
        plain = qap_of(circuit) if form else None
        self.field: WireSet = plain.field if plain else WireSet(circuit.field_mask)
        self.queries: dict[str, Query] = dict(plain.queries) if plain else {}
        self.own_queries = [*dict.fromkeys(["l", *self.folded_lists] if form else masks)]
        """The lists of wires' points that this key's own file holds."""
        for name in self.own_queries:
            mask = masks[name]
            if name in self.folded_lists:
                mask = mask & ~self.folded_lists[name].dropped
            kinds = mask & ~circuit.field_mask, mask & circuit.field_mask
            self.queries[name] = Query(*map(WireSet, kinds))

    @property
    def vector_bytes(self) -> int:
        return SCALAR_BYTES * self.domain

    def padding(self, vector: Buffer) -> Buffer:
        """The rows that only fill up the domain."""
        return vector.part(SCALAR_BYTES * self.rows)

    @property
    def assignment_bytes(self) -> int:
        return self.field.mask.nbytes + SCALAR_BYTES * len(self.field)

    @cached_property
    def windows(self) -> list[Window]:
        """For an assignment that has no room beside the quotient's vectors."""
        return cut_into_windows(self.placements, self.circuit.inputs, self.field)

    @cached_property
    def window_bytes(self) -> int:
        """The least of an assignment that a quotient needs at once. That is all of it where
        windows would mostly overlap, as a seal's do."""
        size = self.field.mask.nbytes + max(window.element_bytes for window in self.windows)
        return size if 2 * size <= self.assignment_bytes else self.assignment_bytes

    def check(self, z: Assignment) -> None:
        """Kernels trust these shapes."""
        found = z.bits.shape, str(z.bits.dtype), z.elements.shape, str(z.elements.dtype)
        expected = self.field.mask.shape, "uint32", (len(self.field), 4), "uint64"
        if found != expected:
            raise InputError(f"the assignment's arrays are {found}; the circuit needs {expected}")


@cache
def qap_of(circuit: Circuit, form: Form | None = None) -> Qap:
    return Qap(circuit, form)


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
