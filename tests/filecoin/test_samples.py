import base64
import hashlib
import json

import pytest

from cuzk.circuit.fingerprint import first_unsatisfied_row
from cuzk.errors import InputError
from cuzk.filecoin.by_kind import load_statement, make_sample
from cuzk.filecoin.circuits import build_circuit, synthesize
from cuzk.filecoin.registry import Kind, all_specs, make_spec, spec_named
from cuzk.filecoin.request import read_request, write_request

SLOW = {"wpost-32g", "wpost-64g", "porep-64g"}


@pytest.mark.parametrize(
    "spec",
    [
        pytest.param(spec, id=spec.name, marks=[pytest.mark.long] * (spec.name in SLOW))
        for spec in all_specs()
    ],
)
def test_a_sample_is_valid_and_needs_no_flags(spec, tmp_path):
    request = make_sample(spec, 7)
    write_request(request, tmp_path / "sample")
    assert read_request([tmp_path / "sample"]) == request
    statement = load_statement(request)
    assert (statement.spec, statement.partitions) == (spec, spec.partitions)
    assert statement.miner_id == 1000
    if spec.kind is Kind.WPOST:
        sectors = statement.public_data()["sectors"]
        assert len({sector["comm_r"] for sector in sectors}) == spec.sectors


@pytest.mark.parametrize("kind", Kind)
def test_the_seed_decides_the_sample(kind):
    spec = spec_named(f"{kind}-2k")
    assert make_sample(spec, 1, threads=1) == make_sample(spec, 1, threads=3)
    digests = {load_statement(make_sample(spec, seed)).digest for seed in (0, 1, -1, 2**70)}
    assert len(digests) == 4


@pytest.mark.parametrize(
    ("name", "non_interactive"),
    [("porep-2k", False), ("porep-2k", True), ("porep-32g", False), ("snap-2k", False)],
)
def test_an_empty_sample_has_the_data_commitment_of_zeros(name, non_interactive):
    spec, root = spec_named(name), bytes(32)
    for _ in range(spec.index_bits):
        digest = hashlib.sha256(root + root).digest()
        root = digest[:31] + bytes([digest[31] & 0x3F])
    for empty in False, True:
        statement = load_statement(make_sample(spec, 1, None, non_interactive, empty))
        assert (int.from_bytes(root, "little") in statement.public_inputs(0)) == empty


@pytest.mark.parametrize("name", ["wpost-2k", "winning-32g"])
def test_a_post_has_no_empty_sample(name):
    with pytest.raises(InputError, match=f"{name} has no empty sample"):
        make_sample(spec_named(name), empty=True)


def test_challenges_that_repeat_or_are_each_others_parents_are_labelled_consistently():
    spec = make_spec(Kind.POREP, 2048, challenges=18, partitions=10, layers=11)
    statement = load_statement(make_sample(spec, 0), spec=spec)
    challenged = {node for k in range(10) for node in statement.openings(k).data.indices}
    assert 1 in challenged and len(challenged) > 50


def test_a_seal_sample_is_a_lotus_bench_file():
    envelope = json.loads(make_sample(spec_named("porep-2k"), 0).payloads[0])
    assert envelope["SectorSize"] == 2048
    c1 = json.loads(base64.b64decode(envelope["Phase1Out"], validate=True))
    assert c1["registered_proof"] == "StackedDrg2KiBV1_1"


# snap-8m is the smallest circuit with the network's h of 10.
@pytest.mark.parametrize(
    "spec",
    [*map(spec_named, ["porep-2k", "snap-8m", "winning-64g"]), make_spec(Kind.WPOST, 32 << 10)],
    ids=lambda spec: spec.name,
)
def test_a_sample_satisfies_its_circuit(spec):
    statement = load_statement(make_sample(spec, 3), spec=spec)
    assignment = synthesize(statement, statement.partitions - 1)
    assert first_unsatisfied_row(build_circuit(spec), assignment) is None
