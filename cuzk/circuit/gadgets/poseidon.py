"""The Poseidon hash, in the optimised form that cuzk.circuit.poseidon describes."""

from collections.abc import Sequence

from cuzk.circuit.gadgets.number import equal, multiply
from cuzk.circuit.layout import Layout, template
from cuzk.circuit.poseidon import (
    FULL_ROUNDS,
    Matrix,
    SparseMatrix,
    Vector,
    merkle_tag,
    poseidon_constants,
)
from cuzk.circuit.tracer import Tracer
from cuzk.circuit.wires import Num, constant, dot
from cuzk.field import R

_ROUNDS_A_SCRATCH = 4


class _State:
    """The state twice over: as rows spell it, and as it is cheapest to compute.

    Rows may use only wires, so each partial round adds a term to every element of `sums`.
    `values` equals it, but is cut back to scratch values now and then.
    """

    def __init__(self, cs: Tracer, elements: list[Num]) -> None:
        self._cs = cs
        self.sums, self.values = elements, list(elements)

    def wire(self, i: int) -> Num:
        out = self._cs.num(self.values[i])
        equal(self._cs, self.sums[i], out)
        return out

    def substitute(self, keys: Vector) -> None:
        """x ← x⁵ + key, for as many elements as there are keys."""
        for i, key in enumerate(keys):
            self.sums[i] = self.values[i] = _fifth_power(self._cs, self.wire(i), key)

    def mix(self, matrix: Matrix | SparseMatrix) -> None:
        self.sums, self.values = _times(self.sums, matrix), _times(self.values, matrix)

    def shorten(self) -> None:
        self.values[1:] = map(self._cs.scratch, self.values[1:])


def _times(state: list[Num], matrix: Matrix | SparseMatrix) -> list[Num]:
    if isinstance(matrix, SparseMatrix):
        rest = [x + factor * state[0] for x, factor in zip(state[1:], matrix.row, strict=True)]
        return [dot(matrix.column, state), *rest]
    return [dot(column, state) for column in zip(*matrix, strict=True)]


def _fifth_power(cs: Tracer, x: Num, plus: int) -> Num:
    square = multiply(cs, x, x)
    return multiply(cs, x, multiply(cs, square, square), plus)


@template
def poseidon(cs: Tracer, tag: int, inputs: Sequence[Num]) -> Num:
    constants, half = poseidon_constants(len(inputs)), FULL_ROUNDS // 2

    # The first round works on wires as they are, and on the tag without any.
    before, after = constants.first_keys, constants.full_keys[0]
    first = [_fifth_power(cs, x + before[i], after[i]) for i, x in enumerate(inputs, 1)]
    state = _State(cs, [constant(pow(tag + before[0], 5, R) + after[0]), *first])

    for keys in constants.full_keys[1:half]:
        state.mix(constants.mds)
        state.substitute(keys)
    state.mix(constants.pre_sparse)
    for i, sparse in enumerate(constants.sparse):
        if i % _ROUNDS_A_SCRATCH == 0:
            state.shorten()
        state.substitute((constants.partial_keys[i],))
        state.mix(sparse)
    for keys in *constants.full_keys[half:], (0,) * len(before):
        state.substitute(keys)
        state.mix(constants.mds)
    return state.wire(1)


def poseidon_node(cs: Layout, children: Sequence[Num]) -> Num:
    """The hash of tree nodes, of columns and of comm_r."""
    return poseidon(cs, merkle_tag(len(children)), children)
