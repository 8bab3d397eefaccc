"""What is fuzzed. A target takes any bytes, and may only return or raise an InputError."""

import base64
import gzip
import json
import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path

from cuzk.filecoin.by_kind import load_statement
from cuzk.filecoin.chain.aggregate_claim import AggregateClaim
from cuzk.filecoin.chain.chain_json import read_document
from cuzk.filecoin.chain.sectors_json import parse_sectors
from cuzk.filecoin.registry import Kind
from cuzk.filecoin.request import Request, read_request
from cuzk.groth16.keyfile import open_key, read_verifying_key
from cuzk.groth16.verify import decode_key
from cuzk.settings import load_settings
from cuzk.snarkpack.srs import open_srs
from tests.golden_aggregates import (
    AGGREGATES,
    fault_of,
    golden_aggregate,
    golden_sectors,
    golden_srs,
)
from tests.golden_cases import CASES, golden_request, golden_statement

BINCODE_CASES = ("wpost-2k", "winning-2k", "snap-2k")


@cache
def _scratch():
    return tempfile.TemporaryDirectory()


def as_file(data):
    path = Path(_scratch().name, "input")
    path.write_bytes(data)
    return path


def c1(data):
    statement = load_statement(Request(Kind.POREP, (data,)), threads=1)
    assert statement.digest == golden_statement("porep-2k-a").digest, "a false C1 was accepted"


def c1_seeds():
    forms = [path.read_bytes() for path in sorted((CASES / "porep-2k-a").glob("c1.*"))]
    bincode = forms[0]
    return [*forms, gzip.compress(bincode, mtime=0), base64.encodebytes(bincode), b"\xff\xfe{\0}\0"]


def bincode(data):
    """The first byte picks the kind, and the rest replaces its first vanilla proof."""
    name = BINCODE_CASES[sum(data[:1]) % len(BINCODE_CASES)]
    request = golden_request(name)
    payloads = (data[1:], *request.payloads[1:])
    load_statement(replace(request, payloads=payloads, registered_proof=None), threads=1)
    assert data[1:] == request.payloads[0], "a false vanilla proof was accepted"


def bincode_seeds():
    return [bytes([i]) + golden_request(name).payloads[0] for i, name in enumerate(BINCODE_CASES)]


def request(data):
    read = read_request([as_file(data)], kind="wpost")
    assert Request.from_bytes(read.to_bytes()) == read


def request_seeds():
    header = {"cuzk_request": 1, "kind": "wpost", "miner_id": "f01000", "randomness": "00" * 32}
    listed = json.dumps(header | {"registered_proof": 10, "vanilla_proofs": ["AAEC", "Aw=="]})
    stored = Request(Kind.WPOST, (b"ab", b"c"), sector_number=1, comm_r_old=bytes(32)).to_bytes()
    return [listed.encode(), listed.encode("utf-16"), stored, gzip.compress(b'["AAEC"]', mtime=0)]


def key(data):
    """The first byte picks a verifying or a proving key."""
    path = as_file(data[1:])
    decode_key(open_key(path).vk if sum(data[:1]) % 2 else read_verifying_key(path))


def key_seeds():
    vk = read_verifying_key(min((CASES.parent / "params").glob("*.vk")))
    vk = replace(vk, ic=vk.alpha_g1)
    lists = b"".join(b"\0\0\0\1" + point for point in [vk.alpha_g1] * 4 + [vk.beta_g2])
    return [b"\0" + vk.to_bytes(), b"\1" + vk.to_bytes() + lists]


def config(data):
    load_settings({}, as_file(data))


def config_seeds():
    return [
        b'version = 1\nbackend = "cpu"\nthreads = 4\nvram = "16GiB"\ndevices = [0, 1]\n'
        b'preload = ["wpost-32g"]\nlisten = "127.0.0.1:9820"\nhome = "~/cuzk"\n'
        b'[reserved_devices]\n1 = ["winning"]\n',
        b'[daemon]\nlisten = "unix:///run/cuzk.sock"\n[srs]\nparam_cache = "/data"\n'
        b'[memory]\ntotal_budget = "64GiB"\nsafety_margin = "5GiB"\neviction_min_idle = "5m"\n'
        b'[gpus]\ndevices = []\n[scheduler]\nmax_batch_size = 2\n[logging]\nlevel = "info"\n',
    ]


def aggregate(data):
    accepted = fault_of(data, golden_sectors("porep-2k-x2")) is None
    assert accepted == (data == golden_aggregate("porep-2k-x2")), "a false aggregate was accepted"


def aggregate_seeds():
    return [golden_aggregate("porep-2k-x2")]


def sectors(data):
    """A list of sectors, whose proofs' files are not read."""
    AggregateClaim.of(parse_sectors(read_document(as_file(data))[1], "the list"))


def sectors_seeds():
    names = "porep-2k-x2", "porep-2k-ni-x1"
    seeds = [(AGGREGATES / name / "sectors.json").read_bytes() for name in names]
    text = base64.b64encode(bytes(range(32))).decode()
    lotus = dict.fromkeys(("Randomness", "InteractiveRandomness", "SealedCID", "UnsealedCID"), text)
    lotus |= {"SealProof": 13, "SectorID": {"Miner": 1000, "Number": 7}, "Proof": text}
    return [*seeds, json.dumps([lotus]).encode()]


def srs(data):
    open_srs(as_file(data))


def srs_seeds():
    whole, sizes = golden_srs().path.read_bytes(), (48, 48, 96, 96)
    lists = zip(golden_srs().offsets.values(), sizes, strict=True)
    return [b"".join(b"\0\0\0\4" + whole[at : at + 4 * size] for at, size in lists)]


TARGETS = {
    "c1": (c1, c1_seeds),
    "bincode": (bincode, bincode_seeds),
    "request": (request, request_seeds),
    "key": (key, key_seeds),
    "aggregate": (aggregate, aggregate_seeds),
    "sectors": (sectors, sectors_seeds),
    "srs": (srs, srs_seeds),
    "config": (config, config_seeds),
}
