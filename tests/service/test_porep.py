"""The product's main job: a sealed sector from the reference, proved by a real `cuzk serve`."""

import pytest

from cuzk.engine import Engine, EngineSettings
from cuzk.groth16.keyfile import read_verifying_key
from cuzk.groth16.verify import verify_proof
from cuzk.service.grpc.client import Client, submission
from tests.engine.conftest import GOLDEN, golden_setup
from tests.engine.test_golden import sha256
from tests.golden_cases import golden_expected, golden_request, golden_statement
from tests.service.homes import once_each

pytestmark = pytest.mark.slow


@pytest.fixture
def porep_key(tmp_path):
    """The reference's key, made again from its trapdoor, since it is too large to commit."""
    trapdoor, digest = golden_setup("porep-2k")
    with Engine(EngineSettings(params=tmp_path / "keys", backend="cpu")) as engine:
        path = engine.generate_key(golden_statement("porep-2k-a").spec, trapdoor=trapdoor)
    assert sha256(path) == digest
    yield path
    path.unlink()


def reference_inputs(case):
    [partition] = golden_expected(case)["partitions"]
    return [int(value, 16) for value in partition["public_inputs"]]


def test_the_golden_sector_goes_from_grpc_through_the_flow(porep_key, make_home, prefect_url):
    home = make_home(prefect_url)
    service = home.serve("--params", porep_key.parent)
    with Client(service.ready["grpc"]) as client:
        result = client.Prove(submit=submission(golden_request("porep-2k-a"))).result

    reference_key = read_verifying_key(GOLDEN / "params" / porep_key.with_suffix(".vk").name)
    assert verify_proof(reference_key, result.proof, reference_inputs("porep-2k-a"))
    assert not verify_proof(reference_key, result.proof, reference_inputs("porep-2k-b"))
    assert home.attempts(result.job_id) == once_each(1)
    assert "porep" in home.await_flow_run(result.job_id, "Completed")["tags"]
    assert home.run("status", result.job_id)["proof"] == result.proof.hex()
