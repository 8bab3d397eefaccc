"""The Groth16 prover (Groth, "On the size of pairing-based non-interactive arguments", 2016).

For an assignment z, the proof before its blinding is

    A = α + Σ z·a
    B = β + Σ z·b
    C = Σ h·H + Σ z·l

A derived key has other points for H and L, and other scalars for H, but the same Σ h·H + Σ z·l.

The sums are device work and hold no randomness, so they can be stored. `assemble` blinds them.
"""

import secrets
from collections.abc import Sequence
from functools import partial

from cuzk.backends.msm import add_bits, add_products
from cuzk.backends.ntt import Transforms
from cuzk.backends.points import G1, G2, PendingSum, times
from cuzk.backends.workspace import Workspace
from cuzk.circuit.system import Assignment
from cuzk.curve import encode_proof
from cuzk.errors import InvalidProofError, KeyFileError
from cuzk.field import R
from cuzk.groth16.key import DeviceKey
from cuzk.groth16.keyfile import VerifyingKey
from cuzk.groth16.parts import Part
from cuzk.groth16.qap import group_of
from cuzk.groth16.quotient import AnyAssignment, derived_quotient, quotient, upload

Sums = dict[str, PendingSum]
"""By the name of the key's list."""
_MOST_KEPT_SHARE = 1 / 4
"""Of the working memory, for an assignment that stays there during H's MSM."""


def sum_quotient(space: Workspace, ntt: Transforms, key: DeviceKey, z: AnyAssignment) -> Sums:
    total = PendingSum(G1)
    with space.scope():
        if isinstance(z, Assignment) and key.qap.assignment_bytes <= _MOST_KEPT_SHARE * space.free:
            [z] = upload(space, [z])  # A lone partition's other steps find it in the same place.
        form = key.qap.form
        h = derived_quotient(space, ntt, key, z, form) if form else quotient(space, ntt, key, z)
        with space.phase("msm_h"):
            add_products(space, key.parts[Part("h")], [h], [total])
    return {"h": total}


def sum_wires(
    space: Workspace, key: DeviceKey, queries: Sequence[str], batch: Sequence[Assignment]
) -> list[Sums]:
    """Σ z·point over each of these lists, for each assignment, reading the key once."""
    sums = [{name: PendingSum(group_of(name)) for name in queries} for _ in batch]
    with space.scope():
        uploaded = upload(space, batch)
        for name in queries:
            totals = [each[name] for each in sums]
            bits, elements = Part(name, "bits"), Part(name, "elements")
            phases = ("batch_add", "tail_msm") if group_of(name) is G1 else ("b_g2_msm",) * 2
            with space.phase(phases[0]):
                add_bits(
                    space, key.parts[bits], key.wires(bits), [z.bits for z in uploaded], totals
                )
            with space.phase(phases[1]):
                pick = partial(key.wires(elements).pick, space, among=key.field)
                add_products(
                    space, key.parts[elements], [z.elements for z in uploaded], totals, pick
                )
    return sums


def encode_g1_sums(sums: Sums) -> bytes:
    points = sums["h"].result() + sums["l"].result(), sums["a"].result()
    return b"".join(map(G1.to_file, points))


def encode_g2_sum(sums: Sums) -> bytes:
    return G2.to_file(sums["b_g2"].result())


def assemble(vk: VerifyingKey, g1_sums: bytes, g2_sum: bytes) -> bytes:
    """A proof with fresh blinding."""
    return blind(vk, g1_sums, g2_sum, 1 + secrets.randbelow(R - 1), secrets.randbelow(R))


def blind(vk: VerifyingKey, g1_sums: bytes, g2_sum: bytes, t: int, s: int) -> bytes:
    """The proof (A / t, t·(B + s·δ), C + s·A), which needs no B in G1.

    It verifies, because both sides of e(A, B) = e(α, β)·e(inputs, γ)·e(C, δ) gain e(A, δ)^s.

    It reveals nothing of the witness. A uniform t ≠ 0 makes A / t a uniform point other than
    infinity, and for each t a uniform s makes the second point uniform. The verifier's equation
    then fixes the third. Groth's own blinding gives the same distribution, but for the chance of
    2^-254 that A is infinity (Baghery, Kohlweiss, Siim and Volkhov, "Another look at extraction
    and randomization of Groth's zk-SNARK", 2021).
    """
    size = G1.point_bytes
    try:  # Sums that version 0.2 stored have a third point, which is not needed.
        c, sum_a = (G1.from_file(g1_sums[i * size :][:size]) for i in range(2))
        sum_b = G2.from_file(g2_sum)
    except KeyFileError as error:
        raise InvalidProofError(f"a partial result is damaged: {error}") from None
    a, b = G1.from_file(vk.alpha_g1) + sum_a, G2.from_file(vk.beta_g2) + sum_b
    moved_b = b + times(s, G2.from_file(vk.delta_g2))
    return encode_proof(times(pow(t, -1, R), a), times(t, moved_b), c + times(s, a))
