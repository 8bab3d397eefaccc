"""A valid update of a sector whose nodes repeat, so that its whole trees can be hashed.

A pattern of eight nodes repeats in each stretch that shares a rho. The old sector is empty, as it
is on chain.
"""

import numpy as np

from cuzk.filecoin.elements import encode, random_elements
from cuzk.filecoin.hashes import poseidon_pair
from cuzk.filecoin.merkle import Tree
from cuzk.filecoin.registry import Kind, ProofType
from cuzk.filecoin.request import Request
from cuzk.filecoin.sample_trees import RepeatingTree
from cuzk.filecoin.snap.vanilla import derive_challenges, derive_rhos, partition_layout

_PERIOD = 8


def sample_snap(
    proof_type: ProofType,
    miner_id: int,
    rng: np.random.Generator,
    threads: int | None,
    empty: bool = False,
) -> Request:
    """Each stretch that shares a rho has its own pattern of old and new nodes.

    The old sector is always empty, as on chain, so its replica is its key. `empty` makes the new
    data zero as well.
    """
    spec = proof_type.spec
    data_tree, tree = Tree.of_data(spec), Tree.of_replica(spec)
    comm_c, (keys, nodes) = random_elements(rng), random_elements(rng, 2, 1 << spec.h, _PERIOD)
    if empty:
        nodes = np.zeros_like(nodes)
    old, data = RepeatingTree(tree, keys, threads), RepeatingTree(data_tree, nodes, threads)
    comm_r_old = poseidon_pair(comm_c, old.root)
    rhos = derive_rhos(spec, data.root, comm_r_old, threads)
    new = RepeatingTree(tree, encode(keys, nodes, rhos[:, None]), threads)
    comm_r_new = poseidon_pair(comm_c, new.root)
    challenges = derive_challenges(spec, comm_r_new)

    records = partition_layout(spec).blank(spec.partitions)
    records["comm_c"] = comm_c
    apex = np.arange(spec.partitions * spec.apex_leaves).reshape(spec.partitions, -1)
    records["apex_leafs"] = data.nodes(data_tree.spans.index(spec.nodes // apex.size), apex)
    tree.write(records, "proof_r_old.", old.open(challenges), old.root)
    data_tree.write(records, "proof_d_new.", data.open(challenges), data.root)
    tree.write(records, "proof_r_new.", new.open(challenges), new.root)
    return Request(
        Kind.SNAP,
        tuple(row.tobytes() for row in records.rows),
        proof_type.number,
        miner_id,
        sector_number=int(rng.integers(1, 100_000)),
        comm_r_old=comm_r_old.tobytes(),
        comm_r_new=comm_r_new.tobytes(),
        comm_d_new=data.root.tobytes(),
    )
