"""The stacked graph: each node's parents, and the labels that they give it."""

import hashlib

import numpy as np

from cuzk.filecoin import _hashes
from cuzk.filecoin.elements import Elements, Indices
from cuzk.filecoin.hashes import sha256
from cuzk.filecoin.porep.chacha import chacha_blocks
from cuzk.filecoin.registry import DRG_PARENTS, EXPANDER_PARENTS, LABEL_PARENTS, ProofType

_SAMPLED_PARENTS = DRG_PARENTS - 1


def parents_of(proof_type: ProofType, nodes: Indices) -> Indices:
    """A new last axis with the DRG parents, then the expander parents."""
    flat = nodes.reshape(-1).astype(np.int64)
    both = np.hstack([_drg_parents(proof_type, flat), _expander_parents(proof_type, flat)])
    return both.reshape(*nodes.shape, -1)


def _drg_parents(proof_type: ProofType, nodes: Indices) -> Indices:
    """The predecessor, and five parents by bucket sampling in a graph five times as long."""
    seed = hashlib.sha256(b"Filecoin_DRSample" + proof_type.porep_id).digest()
    keys = np.tile(np.frombuffer(seed, np.uint32), (len(nodes), 1, 1))
    keys[:, 0, 7] = nodes
    stream = chacha_blocks(keys, [0, 1], bytes(12), rounds=8).view(np.uint64)
    draws = stream.reshape(len(nodes), -1, 2)[:, :_SAMPLED_PARENTS]

    node = np.maximum(nodes, 2).astype(np.uint64)[:, None]
    position = node * _SAMPLED_PARENTS
    _, bit_length = np.frexp(position - 1)
    bucket = 1 + draws[..., 0] % bit_length.astype(np.uint64)
    farthest = np.minimum(position, 1 << bucket)
    nearest = np.maximum(2, farthest // 2)
    distance = nearest + draws[..., 1] % (farthest - nearest + 1)
    sampled = (position - distance) // _SAMPLED_PARENTS
    legacy = proof_type.api_version < "1.1"
    parents = np.hstack([sampled, node - 1] if legacy else [node - 1, sampled]).astype(np.int64)
    parents[nodes < 2] = 0
    return parents


def _expander_parents(proof_type: ProofType, nodes: Indices) -> Indices:
    """A permutation of the edges leads from each of a node's own to its parent's."""
    seed = hashlib.sha256(b"Filecoin_Feistel" + proof_type.porep_id).digest()
    edges = proof_type.spec.nodes * EXPANDER_PARENTS
    # API 1.0 cut the edge to 32 bits, which keeps large sectors' parents among the first 2^29.
    kept = min(edges, 1 << 32) if proof_type.api_version < "1.1" else edges
    edge = (nodes[:, None] * EXPANDER_PARENTS + np.arange(EXPANDER_PARENTS)).reshape(-1)
    _hashes.permute_edges(edge, edges, np.frombuffer(seed, "<u8", 3).tolist())
    return (edge % kept // EXPANDER_PARENTS).reshape(-1, EXPANDER_PARENTS)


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
