"""Public inputs from chain data alone, and proofs as people save them."""

import base64
import json
from dataclasses import replace

import pytest

import cuzk
from cuzk.filecoin.by_kind import load_statement
from cuzk.filecoin.chain.chain_json import chain_document, parse_chain_data
from cuzk.filecoin.formats.proof_files import parse_proof
from tests.golden_cases import CASE_NAMES, CASES, golden_expected, golden_request, golden_statement

KEYS = {"params": CASES.parent / "params", "test_params": True}
PROOF = (CASES / "porep-2k-a/proof.bin").read_bytes()


def b64(data):
    return base64.b64encode(bytes.fromhex(data) if isinstance(data, str) else data).decode()


def cid(commitment, prefix="0182e20381e80220"):
    return {
        "/": "b" + base64.b32encode(bytes.fromhex(prefix + commitment)).decode().strip("=").lower()
    }


def lotus_json(name):
    """The case as Go writes its VerifyInfo."""
    case, file = golden_expected(name), CASES / name / "proof.bin"
    number, proof = (
        case["registered_proof_number"],
        (file.exists() and b64(file.read_bytes())) or None,
    )
    unsealed = "0181e203922020"
    if case["kind"] == "porep":
        return {
            "SealProof": number,
            "Miner": case["miner_id"],
            "Number": case["sector_number"],
            "DealIDs": list(range(32)),
            "Randomness": b64(case["ticket"]),
            "InteractiveRandomness": b64(case["seed"]),
            "Proof": proof,
            "SealedCID": cid(case["comm_r"]),
            "UnsealedCID": cid(case["comm_d"], unsealed),
        }
    if case["kind"] == "snap":
        return {
            "UpdateProofType": number,
            "OldSealedSectorCID": cid(case["comm_r_old"]),
            "NewSealedSectorCID": cid(case["comm_r_new"]),
            "NewUnsealedSectorCID": cid(case["comm_d_new"], unsealed),
            "Proof": proof,
        }
    return {
        "Randomness": b64(case["randomness"]),
        "Proofs": [{"PoStProof": number, "ProofBytes": proof}],
        "ChallengedSectors": [
            {
                "SealProof": 5,
                "SectorNumber": each["sector_number"],
                "SealedCID": cid(each["comm_r"]),
            }
            for each in case["sectors"]
        ],
        "Prover": case["miner_id"],
    }


@pytest.mark.parametrize("name", [name for name in CASE_NAMES if "/" not in name])
def test_the_inputs_are_the_reference_s(name):
    case = golden_expected(name)
    chain = parse_chain_data(case)
    assert [chain.public_inputs(k) for k in range(chain.partitions)] == [
        [int(value, 16) for value in partition["public_inputs"]] for partition in case["partitions"]
    ]
    theirs = parse_chain_data(lotus_json(name))
    assert replace(theirs, miner_id=chain.miner_id, sector_number=chain.sector_number) == chain


@pytest.mark.parametrize("name", ["porep-2k-a", "wpost-2k", "wpost-2k-v1"])
def test_the_reference_s_proof_verifies_from_lotus_s_json_and_from_no_other_data(name, tmp_path):
    (path := tmp_path / "info.json").write_text(json.dumps(lotus_json(name)), "utf-16")
    chain = cuzk.read_chain_data(path)
    assert cuzk.verify(chain, chain.proof, **KEYS)
    for field in ("seed", "ticket", "comm_d") if "porep" in name else ("randomness",):
        wrong = cuzk.read_chain_data(path, **{field: b"\1" * 32})
        assert not cuzk.verify(wrong, chain.proof, **KEYS)


def test_post_is_taken_as_the_chain_states_it():
    statement, request = golden_statement("wpost-2k"), golden_request("wpost-2k")
    drawn = request.randomness[:31] + bytes([request.randomness[31] | 0xC0])
    assert load_statement(replace(request, randomness=drawn)).digest == statement.digest

    listed = statement.public_data()["sectors"]
    with_stand_ins = [*reversed(listed), listed[0], listed[0]]
    chain = cuzk.read_chain_data(registered_proof=10, randomness=drawn, sectors=with_stand_ins)
    assert chain.public_inputs(2) == statement.public_inputs(2)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("porep-2k-a", {"seed": None, "sector_number": None}, "sector_number, seed .--sector-num"),
        ("porep-2k-a", {"seed": "00" * 32}, "seed is all zeros"),
        ("porep-2k-a", {"comm_r": "ff" * 32}, "comm_r is outside the scalar field"),
        ("porep-2k-a", {"comm_d": cid("01" * 32)}, "comm_d needs the CID of the unsealed"),
        ("porep-2k-a", {"registered_proof": 20}, "not a registered proof type for porep"),
        ("wpost-2k", {"sectors": []}, "one or more"),
        ("wpost-2k", {"sectors": [{"sector_number": 1}]}, "entry 0 .* needs"),
        ("wpost-2k", {"sectors": [(7, b"\1" * 32), (7, b"\2" * 32)]}, "sector 7 is listed twice"),
        ("winning-2k", {"sectors": [(7, b"\1" * 32), (8, b"\2" * 32)]}, "the one challenged"),
    ],
)
def test_wrong_chain_data_is_named(name, change, message):
    with pytest.raises(cuzk.InputError, match=message):
        parse_chain_data(golden_expected(name) | change)


def test_chain_data_is_told_from_a_prover_s_input():
    assert chain_document("", json.dumps(lotus_json("snap-2k")).encode())
    for name in ("c1.json", "c1.bincode", "c1.lotus-bench.json"):
        assert chain_document("", (CASES / "porep-2k-a" / name).read_bytes()) is None


@pytest.mark.parametrize("encoding", ["ascii", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        PROOF.hex(),
        f"0x{PROOF.hex().upper()}\r\n",
        b64(PROOF),
        f'"{b64(PROOF)}"\n',
        base64.encodebytes(PROOF).decode(),
        base64.urlsafe_b64encode(PROOF).decode(),
        f'12.\t[event;sealing.SectorCommitted]\t{{"User":{{"Proof":"{b64(PROOF)}"}}}}',
        f'1. {{no JSON}}\r\n2. {{"Proof":null}}\r\n3. {{"Proof":"{b64(PROOF)}"}} done',
        json.dumps({"Proofs": [{"ProofBytes": b64(PROOF)}]}, indent=2).replace("+", r"\u002b"),
    ],
    ids=range(9),
)
def test_a_proof_is_read_in_any_spelling(text, encoding):
    assert parse_proof(text.encode(encoding), "it") == PROOF


@pytest.mark.parametrize(
    "text",
    [
        "hello",
        "no proof",
        " \n",
        "échec",
        b64(PROOF)[:-8],
        PROOF.hex()[:-1],
        "{}",
        '{"a":' * 9999,
        json.dumps([{"proof": PROOF.hex()}, {"proof": PROOF[::-1].hex()}]),
    ],
    ids=range(9),
)
def test_text_that_is_no_proof_gets_no_verdict(text):
    with pytest.raises(cuzk.InputError, match=r"^it "):
        parse_proof(text.encode("latin-1"), "it")
