"""The golden cases as requests and statements."""

import json
from functools import cache
from pathlib import Path

from cuzk.filecoin.by_kind import load_statement
from cuzk.filecoin.formats.spelling import parse_kind
from cuzk.filecoin.registry import make_spec
from cuzk.filecoin.request import Request

CASES = Path(__file__).parent / "golden/cases"
CASE_NAMES = sorted(str(path.parent.relative_to(CASES)) for path in CASES.rglob("expected.json"))


@cache
def golden_expected(name):
    return json.loads((CASES / name / "expected.json").read_text())


def golden_files(name):
    folder = CASES / name
    patterns = ("c1.json", "c1.raw.json", "vanilla-*.bin", "partition-*.bin")
    return sorted(path for pattern in patterns for path in folder.glob(pattern))


def golden_spec(name):
    expected = golden_expected(name)
    parameters = {"layers": expected["layers"]} if "layers" in expected else {}
    return make_spec(parse_kind(expected["kind"]), expected["sector_size"], **parameters)


def golden_request(name):
    expected = golden_expected(name)
    byte_strings = ("randomness", "comm_r_old", "comm_r_new", "comm_d_new")
    return Request(
        parse_kind(expected["kind"]),
        tuple(path.read_bytes() for path in golden_files(name)),
        expected.get("registered_proof_number"),
        expected["miner_id"],
        expected.get("sector_number"),
        **{key: bytes.fromhex(expected[key]) for key in byte_strings if key in expected},
    )


@cache
def golden_statement(name):
    spec = golden_spec(name) if name.startswith("shapes/") else None
    return load_statement(golden_request(name), spec=spec)
