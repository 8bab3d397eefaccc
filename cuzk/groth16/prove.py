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

from cuzk.backends.msm.sums import add_products
from cuzk.backends.ntt import RADIX, Transforms
from cuzk.backends.points import G1, G2, PendingSum, times
from cuzk.backends.workspace import Workspace
from cuzk.circuit.system import Assignment
from cuzk.curve import encode_proof
from cuzk.errors import InvalidProofError, KeyFileError
from cuzk.field import R
from cuzk.groth16.bit_wires import BitSums, idle_bytes
from cuzk.groth16.key import DeviceKey
from cuzk.groth16.keyfile import VerifyingKey
from cuzk.groth16.parts import Part
from cuzk.groth16.qap import group_of
from cuzk.groth16.quotient import (
    AnyAssignment,
    derived_quotient,
    fits_beside_the_vectors,
    quotient,
    upload,
)

Sums = dict[str, PendingSum]
"""By the name of the key's list."""


def sum_quotient(space: Workspace, ntt: Transforms, key: DeviceKey, z: AnyAssignment) -> Sums:
    qap, bases = key.qap, key.parts[Part("h")]
    with space.scope():
        if isinstance(z, Assignment) and fits_beside_the_vectors(space, qap):
            [z] = upload(space, [z])  # A lone partition's other steps find it in the same place.
        if qap.form:
            h = derived_quotient(space, ntt, key, z, qap.form)
            total = PendingSum(G1, factor=RADIX * pow(qap.domain, -1, R))
        else:
            h, total = quotient(space, ntt, key, z), PendingSum(G1)
        with space.idle_bus(idle_bytes(bases, 1)), space.phase("msm_h"):
            add_products(space, bases, [h], [total])
    return {"h": total}


def sum_wires(
    space: Workspace, key: DeviceKey, queries: Sequence[str], batch: Sequence[Assignment]
) -> list[Sums]:
    """Σ z·point over each of these lists, for each assignment, reading the key once."""
    sums = [{name: PendingSum(group_of(name)) for name in queries} for _ in batch]
    totals = {name: [each[name] for each in sums] for name in queries}
    bit_sums = BitSums(space, [z.bits for z in batch])
    with space.offering_idle_bus_to(bit_sums.beside):
        with space.scope():
            elements = [z.elements for z in upload(space, batch)]
            for name in queries:
                bits = Part(name, "bits")
                bit_sums.include(key.parts[bits], key.wires(bits), totals[name])
            for name in queries:
                bases = key.parts[Part(name)]
                phase = "tail_msm" if bases.group is G1 else "b_g2_msm"
                pick = partial(key.wires(Part(name)).pick, space, among=key.field)
                with space.idle_bus(idle_bytes(bases, len(batch))), space.phase(phase):
                    add_products(space, bases, elements, totals[name], pick)
        bit_sums.finish()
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
