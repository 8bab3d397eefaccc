"""Valid proofs of spacetime for sectors that exist only where they are challenged."""

import numpy as np

from cuzk.filecoin.elements import random_elements
from cuzk.filecoin.hashes import poseidon_pair
from cuzk.filecoin.merkle import Tree
from cuzk.filecoin.post.vanilla import derive_challenges, sector_layout
from cuzk.filecoin.registry import Kind, ProofType
from cuzk.filecoin.request import Request
from cuzk.filecoin.sample_trees import sparse_trees


def sample_post(
    proof_type: ProofType, miner_id: int, rng: np.random.Generator, threads: int | None
) -> Request:
    """One full partition of different sectors."""
    spec = proof_type.spec
    count, tree = 1 if spec.kind is Kind.WINNING else spec.sectors, Tree.of_replica(spec)
    randomness = random_elements(rng).tobytes()
    numbers, positions = rng.integers(1, 1000, count, np.uint64).cumsum(), np.arange(count)
    challenges = derive_challenges(proof_type, randomness, numbers, positions)
    indices = (challenges + spec.nodes * positions[:, None])[:, None]
    paths, roots = sparse_trees(tree, indices, random_elements(rng, *indices.shape), rng, threads)
    comm_c, comm_r_last = random_elements(rng, count, 1), roots[:, :, 0]

    records = sector_layout(spec).blank(count)
    records["sector_id"] = numbers
    records["comm_r"] = poseidon_pair(comm_c, comm_r_last, threads)[:, 0]
    records["sectors.comm_c"], records["sectors.comm_r_last"] = comm_c, comm_r_last
    tree.write(records, "", paths, roots)
    payloads = tuple(row.tobytes() for row in records.rows)
    return Request(spec.kind, payloads, proof_type.number, miner_id, randomness=randomness)
