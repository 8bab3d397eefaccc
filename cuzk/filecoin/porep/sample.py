"""A valid C1 without sealing: only the challenged nodes' labels are computed.

That works because we choose the seed before comm_r. The chain draws it after, so no sample could
pass for a real sector there. Other challenges than the interactive ones depend on comm_r, so for
those every node is labelled.

That is why a non-interactive sample must be small. Each label hashes its own node's number, so no
pattern can repeat. With just 1% of a 32 GiB sector's nodes left out, all 2,268 challenges would
miss them in one try of 8 billion.
"""

from typing import NamedTuple

import numpy as np

from cuzk.errors import InputError
from cuzk.filecoin.elements import Elements, Indices, encode, random_elements
from cuzk.filecoin.hashes import poseidon, poseidon_pair
from cuzk.filecoin.merkle import Tree
from cuzk.filecoin.openings import Paths
from cuzk.filecoin.porep.c1 import C1, c1_envelope, c1_layout
from cuzk.filecoin.porep.challenges import derive_challenges, derive_replica_id
from cuzk.filecoin.porep.graph import label_parents, make_labels, parents_of
from cuzk.filecoin.registry import DRG_PARENTS, MIB, Challenges, Kind, ProofType, size_label
from cuzk.filecoin.request import Request
from cuzk.filecoin.sample_trees import RepeatingTree, sparse_trees

_DATA_PERIOD = 1 << 12
_LARGEST_SEALED = 8 * MIB
_SECTOR_NUMBER = 1
"""What lotus-bench and cuzk-bench take a C1 to be of."""


class _Opened(NamedTuple):
    nodes: Indices
    columns: Elements
    column_paths: Paths
    comm_c: Elements
    replica_paths: Paths
    comm_r_last: Elements


def sample_porep(
    proof_type: ProofType,
    miner_id: int,
    rng: np.random.Generator,
    threads: int | None,
    empty: bool = False,
) -> Request:
    """An `empty` sector is committed capacity: all its data is zero."""
    spec = proof_type.spec
    data_tree, tree = Tree.of_data(spec), Tree.of_replica(spec)
    pattern = random_elements(rng, 1, min(spec.nodes, _DATA_PERIOD))
    data = RepeatingTree(data_tree, np.zeros_like(pattern) if empty else pattern, threads)
    ticket, seed = random_elements(rng, 2)
    replica_id = derive_replica_id(proof_type, miner_id, _SECTOR_NUMBER, ticket, data.root)
    make = _unsealed if proof_type.challenges is Challenges.INTERACTIVE else _sealed
    made = make(proof_type, replica_id, seed, data, rng, threads)
    nodes, columns, column_paths, comm_c, replica_paths, comm_r_last = made
    challenges = nodes[..., 0]
    data_paths = data.open(challenges)

    records = c1_layout(spec, proof_type.partitions).blank()
    records["comm_r"] = poseidon_pair(comm_c, comm_r_last)
    records["comm_d"], records["replica_id"] = data.root, replica_id
    records["seed"], records["ticket"] = seed, ticket
    data_tree.write(records, "comm_d_proofs.", data_paths, data.root)
    tree.write(records, "comm_r_last_proof.", replica_paths, comm_r_last)
    for name, at in (
        ("c_x", np.s_[:, :, 0]),
        ("drg_parents", np.s_[:, :, 1 : 1 + DRG_PARENTS]),
        ("exp_parents", np.s_[:, :, 1 + DRG_PARENTS :]),
    ):
        prefix = f"replica_column_proofs.{name}."
        records[prefix + "column.index"], records[prefix + "column.rows"] = nodes[at], columns[at]
        tree.write(records, prefix + "inclusion_proof.", column_paths[at], comm_c)
    parents = [label_parents(columns[:, :, 1:], layer) for layer in range(spec.layers)]
    records["labeling_proofs.parents"] = np.stack(parents, axis=2)
    records["labeling_proofs.layer_index"] = np.arange(spec.layers) + 1
    records["labeling_proofs.node"] = challenges[..., None]
    for key in ("parents", "layer_index", "node"):
        records[f"encoding_proof.{key}"] = records[f"labeling_proofs.{key}"][:, :, :, -1]
    return Request(Kind.POREP, (c1_envelope(C1(records, (proof_type,), miner_id, _SECTOR_NUMBER)),))


def _unsealed(
    proof_type: ProofType,
    replica_id: Elements,
    seed: Elements,
    data: RepeatingTree,
    rng: np.random.Generator,
    threads: int | None,
) -> _Opened:
    spec, tree = proof_type.spec, Tree.of_replica(proof_type.spec)
    challenges = derive_challenges(proof_type, replica_id.tobytes(), seed.tobytes(), comm_r=b"")
    nodes = _families(proof_type, challenges)
    columns = _columns(replica_id, nodes, spec.layers, rng)
    column_paths, comm_c = sparse_trees(tree, nodes, poseidon(columns, threads), rng, threads)
    encoded = encode(columns[:, :, 0, -1], data.nodes(0, challenges))
    replica_paths, comm_r_last = sparse_trees(tree, challenges, encoded, rng, threads)
    return _Opened(nodes, columns, column_paths, comm_c[0, 0, 0], replica_paths, comm_r_last[0, 0])


def _sealed(
    proof_type: ProofType,
    replica_id: Elements,
    seed: Elements,
    data: RepeatingTree,
    rng: np.random.Generator,
    threads: int | None,
) -> _Opened:
    spec, tree = proof_type.spec, Tree.of_replica(proof_type.spec)
    if spec.sector_size > _LARGEST_SEALED:
        raise InputError(
            f"{proof_type.name} draws its challenges from comm_r, so a sample of it takes sealing "
            f"a whole sector. That is done only up to {size_label(_LARGEST_SEALED)}"
        )
    every = np.arange(spec.nodes)
    # Node 0 is never challenged, so any labels do for it. They come first among node 1's parents.
    labels = _columns(replica_id, _families(proof_type, every[1:]), spec.layers, rng)
    labels = np.concatenate([labels[:1, 1], labels[:, 0]])
    columns = RepeatingTree(tree, poseidon(labels, threads)[None], threads)
    replica = RepeatingTree(tree, encode(labels[:, -1], data.nodes(0, every))[None], threads)
    drawn_from = replica_id, seed, poseidon_pair(columns.root, replica.root)
    challenges = derive_challenges(proof_type, *(each.tobytes() for each in drawn_from))
    nodes = _families(proof_type, challenges)
    return _Opened(
        nodes,
        labels[nodes],
        columns.open(nodes),
        columns.root,
        replica.open(challenges),
        replica.root,
    )


def _families(proof_type: ProofType, nodes: Indices) -> Indices:
    """Each node, followed by its parents."""
    return np.concatenate([nodes[..., None], parents_of(proof_type, nodes)], axis=-1)


def _columns(
    replica_id: Elements, nodes: Indices, layers: int, rng: np.random.Generator
) -> Elements:
    """Labels for each challenge and its parents: random, but computed for a challenged node."""
    distinct, places = np.unique(nodes, return_inverse=True)
    columns = random_elements(rng, len(distinct), layers)
    # One challenge may be another's parent, so they are labelled in the order of sealing.
    in_order = np.unique(places.reshape(-1, nodes.shape[-1]), axis=0)
    for layer in range(layers):
        for family in in_order:
            parents = label_parents(columns[family[1:]], layer)
            columns[family[0], layer] = make_labels(replica_id, layer, distinct[family[0]], parents)
    return columns[places]
