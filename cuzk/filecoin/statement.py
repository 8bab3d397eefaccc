"""A request once it has been parsed and checked."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from cuzk.field import Scalars, from_scalars
from cuzk.filecoin.openings import Openings
from cuzk.filecoin.registry import CircuitSpec, Kind, ProofType


@dataclass(frozen=True, eq=False, repr=False)
class Statement:
    """What is to be proved, with openings that are known to satisfy the circuit."""

    proof_type: ProofType
    miner_id: int | None
    sector_number: int | None
    """None for WindowPoSt, which has many, and where the request does not say."""
    _claims: Mapping[str, Any]
    _inputs: Sequence[Scalars]
    _openings: Sequence[Openings]

    def __repr__(self) -> str:
        return f"<Statement {self.spec.name} {self.digest[:12]}>"

    @property
    def spec(self) -> CircuitSpec:
        return self.proof_type.spec

    @property
    def partitions(self) -> int:
        return len(self._inputs)

    @cached_property
    def digest(self) -> str:
        """A hash of the circuit and the public inputs, whose commitments fix the openings."""
        content = hashlib.sha256(self.spec.cache_name.encode())
        for inputs in self._inputs:
            content.update(inputs.tobytes())
        return content.hexdigest()

    @property
    def names_its_sector(self) -> bool:
        """Whether it is a PoRep with all the chain data that an aggregate needs."""
        return self.spec.kind is Kind.POREP and None not in (self.miner_id, self.sector_number)

    def public_inputs(self, partition: int) -> list[int]:
        """Derived from the public data alone, and without the constant one."""
        return from_scalars(self._inputs[partition])

    def openings(self, partition: int) -> Openings:
        return self._openings[partition]

    def public_data(self) -> dict[str, Any]:
        """What the chain knows, as JSON: enough for another verifier to derive the inputs."""
        return {
            "kind": self.spec.kind.value,
            "sector_size": self.spec.sector_size,
            "registered_proof": self.proof_type.number,
            "miner_id": self.miner_id,
            "sector_number": self.sector_number,
            **self._claims,
        }
