"""An aggregate in an engine: what checks its proofs, and computes cuzk.pipeline's last stage."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from cuzk import pipeline
from cuzk.backends.workspace import Workspace
from cuzk.curve import PROOF_BYTES
from cuzk.errors import InvalidProofError
from cuzk.field import from_scalars
from cuzk.filecoin.chain.aggregate_claim import AggregateClaim, bad_sectors
from cuzk.groth16.verify import decode_key, verify_proof
from cuzk.keys.store import KeyStore
from cuzk.snarkpack.aggregate import aggregate_bytes, padded_count
from cuzk.snarkpack.proofs import decode, find_suspects
from cuzk.snarkpack.prove import prove
from cuzk.snarkpack.verify import find_fault
from cuzk.trace import Trace

T = TypeVar("T")


class Aggregation:
    """Needs the SRS and the verifying key, and no proving key."""

    derived_key, partition_proofs = False, None
    """A proving job has these too. An aggregation uses no derived key and proves no partitions."""

    def __init__(
        self,
        claim: AggregateClaim,
        keys: KeyStore,
        on_device: Callable[[Callable[[Workspace], Any]], Any],
    ) -> None:
        self.claim, self._on_device = claim, on_device
        self.label = f"the aggregate of {len(claim.inputs):,} proofs of {claim.spec.name}"
        self.key, self.srs = keys.find_verifying_key(claim.spec), keys.find_srs()
        self.test_key = not (self.key.official and self.srs.official)
        self.redone = 0
        """How many of its aggregates did not verify."""
        self._vk = keys.verifying_key(claim.spec)
        self.srs.srs.require_room(padded_count(len(claim.inputs)))

    def prove(self, proofs: Sequence[bytes | None], trace: Trace) -> bytes:
        """The direct path, for each sector's partition proofs that came from elsewhere."""
        return pipeline.aggregate(self, pipeline.DirectPath(trace), self.check(proofs, trace))

    def check(self, proofs: Sequence[bytes | None], trace: Trace) -> bytes:
        """The sectors' proofs, joined. Refuses them by naming every sector whose proof is bad."""
        partitions, key = self.claim.proof_type.partitions, decode_key(self._vk)
        faults = {i: fault for i, each in enumerate(proofs) if (fault := self._size_fault(each))}
        joined = b"".join(
            each if each and i not in faults else bytes(PROOF_BYTES * partitions)
            for i, each in enumerate(proofs)
        )

        def search(space: Workspace) -> list[int]:
            return find_suspects(space, key, decode(space, joined), self.claim.inputs, partitions)

        suspects = self._timed("check_proofs", search, trace)
        # The independent verifier has the last word, so that no sector is blamed for a device.
        for i in set(suspects) - faults.keys():
            if fault := self._proof_fault(joined, i):
                faults[i] = fault
        if faults:
            raise bad_sectors(self.claim.sector_numbers, faults)
        return joined

    def aggregate(self, proofs: bytes, trace: Trace) -> bytes:
        """Of true proofs. It is verified against the claim's public data."""
        srs, claim = self.srs.srs, self.claim

        def compute(space: Workspace) -> bytes:
            return prove(space, srs, decode(space, proofs), claim.binding).to_bytes()

        data: bytes = self._timed("aggregate", compute, trace)
        with trace.phase("verify_aggregate"):
            fault = find_fault(srs.head, decode_key(self._vk), data, claim.inputs, claim.binding)
        if fault:
            self.redone += 1
            raise InvalidProofError(
                "the aggregate did not verify. Its proofs are good, so the prover, the hardware "
                "or the SRS is at fault; `cuzk params check srs` tests the last"
            )
        return data

    def _timed(self, phase: str, action: Callable[[Workspace], T], trace: Trace) -> T:
        def run(space: Workspace) -> T:
            space.spans = []  # An earlier batch's callers may still be reading theirs.
            with space.scope(), space.phase(phase):
                result = action(space)
            trace.add(space.spans.pop().share(0, 1, None))
            return result

        result: T = self._on_device(run)
        return result

    def _size_fault(self, proof: bytes | None) -> str | None:
        known = self.claim.proof_type
        if proof is None:
            return "it has no proof"
        if known.is_aggregated and len(proof) == aggregate_bytes(known.partitions):
            return (
                "its proof is an aggregate already, and those cannot be combined: give its "
                "partition proofs, which `cuzk status JOB --partition-proofs FILE` writes"
            )
        size = PROOF_BYTES * known.partitions
        return None if len(proof) == size else f"its proof has {len(proof):,} bytes, not {size:,}"

    def _proof_fault(self, joined: bytes, sector: int) -> str | None:
        partitions = self.claim.proof_type.partitions
        for k, row in enumerate(range(sector * partitions, (sector + 1) * partitions)):
            proof = joined[row * PROOF_BYTES : (row + 1) * PROOF_BYTES]
            if not verify_proof(self._vk, proof, from_scalars(self.claim.inputs[row])):
                return f"partition {k} does not verify for its chain data"
        return None
