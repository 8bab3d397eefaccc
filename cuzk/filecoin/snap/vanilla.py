"""A partition's vanilla proof of an update: its layout, its challenges and its factors."""

from functools import cache

import numpy as np

from cuzk.circuit.poseidon import RANDOMNESS_TAG
from cuzk.field import R, from_scalars
from cuzk.filecoin.elements import Elements, Indices, from_numbers
from cuzk.filecoin.formats.layout import ELEMENT, Layout, List, Struct, Type
from cuzk.filecoin.hashes import poseidon_pair
from cuzk.filecoin.merkle import Tree
from cuzk.filecoin.registry import CircuitSpec


@cache
def partition_layout(spec: CircuitSpec) -> Layout:
    replica, data = Tree.of_replica(spec).proof_type, Tree.of_data(spec).proof_type
    challenge = Struct({"proof_r_old": replica, "proof_d_new": data, "proof_r_new": replica})
    partition: dict[str, Type] = {
        "comm_c": ELEMENT,
        "apex_leafs": List(ELEMENT, spec.apex_leaves),
        "challenge_proofs": List(challenge, spec.challenges, of="challenge"),
    }
    return Layout(Struct(partition))


def derive_challenges(spec: CircuitSpec, comm_r_new: Elements) -> Indices:
    """By partition and challenge. Each partition's lie in its own stretch of the sector."""
    bits = spec.index_bits - spec.partition_bits
    shifts = range(0, R.bit_length() - bits, bits)
    counters = from_numbers(np.arange(spec.partitions * -(-spec.challenges // len(shifts))))
    digests = from_scalars(poseidon_pair(comm_r_new, counters, 1, RANDOMNESS_TAG))
    draws: Indices = np.array(
        [(digest >> shift) % (1 << bits) for digest in digests for shift in shifts]
    )
    starts: Indices = np.arange(spec.partitions)[:, None] << bits
    return starts + draws.reshape(spec.partitions, -1)[:, : spec.challenges]


def derive_rhos(
    spec: CircuitSpec, comm_d_new: Elements, comm_r_old: Elements, threads: int | None
) -> Elements:
    """The factor by which the data is multiplied, for each value of an index's h high bits."""
    phi = poseidon_pair(comm_d_new, comm_r_old, 1, RANDOMNESS_TAG)
    return poseidon_pair(phi, from_numbers(np.arange(1 << spec.h)), threads, RANDOMNESS_TAG)


def public_inputs(
    spec: CircuitSpec, comm_r_old: Elements, comm_d_new: Elements, comm_r_new: Elements
) -> list[Elements]:
    """By partition. The first packs the partition's number with the choice of h."""
    h_select = 1 << spec.hs.index(spec.h)
    selectors = from_numbers(np.arange(spec.partitions) | h_select << spec.partition_bits)
    return [np.stack([selector, comm_r_old, comm_d_new, comm_r_new]) for selector in selectors]
