"""Stacked-DRG PoRep: each challenged node was labelled from its parents, and encodes the data."""

from collections.abc import Sequence
from itertools import cycle, islice

from cuzk.circuit.gadgets.boolean import witness_bits
from cuzk.circuit.gadgets.merkle import open_at_input, opened_at_input
from cuzk.circuit.gadgets.number import add, equal, public, require_packed
from cuzk.circuit.gadgets.poseidon import poseidon_node
from cuzk.circuit.gadgets.sha256 import sha256_node, sha256_to_field, to_message
from cuzk.circuit.layout import Layout
from cuzk.circuit.synthesis import Witness, low_bits
from cuzk.circuit.wires import ZERO, Bit, Num, constant_bits
from cuzk.filecoin.openings import PorepOpenings
from cuzk.filecoin.registry import DRG_PARENTS, EXPANDER_PARENTS, LABEL_PARENTS, CircuitSpec

_NODE_BITS = 64


def lay_out(cs: Layout, spec: CircuitSpec) -> None:
    replica_id = to_message(cs, public(cs))
    comm_d, comm_r = public(cs), public(cs)
    [comm_r_last] = cs.given("comm_r_last", 1)
    [comm_c] = cs.given("comm_c", 1)
    equal(cs, comm_r, poseidon_node(cs, [comm_c, comm_r_last]))

    def open_column(name: str, labels: Sequence[Num]) -> None:
        open_at_input(cs, name, poseidon_node, spec.arities, poseidon_node(cs, labels), comm_c)

    with cs.repeat(spec.challenges):
        [data] = cs.given("data_leaves", 1)
        open_at_input(cs, "data", sha256_node, [2] * spec.index_bits, data, comm_d)

        columns = []
        for _ in range(DRG_PARENTS + EXPANDER_PARENTS):
            columns.append(cs.given("parent_labels", spec.layers))
            open_column("parents", columns[-1])

        node = witness_bits(cs, "nodes", _NODE_BITS)
        require_packed(cs, node, cs.input())

        labels = []
        for i in range(spec.layers):
            # DRG parents are in the same layer, expander parents in the one before.
            parents = [column[i] for column in columns[:DRG_PARENTS]]
            parents += [column[i - 1] for column in columns[DRG_PARENTS:] if i > 0]
            messages = [to_message(cs, parent) for parent in parents]
            labels.append(label(cs, replica_id, i + 1, node, messages))

        encoded = add(cs, labels[-1], data)
        open_at_input(cs, "replica", poseidon_node, spec.arities, encoded, comm_r_last)
        open_column("column", labels)


def label(
    cs: Layout,
    replica_id: Sequence[Bit],
    layer: int,
    node: Sequence[Bit],
    parents: Sequence[Sequence[Bit]],
) -> Num:
    """SHA-256 of the replica id, the layer and node (big-endian, in 32 bytes), and the parents."""
    message = [*replica_id, *reversed(constant_bits(layer, 32)), *reversed(node)]
    message += [ZERO] * (512 - len(message))
    for parent in islice(cycle(parents), LABEL_PARENTS):
        message += parent
    return sha256_to_field(cs, message)


def witness(openings: PorepOpenings, spec: CircuitSpec) -> Witness:
    given = {
        "comm_r_last": openings.comm_r_last,
        "comm_c": openings.comm_c,
        "data_leaves": openings.data.leaves,
        "parent_labels": openings.parent_labels,
        "nodes": low_bits(openings.data.indices, _NODE_BITS),
    }
    for name, paths in (
        ("data", openings.data),
        ("parents", openings.parents),
        ("replica", openings.replica),
        ("column", openings.column),
    ):
        given |= opened_at_input(name, paths.indices, spec.index_bits, paths.siblings)
    return given
