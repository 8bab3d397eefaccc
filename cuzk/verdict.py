"""Checking a whole proof against a statement, chain data or sectors, as the chain would."""

from pathlib import Path

from cuzk.curve import PROOF_BYTES, decode_proof
from cuzk.errors import InputError, KeyFileError
from cuzk.filecoin.chain.aggregate_claim import AggregateClaim
from cuzk.filecoin.chain.data import ChainData
from cuzk.filecoin.statement import Statement
from cuzk.groth16.verify import decode_key, verify_proof
from cuzk.keys.store import KeyStore
from cuzk.snarkpack import verify as snarkpack
from cuzk.snarkpack.aggregate import Aggregate, aggregate_bytes

Claim = Statement | ChainData | AggregateClaim


def is_aggregate(claim: Claim) -> bool:
    return isinstance(claim, AggregateClaim) or claim.proof_type.is_aggregated


def proof_bytes(claim: Claim) -> int:
    if isinstance(claim, AggregateClaim):
        return aggregate_bytes(len(claim.inputs))
    count = claim.partitions
    return aggregate_bytes(count) if is_aggregate(claim) else PROOF_BYTES * count


def uses_test_key(keys: KeyStore, claim: Claim) -> bool:
    official = keys.find_verifying_key(claim.spec).official
    return not official or (is_aggregate(claim) and not keys.find_srs().official)


def find_malformation(claim: Statement | ChainData | None, proof: bytes) -> str | None:
    """Say what is wrong with a proof's length or points. That takes no key.

    With no claim, the proof may have any number of partitions, but is no aggregate.
    """
    size = proof_bytes(claim) if claim else PROOF_BYTES * max(len(proof) // PROOF_BYTES, 1)
    if len(proof) != size:
        return f"it has {len(proof)} bytes, and not {size}"
    try:
        if claim and is_aggregate(claim):
            Aggregate.from_bytes(proof, claim.partitions)
        else:
            for first in range(0, size, PROOF_BYTES):
                decode_proof(proof[first : first + PROOF_BYTES])
    except InputError as error:
        return str(error)
    return None


def is_of_the_test_key(home: Path, claim: Claim, proof: bytes) -> bool:
    """Whether the proof is valid under the test key that `params generate` put in this home."""
    test_keys = KeyStore(home, KeyStore(home).test_folder, test_params=True)
    try:
        return find_fault(test_keys, claim, proof) is None
    except KeyFileError:
        return False


def find_fault(keys: KeyStore, statement: Claim, proof: bytes) -> str | None:
    """What is wrong with the proof, or None if it is valid."""
    vk = keys.verifying_key(statement.spec)
    if isinstance(statement, AggregateClaim) or is_aggregate(statement):
        claim = (
            statement if isinstance(statement, AggregateClaim) else AggregateClaim.alone(statement)
        )
        head = keys.find_srs().srs.head
        return snarkpack.find_fault(head, decode_key(vk), proof, claim.inputs, claim.binding)
    if len(proof) != (size := PROOF_BYTES * statement.partitions):
        return f"it has {len(proof)} bytes, and a proof of this input has {size}"
    bad = [
        str(k)
        for k in range(statement.partitions)
        if not verify_proof(vk, proof[k * PROOF_BYTES :][:PROOF_BYTES], statement.public_inputs(k))
    ]
    return f"partition {', '.join(bad)} does not verify" if bad else None
