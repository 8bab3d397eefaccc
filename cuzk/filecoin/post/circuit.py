"""WindowPoSt and WinningPoSt: the challenged leaves of each sector are under its comm_r."""

from cuzk.circuit.gadgets.merkle import open_at_input, opened_at_input
from cuzk.circuit.gadgets.number import equal, public
from cuzk.circuit.gadgets.poseidon import poseidon_node
from cuzk.circuit.layout import Layout
from cuzk.circuit.synthesis import Witness
from cuzk.filecoin.openings import PostOpenings
from cuzk.filecoin.registry import CircuitSpec


def lay_out(cs: Layout, spec: CircuitSpec) -> None:
    with cs.repeat(spec.sectors):
        [comm_r_last] = cs.given("comm_r_last", 1)
        [comm_c] = cs.given("comm_c", 1)
        comm_r = public(cs)
        equal(cs, comm_r, poseidon_node(cs, [comm_c, comm_r_last]))
        with cs.repeat(spec.challenges):
            [leaf] = cs.given("leaves", 1)
            open_at_input(cs, "replica", poseidon_node, spec.arities, leaf, comm_r_last)


def witness(openings: PostOpenings, spec: CircuitSpec) -> Witness:
    replica = openings.replica
    return {
        "comm_r_last": openings.comm_r_last,
        "comm_c": openings.comm_c,
        "leaves": replica.leaves,
        **opened_at_input("replica", replica.indices, spec.index_bits, replica.siblings),
    }
