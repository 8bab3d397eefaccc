"""What a seal's public data determines: the replica id, the challenges and the public inputs."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cuzk.filecoin.elements import Elements, Indices, from_bytes, truncate
from cuzk.filecoin.porep.chacha import Words, chacha_blocks
from cuzk.filecoin.registry import Challenges, ProofType

_SYNTHETIC_CHALLENGES = 1 << 18
_NON_INTERACTIVE = b"filecoin.io|PoRep|1|NonInteractive|1"


class Origin(NamedTuple):
    """What a sector's challenges are drawn from."""

    replica_id: bytes
    seed: bytes
    comm_r: bytes


def prover_id(miner_id: int) -> bytes:
    """The miner's id in LEB128, filled up with zeros."""
    groups = [miner_id >> shift & 0x7F for shift in range(0, miner_id.bit_length() or 1, 7)]
    return bytes([0x80 | group for group in groups[:-1]] + groups[-1:]).ljust(32, b"\0")


def derive_replica_id(
    proof_type: ProofType, miner_id: int, sector_number: int, ticket: Elements, comm_d: Elements
) -> Elements:
    sector = prover_id(miner_id) + sector_number.to_bytes(8, "big")
    preimage = sector + ticket.tobytes() + comm_d.tobytes() + proof_type.porep_id
    return truncate(from_bytes(hashlib.sha256(preimage).digest()))


def derive_challenges(
    proof_type: ProofType, replica_id: bytes, seed: bytes, comm_r: bytes
) -> Indices:
    """By partition and challenge. Node 0 is never challenged."""
    return np.asarray(challenges_of_each(proof_type, [Origin(replica_id, seed, comm_r)])[0])


def challenges_of_each(proof_type: ProofType, sectors: Sequence[Origin]) -> Indices:
    """By sector, partition and challenge."""
    spec = proof_type.spec
    count = proof_type.partitions * spec.challenges
    if proof_type.challenges is Challenges.SYNTHETIC:
        # The seed selects among challenges that comm_r has fixed.
        seeded = [each.replica_id + each.seed for each in sectors]
        selection = _synthetic_stream("Selection", seeded, np.arange(-(-count // 16)))
        picks = selection.reshape(len(sectors), -1)[:, :count]
        picks = picks % min(spec.nodes, _SYNTHETIC_CHALLENGES)
        fixed = [each.replica_id + each.comm_r for each in sectors]
        blocks = _synthetic_stream("Generation", fixed, picks // 2)
        draws = np.where(picks[..., None] % 2, blocks[..., 8:], blocks[..., :8])
    else:
        prefixes = [each.replica_id + each.seed for each in sectors]
        if proof_type.challenges is Challenges.NON_INTERACTIVE:
            prefixes = [_NON_INTERACTIVE + each.replica_id + each.comm_r for each in sectors]
        numbers = [i.to_bytes(4, "little") for i in range(count)]
        hashes = (hashlib.sha256(prefix + i).digest() for prefix in prefixes for i in numbers)
        draws = np.frombuffer(b"".join(hashes), np.uint32)
    remainders = np.zeros(len(sectors) * count, np.int64)
    for words in draws.reshape(-1, 8).T[::-1]:
        remainders = (remainders << 32 | words) % (spec.nodes - 1)
    return 1 + remainders.reshape(len(sectors), -1, spec.challenges)


def public_inputs(
    replica_id: Elements, comm_d: Elements, comm_r: Elements, challenges: Indices, parents: Indices
) -> list[Elements]:
    """By partition."""
    commitments = np.array([[replica_id, comm_d, comm_r]])
    return list(inputs_of_each(commitments, challenges[None], parents[None])[0])


def inputs_of_each(commitments: Elements, challenges: Indices, parents: Indices) -> Elements:
    """By sector and partition, given each sector's replica id, comm_d and comm_r. A challenge is
    an input of its three paths and of its labels."""
    node, shape = challenges[..., None], challenges.shape[:2]
    nodes = np.concatenate([node, parents, node, node, node], axis=-1).reshape(*shape, -1)
    inputs = np.zeros((*shape, 3 + nodes.shape[-1], 4), np.uint64)
    inputs[:, :, :3], inputs[:, :, 3:, 0] = commitments[:, None], nodes
    return inputs


def _synthetic_stream(purpose: str, data: Sequence[bytes], blocks: ArrayLike) -> Words:
    """By datum, block and word."""
    domain = f"filecoin.io|PoRep|1|Synthetic|1|{purpose}".encode()
    keys = b"".join(hashlib.blake2b(each, key=domain, digest_size=32).digest() for each in data)
    words = np.frombuffer(keys, np.uint32).reshape(-1, 1, 8)
    return chacha_blocks(words, blocks, b"synth-porep\0", rounds=20)
