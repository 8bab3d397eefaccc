"""A valid C1 without sealing: only the challenged nodes' labels are computed.

That works because we choose the seed before comm_r. The chain draws it after, so no sample could
pass for a real sector there.
"""

import numpy as np

from cuzk.filecoin.elements import Elements, Indices, encode, random_elements
from cuzk.filecoin.hashes import poseidon, poseidon_pair
from cuzk.filecoin.merkle import Tree
from cuzk.filecoin.porep.c1 import C1, c1_envelope, c1_layout
from cuzk.filecoin.porep.challenges import derive_challenges, derive_replica_id
from cuzk.filecoin.porep.graph import label_parents, make_labels, parents_of
from cuzk.filecoin.registry import DRG_PARENTS, Kind, ProofType
from cuzk.filecoin.request import Request
from cuzk.filecoin.sample_trees import RepeatingTree, sparse_trees

_DATA_PERIOD = 1 << 12
_SECTOR_NUMBER = 1
"""What lotus-bench and cuzk-bench take a C1 to be of."""


def sample_porep(
    proof_type: ProofType, miner_id: int, rng: np.random.Generator, threads: int | None
) -> Request:
    """For an interactive type: the others' challenges depend on comm_r."""
    spec = proof_type.spec
    data_tree, tree = Tree.of_data(spec), Tree.of_replica(spec)
    data = RepeatingTree(data_tree, random_elements(rng, 1, min(spec.nodes, _DATA_PERIOD)), threads)
    ticket, seed = random_elements(rng, 2)
    replica_id = derive_replica_id(proof_type, miner_id, _SECTOR_NUMBER, ticket, data.root)
    challenges = derive_challenges(proof_type, replica_id.tobytes(), seed.tobytes(), comm_r=b"")
    nodes = np.concatenate([challenges[..., None], parents_of(proof_type, challenges)], axis=-1)
    columns = _columns(replica_id, nodes, spec.layers, rng)

    data_paths = data.open(challenges)
    column_paths, comm_c = sparse_trees(tree, nodes, poseidon(columns, threads), rng, threads)
    encoded = encode(columns[:, :, 0, -1], data_paths.leaves)
    replica_paths, comm_r_last = sparse_trees(tree, challenges, encoded, rng, threads)

    records = c1_layout(spec, proof_type.partitions).blank()
    records["comm_r"] = poseidon_pair(comm_c[0, 0, 0], comm_r_last[0, 0])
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
        tree.write(records, prefix + "inclusion_proof.", column_paths[at], comm_c[at])
    parents = [label_parents(columns[:, :, 1:], layer) for layer in range(spec.layers)]
    records["labeling_proofs.parents"] = np.stack(parents, axis=2)
    records["labeling_proofs.layer_index"] = np.arange(spec.layers) + 1
    records["labeling_proofs.node"] = challenges[..., None]
    for key in ("parents", "layer_index", "node"):
        records[f"encoding_proof.{key}"] = records[f"labeling_proofs.{key}"][:, :, :, -1]
    return Request(Kind.POREP, (c1_envelope(C1(records, (proof_type,), miner_id, _SECTOR_NUMBER)),))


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
