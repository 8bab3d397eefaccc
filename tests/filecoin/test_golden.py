from dataclasses import replace
from pathlib import Path

import pytest

from cuzk.filecoin.by_kind import load_statement
from cuzk.filecoin.formats.spelling import parse_commitment
from cuzk.filecoin.porep.c1 import c1_json, parse_c1
from cuzk.filecoin.porep.challenges import prover_id
from cuzk.filecoin.request import read_request
from tests.golden_cases import (
    CASE_NAMES,
    CASES,
    golden_expected,
    golden_request,
    golden_spec,
    golden_statement,
)

CURIO = Path(__file__).parents[3] / "shared/public/curio-wpost-32g"


@pytest.mark.parametrize("name", CASE_NAMES)
def test_public_inputs_are_the_references(name):
    statement, expected = golden_statement(name), golden_expected(name)
    assert statement.spec == golden_spec(name)
    assert [statement.public_inputs(k) for k in range(statement.partitions)] == [
        [int(value, 16) for value in partition["public_inputs"]]
        for partition in expected["partitions"]
    ]
    if "prover_id" in expected:
        assert prover_id(statement.miner_id).hex() == expected["prover_id"]
    assert statement.proof_type.is_aggregated == ("-ni-" in name)


@pytest.mark.parametrize("name", [name for name in CASE_NAMES if "shapes" not in name])
def test_the_proof_type_is_found_when_it_is_not_given(name):
    request = replace(golden_request(name), registered_proof=None)
    if name.startswith("porep"):
        bincode = parse_c1(request.payloads[0], name, None, None).records.rows.tobytes()
        request = replace(request, payloads=(bincode,))
    statement = load_statement(request)
    assert statement.proof_type.name == golden_expected(name)["registered_proof"]
    assert statement.digest == golden_statement(name).digest


@pytest.mark.parametrize(
    ("name", "json_file"),
    [
        ("porep-2k-a", "c1.json"),
        ("shapes/porep-16k", "c1.raw.json"),
        ("shapes/porep-32k", "c1.raw.json"),
    ],
)
def test_json_becomes_the_references_bincode(name, json_file):
    c1 = parse_c1((CASES / name / json_file).read_bytes(), name, None, golden_spec(name))
    assert c1.records.rows.tobytes() == (CASES / name / "c1.bincode").read_bytes()


def test_our_json_is_the_references_byte_for_byte():
    c1 = parse_c1((CASES / "porep-2k-a/c1.bincode").read_bytes(), "c1", 5, None)
    assert c1_json(c1.records, c1.types[0]) == (CASES / "porep-2k-a/c1.json").read_bytes().strip()


def test_every_case_has_its_own_digest():
    assert len({golden_statement(name).digest for name in CASE_NAMES}) == len(CASE_NAMES)


@pytest.mark.skipif(not CURIO.exists(), reason="needs Curio's 32 GiB vanilla proof")
def test_a_real_32_gib_sector_fills_a_partition():
    statement = load_statement(read_request([CURIO / "post.vproof"], kind="wpost"))
    cid = "bagboea4b5abcbx3jccdohrttzfneleehcpkmle4oltwuh4q3rcf5tpdodaoj6mtl"
    inputs = statement.public_inputs(0)
    assert statement.spec.name == "wpost-32g"
    assert inputs[0] == int.from_bytes(parse_commitment(cid, "comm_r", sealed=True), "little")
    assert inputs == inputs[:11] * 2349
