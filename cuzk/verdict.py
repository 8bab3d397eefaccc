"""Checking a whole proof against a statement or chain data, as the chain would."""

from cuzk.curve import PROOF_BYTES
from cuzk.errors import InputError
from cuzk.filecoin.chain import ChainData
from cuzk.filecoin.checked import Statement
from cuzk.groth16.verify import verify_proof
from cuzk.keys.store import KeyStore


def find_fault(keys: KeyStore, statement: Statement | ChainData, proof: bytes) -> str | None:
    """What is wrong with the proof, or None if it is valid."""
    if refusal := statement.proof_type.refusal:
        raise InputError(refusal)
    vk = keys.verifying_key(statement.spec)
    if len(proof) != (size := PROOF_BYTES * statement.partitions):
        return f"it has {len(proof)} bytes, and a proof of this input has {size}"
    bad = [
        str(k)
        for k in range(statement.partitions)
        if not verify_proof(vk, proof[k * PROOF_BYTES :][:PROOF_BYTES], statement.public_inputs(k))
    ]
    return f"partition {', '.join(bad)} does not verify" if bad else None
