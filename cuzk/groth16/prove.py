"""The Groth16 prover (Groth, "On the size of pairing-based non-interactive arguments", 2016).

For an assignment z, with blinding factors r and s:

    A = α + Σ z·a + r·δ
    B = β + Σ z·b + s·δ
    C = Σ h·H + Σ z·l + s·A + r·B - r·s·δ        with B taken in G1

A derived key has other points for H and L, and other scalars for H, but the same Σ h·H + Σ z·l.

The sums are device work and hold no randomness, so they can be stored. `assemble` blinds them.
"""

import secrets
from collections.abc import Sequence
from functools import partial

from cuzk.backends.device import Buffer
from cuzk.backends.matrices import DeviceAssignment, Side, windows
from cuzk.backends.msm import add_bits, add_products
from cuzk.backends.ntt import RADIX, Transforms, combine, reverse_order
from cuzk.backends.points import G1, G2, PendingSum, times
from cuzk.backends.workspace import Workspace
from cuzk.circuit.system import Assignment
from cuzk.curve import encode_proof
from cuzk.errors import InvalidProofError, KeyFileError
from cuzk.field import R, to_scalars
from cuzk.groth16.key import DeviceKey
from cuzk.groth16.keyfile import VerifyingKey
from cuzk.groth16.parts import Part
from cuzk.groth16.qap import Shift, group_of

Sums = dict[str, PendingSum]
"""By the name of the key's list."""
AnyAssignment = Assignment | DeviceAssignment
_SPARE_BYTES = 1 << 20
_MOST_KEPT_SHARE = 1 / 4
"""Of the working memory, for an assignment that stays there during H's MSM."""


def quotient(space: Workspace, ntt: Transforms, key: DeviceKey, z: AnyAssignment) -> Buffer:
    """The coefficients of h = (a·b - c) / (X^n - 1), in the caller's scope.

    As a·b = (c - h) + X^n·h, the product modulo X^n + 1 is d = c - 2h. So h = (c - d) / 2, and
    only a and b are needed off the domain: six transforms, in two vectors.
    """
    n, x = key.qap.domain, space.take(key.qap.vector_bytes)
    with space.scope():
        y = space.take(x.size)
        if isinstance(z, Assignment) and key.qap.assignment_bytes + _SPARE_BYTES <= space.free:
            [z] = _upload(space, [z])
        with space.phase("rows"):
            _evaluate(space, key, "a", z, x)
            _evaluate(space, key, "b", z, y)
        with space.phase("ntt"):
            for vector in x, y:
                ntt.interpolate(space, vector)
                ntt.evaluate_on_coset(space, vector)
            ntt.interpolate_product_on_coset(space, x, y)  # n³·d / RADIX
        with space.phase("rows"):
            _evaluate(space, key, "c", z, y)
        with space.phase("ntt"):
            ntt.interpolate(space, y)  # n·c
            combine(space, y, pow(2 * n, -1, R), x, -RADIX * pow(2 * n**3, -1, R))
            reverse_order(space, y, x)
    return x


def derived_quotient(
    space: Workspace, ntt: Transforms, key: DeviceKey, z: AnyAssignment, shift: Shift
) -> Buffer:
    """The scalars that stand for h under a derived key, in the caller's scope.

    With θ = X·d/dX, row i has (a - shift.a)·θb + (b - shift.b)·θa: four transforms, and no c.
    Only θa and θb are kept, in two vectors, so the rows are evaluated twice.
    """
    qap, x = key.qap, space.take(key.qap.vector_bytes)
    with space.scope():
        y = space.take(x.size)
        if isinstance(z, Assignment):
            [z] = _upload(space, [z])
        with space.phase("rows"):
            _evaluate(space, key, "a", z, x)
            _evaluate(space, key, "b", z, y)
        with space.phase("ntt"):
            for vector in x, y:
                ntt.differentiate(space, vector, RADIX * pow(qap.domain, -1, R))  # RADIX·θ
        with space.phase("rows"):
            constants, over_radix = space.put(to_scalars(shift)), pow(RADIX, -1, R)
            for rows in key.rows:
                rows.cross(space, key.field, z, constants, x, y)
            if any(shift):
                weights = -shift.b * over_radix, -shift.a * over_radix
                combine(space, qap.padding(x), weights[0], qap.padding(y), weights[1])
            else:
                space.clear(qap.padding(x))
    return x


def sum_quotient(space: Workspace, ntt: Transforms, key: DeviceKey, z: AnyAssignment) -> Sums:
    total = PendingSum(G1)
    with space.scope():
        if isinstance(z, Assignment) and key.qap.assignment_bytes <= _MOST_KEPT_SHARE * space.free:
            [z] = _upload(space, [z])  # A lone partition's other steps find it in the same place.
        shift = key.qap.shift
        h = derived_quotient(space, ntt, key, z, shift) if shift else quotient(space, ntt, key, z)
        with space.phase("msm_h"):
            add_products(space, key.parts[Part("h")], [h], [total])
    return {"h": total}


def sum_wires(
    space: Workspace, key: DeviceKey, queries: Sequence[str], batch: Sequence[Assignment]
) -> list[Sums]:
    """Σ z·point over each of these lists, for each assignment, reading the key once."""
    sums = [{name: PendingSum(group_of(name)) for name in queries} for _ in batch]
    with space.scope():
        uploaded = _upload(space, batch)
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
    points = sums["h"].result() + sums["l"].result(), sums["a"].result(), sums["b_g1"].result()
    return b"".join(map(G1.to_file, points))


def encode_g2_sum(sums: Sums) -> bytes:
    return G2.to_file(sums["b_g2"].result())


def assemble(vk: VerifyingKey, g1_sums: bytes, g2_sum: bytes) -> bytes:
    """A proof with fresh blinding."""
    return blind(vk, g1_sums, g2_sum, secrets.randbelow(R), secrets.randbelow(R))


def blind(vk: VerifyingKey, g1_sums: bytes, g2_sum: bytes, r: int, s: int) -> bytes:
    size = G1.point_bytes
    try:
        h_and_l, sum_a, sum_b1 = (G1.from_file(g1_sums[i * size :][:size]) for i in range(3))
        sum_b2 = G2.from_file(g2_sum)
    except KeyFileError as error:
        raise InvalidProofError(f"a partial result is damaged: {error}") from None
    alpha, beta1, delta1 = map(G1.from_file, (vk.alpha_g1, vk.beta_g1, vk.delta_g1))
    beta2, delta2 = map(G2.from_file, (vk.beta_g2, vk.delta_g2))

    a = alpha + sum_a + times(r, delta1)
    b1 = beta1 + sum_b1 + times(s, delta1)
    b2 = beta2 + sum_b2 + times(s, delta2)
    c = h_and_l + times(s, a) + times(r, b1) - times(r * s, delta1)
    return encode_proof(a, b2, c)


def _upload(space: Workspace, batch: Sequence[Assignment]) -> list[DeviceAssignment]:
    with space.phase("upload"):
        buffers = space.put_once(batch, [array for z in batch for array in (z.bits, z.elements)])
    return list(map(DeviceAssignment, buffers[::2], buffers[1::2]))


def _evaluate(space: Workspace, key: DeviceKey, side: Side, z: AnyAssignment, out: Buffer) -> None:
    space.clear(out if isinstance(z, Assignment) else key.qap.padding(out))
    with space.scope():
        for window in windows(space, key.qap.field, z) if isinstance(z, Assignment) else [z]:
            for rows in key.rows:
                rows.evaluate(space, side, key.field, window, out)
