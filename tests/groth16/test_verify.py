import json
from dataclasses import replace
from pathlib import Path

import pytest
from py_arkworks_bls12381 import G1Point, G2Point, Scalar

from cuzk import curve as points
from cuzk.errors import InputError, KeyFileError
from cuzk.field import P, R
from cuzk.groth16.keyfile import read_verifying_key
from cuzk.groth16.verify import verify_proof

GOLDEN = Path(__file__).parents[1] / "golden"


def case(name, proof_file="proof.bin"):
    """The key, and each partition's proof and public inputs."""
    expected = json.loads((GOLDEN / "cases" / name / "expected.json").read_text())
    proof = (GOLDEN / "cases" / name / proof_file).read_bytes()
    partitions = [
        (proof[192 * k : 192 * (k + 1)], [int(x, 16) for x in partition["public_inputs"]])
        for k, partition in enumerate(expected["partitions"])
    ]
    return read_verifying_key(GOLDEN / "params" / f"{expected['cache_name']}.vk"), partitions


def point_outside_the_subgroup():
    """On the curve y² = x³ + 4, in the file's spelling."""
    for x in range(1, 100):
        y = pow(x**3 + 4, (P + 1) // 4, P)
        if y * y % P == x**3 + 4:
            return x.to_bytes(48, "big") + y.to_bytes(48, "big")


@pytest.mark.parametrize(
    "files", [("wpost-2k",), ("wpost-2k", "proof-fixed-rs.bin"), ("porep-2k-a",)]
)
def test_reference_proofs_verify_for_their_own_statement_only(files):
    vk, partitions = case(*files)
    for proof, inputs in partitions:
        assert verify_proof(vk, proof, inputs)
        for at in (0, len(inputs) - 1):
            assert not verify_proof(vk, proof, [x ^ (i == at) for i, x in enumerate(inputs)])


def test_any_flipped_bit_spoils_a_proof():
    vk, [(proof, inputs), *_] = case("wpost-2k")
    flags = [8 * start + bit for start in (0, 48, 144) for bit in (5, 6, 7)]
    for bit in [*flags, *range(0, 192 * 8, 29)]:
        spoilt = bytearray(proof)
        spoilt[bit // 8] ^= 1 << bit % 8
        assert not verify_proof(vk, bytes(spoilt), inputs)


def test_malformed_proofs_are_refused_by_name():
    vk, [(proof, inputs), *_] = case("wpost-2k")
    outside = bytearray(point_outside_the_subgroup()[:48])
    outside[0] |= 0x80
    for bad, cause in [
        (proof[:-1], "192 bytes"),
        (proof + b"\0", "192 bytes"),
        (b"\xc0" + bytes(47) + proof[48:], "A is the point at infinity"),
        (proof[:144] + b"\xc0" + b"\x01" * 47, "C is"),
        (bytes(outside) + proof[48:], "A is not a point of the curve's subgroup"),
    ]:
        assert not verify_proof(vk, bad, inputs)
        with pytest.raises(InputError, match=cause):
            points.decode_proof(bad)


def test_inputs_are_neither_reduced_nor_cut_short():
    vk, [(proof, inputs), *_] = case("wpost-2k")
    for first in (inputs[0] + R, inputs[0] - R):
        with pytest.raises(InputError, match="outside the scalar field"):
            verify_proof(vk, proof, [first, *inputs[1:]])
    for miscounted in ([*inputs, 0], inputs[:-1]):
        with pytest.raises(KeyFileError, match="another circuit"):
            verify_proof(vk, proof, miscounted)


@pytest.mark.parametrize("piece", [3, 256])
def test_a_damaged_point_of_the_key_is_named(piece, monkeypatch):
    monkeypatch.setattr("cuzk.groth16.verify._IC_PIECE", piece)
    vk, [(proof, inputs), *_] = case("wpost-2k")
    assert verify_proof(vk, proof, inputs)
    ic = bytearray(vk.ic)
    ic[5 * 96 + 70] ^= 1
    with pytest.raises(KeyFileError, match=r"damaged point, ic\[5\]"):
        verify_proof(replace(vk, ic=bytes(ic)), proof, inputs)
    with pytest.raises(KeyFileError, match=r"gamma_g2.*infinity"):
        verify_proof(replace(vk, gamma_g2=b"\x40" + bytes(191)), proof, inputs)


def test_points_survive_the_file_spelling():
    vk, [(proof, _), *_] = case("wpost-2k")
    assert points.g1_to_file(points.g1_from_file(vk.alpha_g1)) == vk.alpha_g1
    assert points.g2_to_file(points.g2_from_file(vk.beta_g2)) == vk.beta_g2
    assert points.encode_proof(*points.decode_proof(proof)) == proof
    assert points.g1_to_file(G1Point() * Scalar(0)) == b"\x40" + bytes(95)
    assert points.g2_to_file(G2Point() - G2Point()) == b"\x40" + bytes(191)
    assert points.g1_from_file(b"\x40" + bytes(95)) == G1Point.identity()
    assert points.g2_from_file(b"\x40" + bytes(191)) == G2Point.identity()


def test_bad_file_points_are_refused():
    good = points.g1_to_file(G1Point())
    unreduced = good[:48] + (int.from_bytes(good[48:], "big") + P).to_bytes(48, "big")
    for bad in [
        good[:-1],
        bytes(96),
        b"\x40" + bytes(94) + b"\x01",
        bytes([good[0] | 0x80]) + good[1:],
        unreduced,
        point_outside_the_subgroup(),
    ]:
        with pytest.raises(KeyFileError):
            points.g1_from_file(bad)
