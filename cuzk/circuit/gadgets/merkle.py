"""Merkle paths. An index is a list of bits, least significant first."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from cuzk.circuit.gadgets.boolean import both, witness_bits
from cuzk.circuit.gadgets.number import equal, require_packed
from cuzk.circuit.layout import Layout, template
from cuzk.circuit.synthesis import Witness, low_bits
from cuzk.circuit.tracer import Tracer
from cuzk.circuit.wires import Bit, Either, Num

Hash = Callable[[Layout, Sequence[Num]], Num]


def pick(cs: Tracer, condition: Bit, then: Num, otherwise: Num) -> Num:
    out = cs.num(Either(condition, then, otherwise))
    cs.enforce(otherwise - then, condition, equals=otherwise - out)
    return out


@template
def select(cs: Tracer, values: Sequence[Num], index: Sequence[Bit]) -> Num:
    """values[index]."""
    for bit in reversed(index):
        half = len(values) // 2
        values = [pick(cs, bit, values[half + i], values[i]) for i in range(half)]
    return values[0]


@template
def insert(cs: Tracer, node: Num, index: Sequence[Bit], siblings: Sequence[Num]) -> list[Num]:
    """The siblings with the node put in at the index, for arity 2 or 8."""
    if len(index) == 1:
        return [pick(cs, index[0], siblings[0], node), pick(cs, index[0], node, siblings[0])]

    odd, upper_pair, upper_half = index
    first = both(cs, ~odd, ~upper_pair)
    last = both(cs, odd, upper_pair)

    def among_four(place: int, x: Num, y: Num, z: Num) -> Num:
        """What stands at the place once the node is put among x, y, z by the two low bits."""
        if place == 0:
            return pick(cs, first, node, x)
        if place == 1:
            return pick(cs, upper_pair, y, pick(cs, odd, node, x))
        if place == 2:
            return pick(cs, upper_pair, pick(cs, odd, z, node), y)
        return pick(cs, last, node, z)

    # The half that doesn't hold the node is four siblings as they stand.
    low = [pick(cs, upper_half, siblings[i], among_four(i, *siblings[:3])) for i in range(4)]
    high = [pick(cs, upper_half, among_four(i, *siblings[4:]), siblings[3 + i]) for i in range(4)]
    return low + high


def open_at_input(
    cs: Layout, name: str, hash: Hash, arities: Sequence[int], leaf: Num, root: Num
) -> None:
    """The leaf is in the tree, at the index that the next public input gives."""
    node, index = leaf, []
    for arity in arities:
        bits = witness_bits(cs, f"{name}.index", _width(arity))
        node = hash(cs, insert(cs, node, bits, cs.given(f"{name}.siblings", arity - 1)))
        index += bits
    require_packed(cs, index, cs.input())
    equal(cs, node, root)


def opened_at_input(
    name: str, indices: NDArray[np.int64], index_bits: int, siblings: NDArray[np.uint64]
) -> Witness:
    """What `open_at_input` takes from the witness."""
    return {f"{name}.index": low_bits(indices, index_bits), f"{name}.siblings": siblings}


def witness_path(cs: Layout, name: str, arities: Sequence[int]) -> list[list[Num]]:
    """Each level's siblings, from `<name>.siblings` in the witness."""
    return [cs.given(f"{name}.siblings", arity - 1) for arity in arities]


def open_at(
    cs: Layout,
    index: Sequence[Bit],
    hash: Hash,
    path: Sequence[Sequence[Num]],
    leaf: Num,
    root: Num,
) -> None:
    """The leaf is in the tree, at an index that the circuit has computed."""
    node = leaf
    for siblings in path:
        width = _width(len(siblings) + 1)
        node = hash(cs, insert(cs, node, index[:width], siblings))
        index = index[width:]
    equal(cs, node, root)


def _width(arity: int) -> int:
    if arity not in (2, 8):
        raise ValueError(f"a Merkle tree's arity must be 2 or 8, not {arity}")
    return arity.bit_length() - 1
