"""SnapDeals: at each challenge, new replica = old replica + rho · new data.

The data tree is opened in two parts. A partition's apex leaves, a whole level of its subtree, are
hashed up to comm_d_new once; a challenge's path then need only reach its apex leaf.
"""

from collections.abc import Sequence

from cuzk.circuit.gadgets.merkle import open_at, select, witness_path
from cuzk.circuit.gadgets.number import (
    CAPACITY,
    FIELD_BITS,
    add,
    allocate,
    equal,
    multiply,
    pack,
    public,
    split,
)
from cuzk.circuit.gadgets.poseidon import poseidon, poseidon_node
from cuzk.circuit.gadgets.sha256 import sha256_node
from cuzk.circuit.layout import Layout, template
from cuzk.circuit.poseidon import RANDOMNESS_TAG
from cuzk.circuit.synthesis import Witness
from cuzk.circuit.tracer import Tracer
from cuzk.circuit.wires import Bit, Either, Num, constant
from cuzk.filecoin.openings import SnapOpenings
from cuzk.filecoin.registry import CircuitSpec


def lay_out(cs: Layout, spec: CircuitSpec) -> None:
    k_and_h_select = split(cs, public(cs), spec.partition_bits + len(spec.hs))
    k_bits, h_select = k_and_h_select[: spec.partition_bits], k_and_h_select[spec.partition_bits :]
    k = pack(cs, k_bits)
    comm_r_old, comm_d_new, comm_r_new = public(cs), public(cs), public(cs)
    phi = poseidon(cs, RANDOMNESS_TAG, [comm_d_new, comm_r_old])

    [comm_c] = cs.given("comm_c", 1)
    [root_r_old] = cs.given("root_r_old", 1)
    [root_r_new] = cs.given("root_r_new", 1)
    apex_leaves = cs.given("apex_leaves", spec.apex_leaves)
    partition_path = witness_path(cs, "partition", [2] * spec.partition_bits)
    equal(cs, poseidon_node(cs, [comm_c, root_r_old]), comm_r_old)
    equal(cs, poseidon_node(cs, [comm_c, root_r_new]), comm_r_new)

    level = apex_leaves
    while len(level) > 1:
        level = [sha256_node(cs, level[i : i + 2]) for i in range(0, len(level), 2)]
    open_at(cs, k_bits, sha256_node, partition_path, level[0], comm_d_new)

    below_apex = _levels_below_apex(spec)
    drawn_bits = spec.index_bits - spec.partition_bits
    for drawn in draw_challenges(cs, comm_r_new, k, spec.challenges, drawn_bits):
        index = drawn + k_bits
        rho = poseidon(cs, RANDOMNESS_TAG, [phi, high_bits(cs, index, h_select, spec.hs)])
        [old] = cs.given("old_leaves", 1)
        [data] = cs.given("data_leaves", 1)
        new = encode(cs, old, data, rho)
        open_at(cs, index, poseidon_node, witness_path(cs, "old", spec.arities), old, root_r_old)
        open_at(cs, index, poseidon_node, witness_path(cs, "new", spec.arities), new, root_r_new)
        apex_leaf = select(cs, apex_leaves, drawn[below_apex:])
        open_at(cs, index, sha256_node, witness_path(cs, "data", [2] * below_apex), data, apex_leaf)


@template
def draw_challenges(cs: Tracer, comm_r_new: Num, k: Num, count: int, width: int) -> list[list[Bit]]:
    """Partition k's challenges, cut from its own run of digests of comm_r_new and a counter."""
    each = CAPACITY // width
    digests = -(-count // each)
    challenges = []
    for j in range(digests):
        digest = poseidon(cs, RANDOMNESS_TAG, [comm_r_new, allocate(cs, digests * k + j)])
        bits = split(cs, digest, FIELD_BITS)
        challenges += [bits[at : at + width] for at in range(0, each * width, width)]
    return challenges[:count]


@template
def high_bits(cs: Tracer, index: Sequence[Bit], h_select: Sequence[Bit], hs: Sequence[int]) -> Num:
    """The index's top h bits as a number, for the h whose bit is set in h_select."""
    total = constant(0)
    for h, selected in zip(hs, h_select, strict=True):
        high = pack(cs, index[-h:])
        term = cs.num(Either(selected, high, constant(0)))
        cs.enforce(high, selected, equals=term)
        total += term
    return allocate(cs, total)


@template
def encode(cs: Tracer, old: Num, data: Num, rho: Num) -> Num:
    return add(cs, old, multiply(cs, data, rho))


def witness(openings: SnapOpenings, spec: CircuitSpec) -> Witness:
    data_siblings = openings.data.siblings
    return {
        "comm_c": openings.comm_c,
        "root_r_old": openings.root_r_old,
        "root_r_new": openings.root_r_new,
        "apex_leaves": openings.apex_leaves,
        "partition.siblings": data_siblings[0, spec.index_bits - spec.partition_bits :],
        "old_leaves": openings.old_replica.leaves,
        "data_leaves": openings.data.leaves,
        "old.siblings": openings.old_replica.siblings,
        "new.siblings": openings.new_replica.siblings,
        "data.siblings": data_siblings[:, : _levels_below_apex(spec)],
    }


def _levels_below_apex(spec: CircuitSpec) -> int:
    return spec.index_bits - spec.partition_bits - (spec.apex_leaves.bit_length() - 1)
