"""Wires that need no term in a proof's sums, because their values follow from other wires'.

If z[w] = Σ m[j]·z[j] in every assignment, a list may drop w's point and add m[j] times it to the
point of each j. A circuit's structure shows two kinds of such wires:

- A row (Σ m[j]·z[j])·1 = z[w] defines w.
- Rows equate the digests of two instances of a hash with one wire. Unless the hash has a collision,
  those instances have the same inputs, and so one's wires are copies of the other's.

In a PoSt, linear rows define 121 of each Poseidon hash's 505 wires. The ten paths of a sector end
in the same hash, so nine copies' points are added to the first's. If a collision made those copies
differ, the job would go on with the plain key.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import xxhash

from cuzk.circuit import _native
from cuzk.circuit.system import Circuit, Matrix, Placement, Template, Words
from cuzk.field import R, from_scalars, to_scalars

_HASHES = ("poseidon",)
"""Templates that resist collisions, and whose last wire is the digest."""
_ONE = -1
"""Stands for the constant wire among a template's own wires."""

_Sum = Mapping[int, int]
"""The weight of each own wire."""


class Copies(NamedTuple):
    """Classes of instances whose own wires have the same values."""

    wires: int
    first_wires: Words
    """A row for each class. The first instance keeps the points."""


@dataclass(frozen=True, eq=False)
class ListFold:
    """What happens to one list of points."""

    placements: tuple[Placement, ...]
    """Their rows are numbered as wires. A row with terms in A gives a dropped wire's value, and
    those terms are all of wires that are kept."""
    dropped: Words


@dataclass(frozen=True, eq=False)
class Fold:
    lists: Mapping[str, ListFold]
    """The lists that get shorter, by name."""
    copies: tuple[Copies, ...]

    @cached_property
    def digest(self) -> str:
        """Of the dropped wires. A file that dropped others would be read wrongly."""
        digest = xxhash.xxh3_128()
        for each in self.lists.values():
            digest.update(each.dropped.data)
        return digest.hexdigest()


@cache
def fold_of(circuit: Circuit) -> Fold:
    """B drops only copies. The wires that define a wire of B are mostly not in B themselves."""
    in_g1: list[Placement] = []
    in_g2: list[Placement] = []
    every_copy: list[Copies] = []
    for placement in circuit.placements:
        defined, count = _definitions(placement), placement.template.wires
        classes = list(_copies(circuit, placement))
        itself = {wire: {wire: 1} for wire in range(count if classes else 0)}
        as_copy, as_copy_in_g2 = _template(count, {**itself, **defined}), _template(count, itself)
        uncopied = placement.first_wire
        for _, first_wires in classes:
            original, *others = first_wires.T
            in_g1 += [_placed(as_copy, other, original) for other in others]
            in_g2 += [_placed(as_copy_in_g2, other, original) for other in others]
            uncopied = uncopied[~np.isin(uncopied, first_wires[:, 1:])]
        if defined:
            in_g1.append(_placed(_template(count, defined), uncopied, uncopied))
        every_copy += classes
    g1, g2 = _list_fold(circuit, in_g1), _list_fold(circuit, in_g2)
    lists = {"l": g1, "a": g1, "b_g2": g2}
    return Fold({name: each for name, each in lists.items() if each.placements}, tuple(every_copy))


def _definitions(placement: Placement) -> dict[int, _Sum]:
    """The own wires that rows define by the constant and by own wires that no row defines."""
    template, found = placement.template, {}
    for terms, result in _linear_rows(placement):
        wire = result - template.ports
        if wire >= 0 and all(j >= template.ports or _is_one(placement, j) for j in terms):
            own = {max(_ONE, j - template.ports): weight for j, weight in terms.items()}
            if len(own) == len(terms) > 0:
                found[wire] = own
    return {wire: terms for wire, terms in found.items() if found.keys().isdisjoint(terms)}


