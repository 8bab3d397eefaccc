"""What a seal's public data determines: the replica id, the challenges and the public inputs."""

import hashlib

import numpy as np
from numpy.typing import ArrayLike

from cuzk.filecoin.elements import Elements, Indices, from_bytes, from_numbers, truncate
from cuzk.filecoin.porep.chacha import Words, chacha_blocks
from cuzk.filecoin.registry import Challenges, ProofType

_SYNTHETIC_CHALLENGES = 1 << 18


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
    spec = proof_type.spec
    count = proof_type.partitions * spec.challenges
    if proof_type.challenges is Challenges.SYNTHETIC:
        # The seed selects among challenges that comm_r has fixed.
        selection = _synthetic_stream("Selection", replica_id + seed, np.arange(-(-count // 16)))
        picks = selection.reshape(-1)[:count] % min(spec.nodes, _SYNTHETIC_CHALLENGES)
        halves = _synthetic_stream("Generation", replica_id + comm_r, picks // 2).reshape(-1, 2, 8)
        draws = [draw.tobytes() for draw in halves[np.arange(count), picks % 2]]
    else:
        prefix = replica_id + seed
        if proof_type.challenges is Challenges.NON_INTERACTIVE:
            prefix = b"filecoin.io|PoRep|1|NonInteractive|1" + replica_id + comm_r
        draws = [hashlib.sha256(prefix + i.to_bytes(4, "little")).digest() for i in range(count)]
    nodes = [1 + int.from_bytes(draw, "little") % (spec.nodes - 1) for draw in draws]
    return np.array(nodes).reshape(-1, spec.challenges)


def public_inputs(
    replica_id: Elements, comm_d: Elements, comm_r: Elements, challenges: Indices, parents: Indices
) -> list[Elements]:
    """By partition. A challenge is an input of its three paths and of its labels."""
    node = challenges[..., None]
    nodes = from_numbers(np.concatenate([node, parents, node, node, node], axis=-1))
    return [np.vstack([replica_id, comm_d, comm_r, *partition]) for partition in nodes]


def _synthetic_stream(purpose: str, data: bytes, blocks: ArrayLike) -> Words:
    domain = f"filecoin.io|PoRep|1|Synthetic|1|{purpose}".encode()
    key = hashlib.blake2b(data, key=domain, digest_size=32).digest()
    return chacha_blocks(np.frombuffer(key, np.uint32), blocks, b"synth-porep\0", rounds=20)
