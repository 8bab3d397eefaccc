"""The stacked graph: each node's parents, and the labels that they give it."""

import hashlib

import numpy as np

from cuzk.filecoin.elements import Elements, Indices
from cuzk.filecoin.hashes import sha256
from cuzk.filecoin.porep.chacha import chacha_blocks
from cuzk.filecoin.registry import DRG_PARENTS, EXPANDER_PARENTS, LABEL_PARENTS, ProofType

_SAMPLED_PARENTS = DRG_PARENTS - 1


def parents_of(proof_type: ProofType, nodes: Indices) -> Indices:
    """A new last axis with the DRG parents, then the expander parents."""
    flat = nodes.reshape(-1)
    both = np.hstack([_drg_parents(proof_type, flat), _expander_parents(proof_type, flat)])
    return both.reshape(*nodes.shape, -1)


def _drg_parents(proof_type: ProofType, nodes: Indices) -> list[list[int]]:
    """The predecessor, and five parents by bucket sampling in a graph five times as long."""
    seed = hashlib.sha256(b"Filecoin_DRSample" + proof_type.porep_id).digest()
    keys = np.tile(np.frombuffer(seed, np.uint32), (len(nodes), 1, 1))
    keys[:, 0, 7] = nodes
    stream = chacha_blocks(keys, [0, 1], bytes(12), rounds=8).view(np.uint64)
    draws = stream.reshape(len(nodes), -1, 2)[:, :_SAMPLED_PARENTS]

    parents = []
    for node, pairs in zip(nodes.tolist(), draws.tolist(), strict=True):
        if node < 2:
            parents.append([0] * DRG_PARENTS)
            continue
        position, sampled = node * _SAMPLED_PARENTS, []
        for bucket_draw, distance_draw in pairs:
            bucket = 1 + bucket_draw % (position - 1).bit_length()
            farthest = min(position, 1 << bucket)
            nearest = max(2, farthest // 2)
            distance = nearest + distance_draw % (farthest - nearest + 1)
            sampled.append((position - distance) // _SAMPLED_PARENTS)
        legacy = proof_type.api_version < "1.1"
        parents.append([*sampled, node - 1] if legacy else [node - 1, *sampled])
    return parents


def _expander_parents(proof_type: ProofType, nodes: Indices) -> list[list[int]]:
    """A three-round Feistel network permutes the edges, walking its cycle until it is in range."""
    seed = hashlib.sha256(b"Filecoin_Feistel" + proof_type.porep_id).digest()
    round_keys = [seed[at : at + 8][::-1] for at in (0, 8, 16)]
    edges = proof_type.spec.nodes * EXPANDER_PARENTS
    half = 1 << edges.bit_length() // 2
    # API 1.0 cut the edge to 32 bits, which keeps large sectors' parents among the first 2^29.
    kept = min(edges, 1 << 32) if proof_type.api_version < "1.1" else edges

    def parent(edge: int) -> int:
        while True:
            left, right = divmod(edge, half)
            for key in round_keys:
                mixed = hashlib.blake2b(right.to_bytes(8) + key).digest()
                left, right = right, left ^ int.from_bytes(mixed[:8]) % half
            if (edge := left * half + right) < edges:
                return edge % kept // EXPANDER_PARENTS

    firsts = (node * EXPANDER_PARENTS for node in nodes.tolist())
    return [[parent(first + i) for i in range(EXPANDER_PARENTS)] for first in firsts]


def label_parents(parent_columns: Elements, layer: int) -> Elements:
    """The 37 labels that make a label, from columns of shape (..., 14, layers). Layers start at 0.

    DRG parents lie in the same layer, and expander parents in the one before, if there is one.
    """
    distinct = DRG_PARENTS + (EXPANDER_PARENTS if layer else 0)
    parents = np.arange(LABEL_PARENTS) % distinct
    return parent_columns[..., parents, layer - (parents >= DRG_PARENTS), :]


def make_labels(replica_id: Elements, layer: int, nodes: Indices, parents: Elements) -> Elements:
    position = np.zeros(nodes.shape, [("layer", ">u4"), ("node", ">u8"), ("padding", "V20")])
    position["layer"], position["node"] = layer + 1, nodes
    prefix = np.empty((*nodes.shape, 2, 4), np.uint64)
    prefix[..., 0, :], prefix[..., 1, :] = replica_id, position[..., None].view(np.uint64)
    return sha256(np.concatenate([prefix, parents], axis=-2))
