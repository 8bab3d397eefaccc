"""A sector's vanilla proof of spacetime: its layout and its challenges."""

import hashlib
from functools import cache

import numpy as np
from numpy.typing import NDArray

from cuzk.filecoin.elements import Elements, Indices, from_bytes, from_numbers, truncate
from cuzk.filecoin.formats.layout import ELEMENT, Layout, List, Number, Struct
from cuzk.filecoin.merkle import Tree
from cuzk.filecoin.registry import CircuitSpec, Kind, ProofType


def paths_a_sector(spec: CircuitSpec) -> int:
    """WinningPoSt spreads one sector's paths over all the circuit's slots."""
    return spec.challenges * (spec.sectors if spec.kind is Kind.WINNING else 1)


@cache
def sector_layout(spec: CircuitSpec) -> Layout:
    paths = List(Tree.of_replica(spec).proof_type, paths_a_sector(spec), of="challenge")
    sector = Struct({"inclusion_proofs": paths, "comm_c": ELEMENT, "comm_r_last": ELEMENT})
    return Layout(Struct({"sector_id": Number(8), "comm_r": ELEMENT, "sectors": List(sector, 1)}))


def masked(randomness: bytes) -> bytes:
    """Lotus and Curio clear the top two bits of what the chain draws, to prove and to verify."""
    return truncate(from_bytes(randomness)).tobytes()


def derive_challenges(
    proof_type: ProofType, randomness: bytes, sectors: NDArray[np.uint64], positions: Indices
) -> Indices:
    """The challenged leaves of sectors that stand at `positions` among all the request's."""
    count = paths_a_sector(proof_type.spec)
    # Before API 1.2 the challenges were numbered through all the sectors.
    firsts = positions * (0 if proof_type.api_version >= "1.2" else count)
    digests = [
        hashlib.sha256(prefix + number.to_bytes(8, "little")).digest()[:8]
        for sector, first in zip(sectors.tolist(), firsts.tolist(), strict=True)
        for prefix in [randomness + sector.to_bytes(8, "little")]
        for number in range(first, first + count)
    ]
    words = np.frombuffer(b"".join(digests), np.uint64).reshape(-1, count)
    return (words % proof_type.spec.nodes).astype(np.int64)


def partition_rows(count: int, slots: int) -> list[slice | Indices]:
    """Which of `count` sectors fill each partition. A short last one repeats its last sector."""
    return [
        slice(at, at + slots)
        if at + slots <= count
        else np.arange(at, at + slots).clip(max=count - 1)
        for at in range(0, count, slots)
    ]


def public_inputs(spec: CircuitSpec, comm_r: Elements, challenges: Indices) -> list[Elements]:
    """By partition: each slot's comm_r, then its challenges."""
    leaves = from_numbers(challenges).reshape(-1, spec.challenges, 4)
    slots = np.hstack([comm_r.repeat(len(leaves) // len(comm_r), axis=0)[:, None], leaves])
    return [slots[rows].reshape(-1, 4) for rows in partition_rows(len(slots), spec.sectors)]
