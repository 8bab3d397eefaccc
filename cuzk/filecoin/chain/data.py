"""What the chain knows of a proof, and the public inputs that follow from that alone."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from cuzk.errors import InputError
from cuzk.field import from_scalars
from cuzk.filecoin.elements import Elements, checked_element, from_bytes
from cuzk.filecoin.formats.spelling import parse_kind, require_bytes32, require_number
from cuzk.filecoin.porep import challenges as porep
from cuzk.filecoin.porep.graph import parents_of
from cuzk.filecoin.post import vanilla as post
from cuzk.filecoin.registry import CircuitSpec, Kind, ProofType, proof_type
from cuzk.filecoin.snap import vanilla as snap

NEEDED = {
    Kind.POREP: ("miner_id", "sector_number", "comm_r", "comm_d", "ticket", "seed"),
    Kind.SNAP: ("comm_r_old", "comm_d_new", "comm_r_new"),
    Kind.WPOST: ("randomness", "sectors"),
    Kind.WINNING: ("randomness", "sectors"),
}
"""The fields that each kind's public inputs depend on, beside the registered proof."""

_NUMBERS = ("registered_proof", "miner_id", "sector_number")
_COMMITMENTS = ("comm_r", "comm_d", "comm_r_old", "comm_r_new", "comm_d_new")


class Sector(NamedTuple):
    sector_number: int
    comm_r: bytes


@dataclass(frozen=True, kw_only=True)
class ChainData:
    """All that the network's verifier is told about one proof. Byte strings have 32 bytes."""

    kind: Kind
    registered_proof: int
    miner_id: int | None = None
    sector_number: int | None = None
    comm_r: bytes | None = None
    comm_d: bytes | None = None
    ticket: bytes | None = None
    seed: bytes | None = None
    comm_r_old: bytes | None = None
    comm_r_new: bytes | None = None
    comm_d_new: bytes | None = None
    randomness: bytes | None = None
    """As the chain draws it, or with its top two bits cleared."""
    sectors: tuple[Sector, ...] = field(default=(), repr=False)
    """A PoSt's pairs of sector number and comm_r, in any order."""
    proof: bytes | None = field(default=None, compare=False, repr=False)
    """The proof, where it came with the data."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "kind", parse_kind(str(self.kind)))
        object.__setattr__(self, "sectors", _distinct(self.sectors))
        needed = ("registered_proof", *NEEDED[self.kind])
        if missing := [name for name in needed if getattr(self, name) in (None, ())]:
            raise InputError(f"the chain data of a {self.kind} proof needs {', '.join(missing)}")
        for name in (*_NUMBERS, *_COMMITMENTS, "ticket", "seed", "randomness"):
            if (value := getattr(self, name)) is not None:
                (require_number if name in _NUMBERS else require_bytes32)(value, name)
                if name in _COMMITMENTS:
                    _require_commitment(value, name)
        if self.spec.kind is Kind.WINNING and len(self.sectors) > 1:
            raise InputError(
                f"WinningPoSt is of the one challenged sector, but {len(self.sectors)} are listed"
            )
        if self.kind is Kind.POREP and self.seed == bytes(32) and self.proof_type.needs_seed:
            raise InputError("seed is all zeros, which the network refuses")

    @property
    def proof_type(self) -> ProofType:
        return proof_type(self.kind, self.registered_proof)

    @property
    def spec(self) -> CircuitSpec:
        return self.proof_type.spec

    @property
    def partitions(self) -> int:
        return len(self._inputs)

    def public_inputs(self, partition: int) -> list[int]:
        """Without the constant one."""
        return from_scalars(self._inputs[partition])

    @cached_property
    def _inputs(self) -> list[Elements]:
        needed = (getattr(self, name) for name in NEEDED[self.kind])
        return _INPUTS[self.kind](self.proof_type, *needed)


def _distinct(sectors: Iterable[Any]) -> tuple[Sector, ...]:
    """Ascending, as the network's verifier takes them. The chain lists a good sector again in
    place of each faulty one, and the verifier counts it once."""
    try:
        listed = [Sector(*each) for each in sectors]
    except TypeError:
        raise InputError("sectors must be pairs of a sector number and a comm_r") from None
    found: dict[int, bytes] = {}
    for number, comm_r in listed:
        require_number(number, "a sector's number")
        require_bytes32(comm_r, f"sector {number}'s comm_r")
        _require_commitment(comm_r, f"sector {number}'s comm_r")
        if found.setdefault(number, comm_r) != comm_r:
            raise InputError(f"sector {number} is listed twice, with different values of comm_r")
    return tuple(Sector(*each) for each in sorted(found.items()))


def _require_commitment(value: bytes, name: str) -> None:
    if not checked_element(value, name).any():
        raise InputError(f"{name} is all zeros, which the network refuses")


def _porep_inputs(
    known: ProofType,
    miner_id: int,
    sector_number: int,
    comm_r: bytes,
    comm_d: bytes,
    ticket: bytes,
    seed: bytes,
) -> list[Elements]:
    data = from_bytes(comm_d)
    replica_id = porep.derive_replica_id(known, miner_id, sector_number, from_bytes(ticket), data)
    challenges = porep.derive_challenges(known, replica_id.tobytes(), seed, comm_r)
    parents = parents_of(known, challenges)
    return porep.public_inputs(replica_id, data, from_bytes(comm_r), challenges, parents)


def _snap_inputs(known: ProofType, *commitments: bytes) -> list[Elements]:
    return snap.public_inputs(known.spec, *map(from_bytes, commitments))


def _post_inputs(
    known: ProofType, randomness: bytes, sectors: tuple[Sector, ...]
) -> list[Elements]:
    numbers = np.array([each.sector_number for each in sectors], np.uint64)
    comm_r = from_bytes(b"".join(each.comm_r for each in sectors)).reshape(-1, 4)
    positions = np.arange(len(sectors))
    challenges = post.derive_challenges(known, post.masked(randomness), numbers, positions)
    return post.public_inputs(known.spec, comm_r, challenges)


_INPUTS: dict[Kind, Callable[..., list[Elements]]] = {
    Kind.POREP: _porep_inputs,
    Kind.SNAP: _snap_inputs,
    Kind.WPOST: _post_inputs,
    Kind.WINNING: _post_inputs,
}
