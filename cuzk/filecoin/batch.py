"""Sectors whose proofs go into one aggregate, and the chain's rules for them."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from cuzk.errors import InputError
from cuzk.field import Scalars, to_scalars
from cuzk.filecoin.chain import ChainData
from cuzk.filecoin.checked import Statement
from cuzk.filecoin.elements import from_bytes
from cuzk.filecoin.porep.challenges import (
    Origin,
    challenges_of_each,
    derive_replica_id,
    public_inputs,
)
from cuzk.filecoin.porep.graph import parents_of
from cuzk.filecoin.registry import CircuitSpec, Kind, ProofType


def sector_limits(proof_type: ProofType) -> tuple[int, int]:
    """The fewest and the most sectors that the chain takes in one aggregate."""
    return (4, 819) if proof_type.needs_seed else (1, 65)


@dataclass(frozen=True, eq=False, repr=False)
class Batch:
    """What an aggregate claims."""

    proof_type: ProofType
    sector_numbers: Sequence[int | None]
    binding: bytes
    """All the public data that the aggregate's challenges depend on."""
    inputs: Scalars
    """A row for each partition of each sector."""

    @classmethod
    def of(cls, sectors: Sequence[ChainData]) -> Self:
        """In the order given. Refuses what the chain would, but for too few."""
        known = require_acceptable(sectors)
        data: Sequence[Any] = sectors  # A PoRep's has every field that is read here.
        comm_d = [from_bytes(each.comm_d) for each in data]
        replica_ids = [
            derive_replica_id(known, each.miner_id, each.sector_number, from_bytes(each.ticket), d)
            for each, d in zip(data, comm_d, strict=True)
        ]
        origins = [
            Origin(replica_id.tobytes(), each.seed, each.comm_r)
            for each, replica_id in zip(data, replica_ids, strict=True)
        ]
        challenges = challenges_of_each(known, origins)
        comm_r = [from_bytes(each.comm_r) for each in data]
        rows = map(
            public_inputs, replica_ids, comm_d, comm_r, challenges, parents_of(known, challenges)
        )
        inputs = np.array([partition for sector in rows for partition in sector])
        return cls(known, [each.sector_number for each in data], _binding(known, origins), inputs)

    @classmethod
    def alone(cls, sector: Statement | ChainData) -> Self:
        """A non-interactive PoRep. Its C1 need not say whose sector it is."""
        inputs = np.array([to_scalars(sector.public_inputs(k)) for k in range(sector.partitions)])
        replica_id, _, comm_r = map(bytes, inputs[0, :3].view(np.uint8))
        binding = _binding(sector.proof_type, [Origin(replica_id, b"", comm_r)])
        return cls(sector.proof_type, [sector.sector_number], binding, inputs)

    @property
    def spec(self) -> CircuitSpec:
        return self.proof_type.spec

    @property
    def warning(self) -> str | None:
        fewest, count = sector_limits(self.proof_type)[0], len(self.sector_numbers)
        if count >= fewest:
            return None
        return f"the chain takes no aggregate of fewer than {fewest} sectors, and this has {count}"


def require_acceptable(sectors: Sequence[ChainData]) -> ProofType:
    if not sectors:
        raise InputError("an aggregate needs at least one sector")
    for each in sectors:
        if each.kind is not Kind.POREP:
            raise InputError(f"the chain takes aggregates only of PoRep, not of {each.kind} proofs")
    first, known = sectors[0], sectors[0].proof_type
    for each in sectors:
        if each.miner_id != first.miner_id:
            raise InputError(
                f"an aggregate is of one miner's sectors, but sector {first.sector_number} is "
                f"f0{first.miner_id}'s and sector {each.sector_number} is f0{each.miner_id}'s"
            )
        if each.registered_proof != first.registered_proof:
            raise InputError(
                f"an aggregate is of one seal type, but sector {first.sector_number} is "
                f"{known.name} and sector {each.sector_number} is {each.proof_type.name}"
            )
    counts = Counter(each.sector_number for each in sectors)
    if repeated := [str(number) for number, count in counts.items() if count > 1]:
        raise InputError(f"sector {', '.join(repeated)} is listed more than once")
    if len(sectors) > (most := sector_limits(known)[1]):
        raise InputError(
            f"the chain takes at most {most} sectors of {known.name} in one aggregate, "
            f"and this has {len(sectors):,}"
        )
    return known


def _binding(known: ProofType, origins: Sequence[Origin]) -> bytes:
    bound = (each.seed + each.comm_r if known.needs_seed else each.comm_r for each in origins)
    return hashlib.sha256(b"".join(bound)).digest()
