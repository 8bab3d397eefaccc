"""The parts of the conformance check that need no Rust. It proves nothing if these are wrong."""

import pytest

from conformance.reference import changes
from conformance.simulator import random_claim, simulate
from cuzk.filecoin.registry import Kind, proof_types
from cuzk.groth16.verify import verify_proof


@pytest.mark.parametrize("kind", Kind)
def test_a_simulated_proof_holds_for_its_own_inputs_alone(kind):
    (inputs,), public = random_claim(proof_types(kind)[0], seed=0)
    key, proof = simulate([inputs])
    assert verify_proof(key, proof, inputs)
    assert not verify_proof(key, proof, [*inputs[:-1], inputs[-1] + 1])
    assert all(changed != public for _, changed in changes(public))
