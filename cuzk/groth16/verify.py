"""Groth16 verification, on a pairing library that shares no code with the prover."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from py_arkworks_bls12381 import GT, G1Point, G2Point, Scalar

from cuzk.curve import G1_BYTES, Point, decode_proof, g1_from_file, g2_from_file
from cuzk.errors import InputError, KeyFileError
from cuzk.field import R
from cuzk.groth16.keyfile import VerifyingKey

_IC_PIECE = 256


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
    return verify_weighed(vk, proof, weigh_inputs(vk, public_inputs))


def weigh_inputs(vk: VerifyingKey, public_inputs: Sequence[int]) -> G1Point:
    """Σ xᵢ·ICᵢ, which is most of a large circuit's verification and needs no proof."""
    if len(public_inputs) != vk.inputs - 1:
        raise KeyFileError(
            f"the verifying key is for another circuit: it takes {vk.inputs - 1:,} public "
            f"inputs, and this statement has {len(public_inputs):,}"
        )
    if not all(0 <= value < R for value in public_inputs):
        raise InputError("a public input lies outside the scalar field")
    scalars = [Scalar.from_le_bytes(int(x).to_bytes(32, "little")) for x in (1, *public_inputs)]
    return G1Point.multiexp_unchecked(decode_key(vk).ic, scalars)


def verify_weighed(vk: VerifyingKey, proof: bytes, inputs: G1Point) -> bool:
    alpha, beta, gamma, delta = _decode_head(vk)
    try:
        a, b, c = decode_proof(proof)
    except InputError:
        return False
    return GT.pairing_check([-a, alpha, inputs, c], [b, beta, gamma, delta])


def decode_key(vk: VerifyingKey, between_pieces: Callable[[], None] = lambda: None) -> DecodedKey:
    """Check every point. That takes seconds for WindowPoSt, so call it early to warm the caches."""
    head, ic = _decode_head(vk), list[G1Point]()
    for first in range(0, vk.inputs, _IC_PIECE):
        between_pieces()
        ic += _decode_ic(first, vk.ic[first * G1_BYTES : (first + _IC_PIECE) * G1_BYTES])
    return DecodedKey(*head, ic)


@lru_cache(maxsize=32)
def _decode_head(vk: VerifyingKey) -> tuple[G1Point, G2Point, G2Point, G2Point]:
    _decode(g1_from_file, "beta_g1", vk.beta_g1)
    _decode(g1_from_file, "delta_g1", vk.delta_g1)
    return (
        _decode(g1_from_file, "alpha_g1", vk.alpha_g1),
        _decode(g2_from_file, "beta_g2", vk.beta_g2),
        _decode(g2_from_file, "gamma_g2", vk.gamma_g2),
        _decode(g2_from_file, "delta_g2", vk.delta_g2),
    )


@lru_cache(maxsize=1024)
def _decode_ic(first: int, data: bytes) -> tuple[G1Point, ...]:
    return tuple(
        _decode(g1_from_file, f"ic[{index}]", data[at : at + G1_BYTES])
        for index, at in enumerate(range(0, len(data), G1_BYTES), first)
    )


def _decode(from_file: Callable[[bytes], Point], name: str, data: bytes) -> Point:
    try:
        point = from_file(data)
        if point == point.identity():
            raise KeyFileError("the point is at infinity")
    except KeyFileError as error:
        raise KeyFileError(f"the verifying key has a damaged point, {name}: {error}") from None
    return point
