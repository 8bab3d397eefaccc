"""Groth16 verification, on a pairing library that shares no code with the prover."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from py_arkworks_bls12381 import GT, G1Point, G2Point, Scalar

from cuzk.errors import InputError, KeyFileError
from cuzk.field import R
from cuzk.groth16.keyfile import VerifyingKey
from cuzk.groth16.points import G1_BYTES, Point, decode_proof, g1_from_file, g2_from_file


@dataclass(frozen=True)
class DecodedKey:
    alpha: G1Point
    beta: G2Point
    gamma: G2Point
    delta: G2Point
    ic: list[G1Point]


def verify_proof(vk: VerifyingKey, proof: bytes, public_inputs: Sequence[int]) -> bool:
    """Whether e(A, B) = e(α, β) · e(Σ xᵢ·ICᵢ, γ) · e(C, δ), where x₀ = 1 is left out of the inputs.

    A malformed proof is just a wrong one. A damaged key, or one for another circuit, raises.
    """
    if len(public_inputs) != vk.inputs - 1:
        raise KeyFileError(
            f"the verifying key is for another circuit: it takes {vk.inputs - 1:,} public "
            f"inputs, and this statement has {len(public_inputs):,}"
        )
    if not all(0 <= value < R for value in public_inputs):
        raise InputError("a public input lies outside the scalar field")
    key = decode_key(vk)
    try:
        a, b, c = decode_proof(proof)
    except InputError:
        return False
    scalars = [Scalar.from_le_bytes(int(x).to_bytes(32, "little")) for x in (1, *public_inputs)]
    statement = G1Point.multiexp_unchecked(key.ic, scalars)
    return GT.pairing_check([-a, key.alpha, statement, c], [b, key.beta, key.gamma, key.delta])


@lru_cache(maxsize=32)
def decode_key(vk: VerifyingKey) -> DecodedKey:
    """Check every point. That takes seconds for WindowPoSt, so call it early to warm the cache."""
    _decode(g1_from_file, "beta_g1", vk.beta_g1)
    _decode(g1_from_file, "delta_g1", vk.delta_g1)
    return DecodedKey(
        alpha=_decode(g1_from_file, "alpha_g1", vk.alpha_g1),
        beta=_decode(g2_from_file, "beta_g2", vk.beta_g2),
        gamma=_decode(g2_from_file, "gamma_g2", vk.gamma_g2),
        delta=_decode(g2_from_file, "delta_g2", vk.delta_g2),
        ic=[
            _decode(g1_from_file, f"ic[{index}]", vk.ic[index * G1_BYTES : (index + 1) * G1_BYTES])
            for index in range(vk.inputs)
        ],
    )


def _decode(from_file: Callable[[bytes], Point], name: str, data: bytes) -> Point:
    try:
        point = from_file(data)
        if point == point.identity():
            raise KeyFileError("the point is at infinity")
    except KeyFileError as error:
        raise KeyFileError(f"the verifying key has a damaged point, {name}: {error}") from None
    return point
