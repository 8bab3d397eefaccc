"""Keys and proofs that equal the reference's, byte for byte."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

import numpy as np
import pytest
from py_arkworks_bls12381 import G1Point, Scalar

from cuzk.backends.points import G1, times
from cuzk.curve import G1_BYTES, decode_proof, encode_proof
from cuzk.engine import shares
from cuzk.field import from_scalars
from cuzk.filecoin.circuits import build_circuit
from cuzk.filecoin.registry import spec_named
from cuzk.groth16.keyfile import open_key, read_verifying_key
from cuzk.groth16.prove import assemble, blind
from cuzk.groth16.verify import verify_proof
from cuzk.trace import Trace
from tests.engine import rig
from tests.engine.conftest import GOLDEN, golden_setup
from tests.golden_cases import golden_statement

FIXED_R, FIXED_S = (
    int.from_bytes(hashlib.sha256(b"cuzk/" + name).digest()) for name in (b"r", b"s")
)
MiB = 1 << 20
slow = partial(pytest.param, marks=pytest.mark.slow)


def sha256(path):
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@cache
def b_in_g1_points(path):
    section, data = open_key(path).sections["b_g1"], path.read_bytes()
    starts = range(section.offset, section.end, G1_BYTES)
    return [G1Point.from_xy_bytes_unchecked_be(data[at : at + G1_BYTES]) for at in starts]


def sum_b_in_g1(path, circuit, z):
    """The prover has no use for this sum, but the reference's blinding does."""

    def unpacked(mask):
        return np.unpackbits(mask.view(np.uint8), bitorder="little").astype(bool)

    values = unpacked(z.bits).astype(int).astype(object)
    values[unpacked(circuit.field_mask)] = from_scalars(z.elements)
    scalars = [
        Scalar.from_le_bytes(x.to_bytes(32, "little")) for x in values[unpacked(circuit.b_mask)]
    ]
    return G1Point.multiexp_unchecked(b_in_g1_points(path), scalars)


def fixed_proof(engine, case):
    """With t = 1, ours is the reference's proof for r = 0. This adds the terms in r."""
    job = engine.job(golden_statement(case))
    vk, circuit = read_verifying_key(job.key.path), build_circuit(job.statement.spec)
    beta, delta = G1.from_file(vk.beta_g1), G1.from_file(vk.delta_g1)

    def partition(k):
        z = job.synthesize(k, Trace())
        sums = job.sum_g1(k, z, Trace()), job.sum_b_g2(k, z, Trace())
        a, b, c = decode_proof(blind(vk, *sums, 1, FIXED_S))
        b_in_g1 = beta + sum_b_in_g1(job.key.path, circuit, z) + times(FIXED_S, delta)
        return encode_proof(a + times(FIXED_R, delta), b, c + times(FIXED_R, b_in_g1))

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
        slow("wpost-2k-v1", {"threads": 1, "batch_partitions": 1, "arena_reuse": False}),
        slow("wpost-2k", {"window_bits": 9, "affine_rounds": 5, "adder_waves": 2, "b_g2": "cpu"}),
        slow("wpost-2k", {"vram": 13 * MiB}),
        ("wpost-2k", {"vram": 16 * MiB, "pinned_budget": 4 * MiB, "page_cache": False}),
        slow("wpost-2k", {"vram": 20 * MiB, "pinning": "none", "devices": (0, 0)}),
    ],
    ids=str,
)
def test_fixed_blinding_gives_the_reference_s_proof(open_engine, monkeypatch, case, settings):
    monkeypatch.setattr(shares, "_CONTEXT_BYTES", 0)
    monkeypatch.setattr(shares, "_CARD_MARGIN", 0)
    engine = open_engine(**settings)
    assert fixed_proof(engine, case) == (GOLDEN / f"cases/{case}/proof-fixed-rs.bin").read_bytes()
    assert bool(engine.status().pinned_bytes) == ("vram" in settings)


def test_all_three_points_change_from_one_proof_to_the_next(tiny_engine):
    job = tiny_engine().job(rig.sample())
    vk, z = read_verifying_key(job.key.path), job.synthesize(0, Trace())
    sums = job.sum_g1(0, z, Trace()), job.sum_b_g2(0, z, Trace())
    proofs = [blind(vk, *sums, 1, 0), *(assemble(vk, *sums) for _ in range(3))]
    assert all(verify_proof(vk, each, job.statement.public_inputs(0)) for each in proofs)
    for points in zip(*map(decode_proof, proofs), strict=True):
        assert len({bytes(each.to_compressed_bytes()) for each in points}) == len(proofs)
