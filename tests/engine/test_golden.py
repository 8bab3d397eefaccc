"""Keys and proofs that equal the reference's, byte for byte."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from cuzk.engine import shares
from cuzk.filecoin.registry import spec_named
from cuzk.groth16.keyfile import read_verifying_key
from cuzk.groth16.prove import blind
from cuzk.groth16.verify import verify_proof
from cuzk.trace import Trace
from tests.engine.conftest import GOLDEN, golden_setup
from tests.golden_cases import golden_statement

FIXED_R, FIXED_S = (
    int.from_bytes(hashlib.sha256(b"cuzk/" + name).digest()) for name in (b"r", b"s")
)
MiB = 1 << 20
long = partial(pytest.param, marks=pytest.mark.long)


def sha256(path):
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def fixed_proof(engine, case):
    job = engine.job(golden_statement(case))
    vk = read_verifying_key(job.key.path)

    def partition(k):
        z = job.synthesize(k, Trace())
        return blind(vk, job.sum_g1(k, z, Trace()), job.sum_b_g2(k, z, Trace()), FIXED_R, FIXED_S)

    with ThreadPoolExecutor(3) as pool:
        return b"".join(pool.map(partition, range(3)))


def test_the_wpost_key_is_the_reference_s(golden_keys):
    name = spec_named("wpost-2k").cache_name
    assert sha256(golden_keys / f"{name}.params") == golden_setup("wpost-2k")[1]
    assert sha256(golden_keys / f"{name}.vk") == sha256(GOLDEN / f"params/{name}.vk")
    assert len(list(golden_keys.iterdir())) == 2


@pytest.mark.long
def test_the_porep_key_is_the_reference_s_and_proves(open_engine, tmp_path):
    trapdoor, expected = golden_setup("porep-2k")
    engine, statement = open_engine(params=tmp_path), golden_statement("porep-2k-a")
    path = engine.generate_key(statement.spec, trapdoor=trapdoor)
    assert sha256(path) == expected
    proof = engine.job(statement).prove(Trace())
    path.unlink()
    vk = read_verifying_key(GOLDEN / f"params/{statement.spec.cache_name}.vk")
    assert verify_proof(vk, proof, statement.public_inputs(0))
    assert not verify_proof(vk, proof, golden_statement("porep-2k-b").public_inputs(0))


@pytest.mark.parametrize(
    ("case", "settings"),
    [
        ("wpost-2k", {}),
        long("wpost-2k-v1", {"threads": 1, "batch_partitions": 1, "arena_reuse": False}),
        ("wpost-2k", {"window_bits": 9, "affine_rounds": 5, "adder_waves": 2, "b_g2": "cpu"}),
        ("wpost-2k", {"vram": 13 * MiB}),
        ("wpost-2k", {"vram": 16 * MiB, "pinned_budget": 4 * MiB, "page_cache": False}),
        long("wpost-2k", {"vram": 20 * MiB, "pinning": "none", "devices": (0, 0)}),
    ],
    ids=str,
)
def test_fixed_blinding_gives_the_reference_s_proof(open_engine, monkeypatch, case, settings):
    monkeypatch.setattr(shares, "_CONTEXT_BYTES", 0)
    monkeypatch.setattr(shares, "_CARD_MARGIN", 0)
    engine = open_engine(**settings)
    assert fixed_proof(engine, case) == (GOLDEN / f"cases/{case}/proof-fixed-rs.bin").read_bytes()
    assert bool(engine.status().pinned_bytes) == ("vram" in settings)
