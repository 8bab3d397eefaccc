"""Sectors whose proofs go into one aggregate, and the chain's rules for them."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from cuzk.errors import InputError
from cuzk.field import Scalars, to_scalars
from cuzk.filecoin.chain.data import ChainData
from cuzk.filecoin.elements import from_bytes
from cuzk.filecoin.porep.challenges import (
    Origin,
    challenges_of_each,
    derive_replica_id,
    inputs_of_each,
)
from cuzk.filecoin.porep.graph import parents_of
from cuzk.filecoin.registry import CircuitSpec, Kind, ProofType
from cuzk.filecoin.statement import Statement

AGGREGATE = "aggregate"
"""The kind of a job that aggregates sectors."""
NON_INTERACTIVE = "-ni"
"""Ends the name of a non-interactive PoRep's circuit, in the history."""
MOST_SECTORS = 819
MOST_IN_A_MESSAGE = 256
"""Curio stops here: a message holds 64 KiB, and its gas runs out sooner."""
_FIRST_CURRENT_SEAL_TYPE = 5


def sector_limits(proof_type: ProofType) -> tuple[int, int]:
    """The fewest and the most sectors that the chain takes in one aggregate."""
    return (1, 65) if proof_type.is_aggregated else (4, MOST_SECTORS)


@dataclass(frozen=True, eq=False, repr=False)
class AggregateClaim:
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
        commitments = np.stack([replica_ids, comm_d, comm_r], axis=1)
        inputs = inputs_of_each(commitments, challenges, parents_of(known, challenges))
        inputs = inputs.reshape(-1, *inputs.shape[2:])
        return cls(known, [each.sector_number for each in data], _binding(known, origins), inputs)

    @classmethod
    def alone(cls, sector: Statement | ChainData) -> Self:
        """A non-interactive PoRep. Its C1 need not say whose sector it is."""
        if isinstance(sector, ChainData):
            return cls.of([sector])
        inputs = np.array([to_scalars(sector.public_inputs(k)) for k in range(sector.partitions)])
        binding = hashlib.sha256(bytes.fromhex(sector.public_data()["comm_r"])).digest()
        return cls(sector.proof_type, [sector.sector_number], binding, inputs)

    @property
    def spec(self) -> CircuitSpec:
        return self.proof_type.spec

    @property
    def name(self) -> str:
        """In place of a circuit's, in the history."""
        return self.spec.name.replace(Kind.POREP, AGGREGATE)

    def digest(self, proofs: Iterable[bytes | None]) -> str:
        """A hash of all that an aggregate of these proofs depends on, but for the keys."""
        content = hashlib.sha256(self.spec.cache_name.encode() + self.binding)
        content.update(self.inputs[:, :3].tobytes())  # The other inputs follow from these.
        for proof in proofs:
            content.update(proof or b"")
        return content.hexdigest()


def chain_objections(sectors: Sequence[ChainData]) -> list[str]:
    """Say why the chain would refuse these sectors' aggregate, although it is sound."""
    known, count, found = sectors[0].proof_type, len(sectors), []
    if count < (fewest := sector_limits(known)[0]):
        found.append(
            f"the chain takes no aggregate of fewer than {fewest} sectors, and this has {count}"
        )
    if count > MOST_IN_A_MESSAGE:
        found.append(
            f"a message for more than {MOST_IN_A_MESSAGE} sectors may be too large or run out of "
            f"gas, and this has {count}"
        )
    return found + seal_objections(known, {each.sector_number: each.comm_d for each in sectors})


def seal_objections(known: ProofType, comm_ds: Mapping[int | None, bytes | None]) -> list[str]:
    """Say why the chain would refuse these new sectors, whatever their proofs."""
    if known.number < _FIRST_CURRENT_SEAL_TYPE:
        return [f"the chain takes no new sectors of seal types 0 to 4, such as {known.name}"]
    empty = _empty_comm_d(known.spec.sector_size)
    with_data = [number for number, comm_d in comm_ds.items() if comm_d != empty]
    if not (known.is_aggregated and with_data):
        return []
    named = "this one" if None in with_data else f"sector {', '.join(map(str, with_data))}"
    return [f"the chain takes non-interactive PoRep only for empty sectors, and {named} has data"]


def _empty_comm_d(sector_size: int) -> bytes:
    """Return the root of the data tree over a sector of zeros."""
    node = bytes(32)
    for _ in range((sector_size // len(node)).bit_length() - 1):
        digest = hashlib.sha256(node + node).digest()
        node = digest[:-1] + bytes([digest[-1] & 0x3F])
    return node


def bad_sectors(numbers: Sequence[int | None], faults: Mapping[int, str]) -> InputError:
    """`faults` are by position among the sectors' numbers."""
    found = [
        {"sector_number": numbers[i], "source": f"entry {i}", "error": faults[i]}
        for i in sorted(faults)
    ]
    named = "; ".join(f"sector {each['sector_number']}: {each['error']}" for each in found)
    error = InputError(f"{len(found)} of the {len(numbers)} sectors cannot be aggregated: {named}")
    error.bad_sectors = tuple(found)
    return error


def require_porep(kind: Kind) -> None:
    if kind is not Kind.POREP:
        raise InputError(f"the chain takes aggregates only of PoRep, not of {kind} proofs")


def require_acceptable(sectors: Sequence[ChainData]) -> ProofType:
    if not sectors:
        raise InputError("an aggregate needs at least one sector")
    for each in sectors:
        require_porep(each.kind)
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