def _copies(circuit: Circuit, placement: Placement) -> Iterator[Copies]:
    """One table for each size of class."""
    if placement.template.name not in _HASHES:
        return
    count, (wires, others) = placement.template.wires, _equated(circuit)
    is_digest = np.isin(wires, placement.first_wire + count - 1)
    digests, once = np.unique(wires[is_digest], return_index=True)
    roots = others[is_digest][once]
    order = np.argsort(roots, kind="stable")
    members = digests[order] - np.uint32(count - 1)
    _, firsts, sizes = np.unique(roots[order], return_index=True, return_counts=True)
    for size in np.unique(sizes[sizes > 1]):
        first_wires = members[firsts[sizes == size, None] + np.arange(size)]
        # A copy's point has nowhere to go in a list that lacks the original.
        for mask in circuit.a_mask, circuit.b_mask:
            flags = np.unpackbits(mask.view(np.uint8), bitorder="little")
            listed = np.lib.stride_tricks.sliding_window_view(flags, count)[first_wires]
            first_wires = first_wires[(listed <= listed[:, :1]).all(axis=(1, 2))]
        if len(first_wires):
            yield Copies(count, first_wires)


def _equated(circuit: Circuit) -> tuple[Words, Words]:
    """Pairs of wires that a row requires to be equal, each pair both ways round."""
    pairs = [np.zeros((0, 2), np.uint32)]
    for placement in circuit.placements:
        if not placement.template.wires:
            for terms, result in _linear_rows(placement):
                if list(terms.values()) == [1]:
                    pair = placement.ports[:, [*terms, result]]
                    pairs += pair, pair[:, ::-1]
    left, right = np.concatenate(pairs).T
    return left, right


def _linear_rows(placement: Placement) -> Iterator[tuple[dict[int, int], int]]:
    """For each row that says Σ weight·wire = result: the weights and the result, in local wires."""
    template = placement.template
    a, b, c, values = template.a, template.b, template.c, from_scalars(template.coefficients)
    ones = [port for port in range(template.ports) if _is_one(placement, port)]
    for row in np.flatnonzero((np.diff(b.row_starts) == 1) & (np.diff(c.row_starts) == 1)):
        in_b, in_c = b.row_starts[row], c.row_starts[row]
        if b.columns[in_b] in ones:
            factor = values[b.coefficients[in_b]] * pow(values[c.coefficients[in_c]], -1, R)
            own = slice(a.row_starts[row], a.row_starts[row + 1])
            terms = zip(a.columns[own].tolist(), a.coefficients[own].tolist(), strict=True)
            yield {j: factor * values[index] % R for j, index in terms}, int(c.columns[in_c])


def _is_one(placement: Placement, port: int) -> bool:
    return not placement.ports[0, port] and not placement.ports[:, port].any()


def _template(count: int, sums: Mapping[int, _Sum]) -> Template:
    """It has a row for each of `count` wires, and the constant as its only port."""
    rows = [sums.get(wire, {}) for wire in range(count)]
    indices: dict[int, int] = {}
    starts = list(accumulate(map(len, rows), initial=0))
    columns = [1 + j for row in rows for j in row]
    weights = [indices.setdefault(x, len(indices)) for row in rows for x in row.values()]
    a = Matrix(*(np.array(each, np.uint32) for each in (starts, columns, weights)))
    empty = Matrix(np.zeros_like(a.row_starts), a.columns[:0], a.coefficients[:0])
    return Template("fold", 1, count, count, a, empty, empty, to_scalars(indices))


def _placed(template: Template, sources: Words, targets: Words) -> Placement:
    ports = np.zeros((len(sources), 1), np.uint32)
    return Placement(template, np.ascontiguousarray(sources), np.ascontiguousarray(targets), ports)


def _list_fold(circuit: Circuit, placements: Sequence[Placement]) -> ListFold:
    dropped = np.zeros_like(circuit.field_mask)
    for each in placements:
        has_terms = np.diff(each.template.a.row_starts, prepend=np.uint32(0)) > 0  # Port first.
        _native.mark(dropped, has_terms, each.first_row, each.ports)
    return ListFold(tuple(placements), dropped)
