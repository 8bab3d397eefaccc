"""Checking a whole proof against a statement, chain data or a batch, as the chain would."""

from cuzk.curve import PROOF_BYTES
from cuzk.filecoin.batch import Batch
from cuzk.filecoin.chain import ChainData
from cuzk.filecoin.checked import Statement
from cuzk.groth16.verify import decode_key, verify_proof
from cuzk.keys.store import KeyStore
from cuzk.snarkpack import verify as snarkpack
from cuzk.snarkpack.aggregate import aggregate_bytes

Claim = Statement | ChainData | Batch


def is_aggregate(claim: Claim) -> bool:
    return isinstance(claim, Batch) or claim.proof_type.is_aggregated


def proof_bytes(claim: Claim) -> int:
    if isinstance(claim, Batch):
        return aggregate_bytes(len(claim.inputs))
    count = claim.partitions
    return aggregate_bytes(count) if is_aggregate(claim) else PROOF_BYTES * count


def uses_test_key(keys: KeyStore, claim: Claim) -> bool:
    official = keys.find_verifying_key(claim.spec).official
    return not official or (is_aggregate(claim) and not keys.find_srs().official)


def find_fault(keys: KeyStore, statement: Claim, proof: bytes) -> str | None:
    """What is wrong with the proof, or None if it is valid."""
    vk = keys.verifying_key(statement.spec)
    if isinstance(statement, Batch) or is_aggregate(statement):
        batch = statement if isinstance(statement, Batch) else Batch.alone(statement)
        head = keys.find_srs().srs.head
        return snarkpack.find_fault(head, decode_key(vk), proof, batch.inputs, batch.binding)
    if len(proof) != (size := PROOF_BYTES * statement.partitions):
        return f"it has {len(proof)} bytes, and a proof of this input has {size}"
    bad = [
        str(k)
        for k in range(statement.partitions)
        if not verify_proof(vk, proof[k * PROOF_BYTES :][:PROOF_BYTES], statement.public_inputs(k))
    ]
    return f"partition {', '.join(bad)} does not verify" if bad else None
