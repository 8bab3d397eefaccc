"""Real 32 GiB proofs under Filecoin's v27 verifying keys, from fil-blst's tests."""

import json
from pathlib import Path

import pytest

from cuzk.groth16.keyfile import read_verifying_key
from cuzk.groth16.verify import verify_proof

PUBLIC = Path(__file__).parents[3] / "shared/public/fil-blst-v27"


@pytest.mark.skipif(not PUBLIC.exists(), reason="needs fil-blst's keys and proofs")
@pytest.mark.parametrize(
    "circuit", ["porep-32g", "winning-32g", pytest.param("wpost-32g", marks=pytest.mark.long)]
)
def test_they_verify_and_only_with_their_own_inputs(circuit):
    case = json.loads((PUBLIC / f"{circuit}.json").read_text())
    vk = read_verifying_key(PUBLIC / case["vk"])
    for partition in case["partitions"]:
        proof = bytes.fromhex(partition["proof"])
        inputs = [int(value, 16) for value in partition["public_inputs"]]
        assert verify_proof(vk, proof, inputs)
    assert not verify_proof(vk, proof, [*inputs[:-1], inputs[-1] ^ 1])
