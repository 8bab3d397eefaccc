"""The prover. It is deterministic, and aggregates false proofs as readily as true ones."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from cuzk.backends.pairings.pairing import Factor, pairing_products
from cuzk.backends.pairings.vectors import Vector, first_point, fold, scale, weighted_sum
from cuzk.backends.workspace import Workspace
from cuzk.field import R
from cuzk.snarkpack.aggregate import Aggregate, Final, Keys, Round, Summary, padded_count
from cuzk.snarkpack.proofs import Proofs
from cuzk.snarkpack.srs import Srs
from cuzk.snarkpack.transcript import Transcript, powers


class _InG1(NamedTuple):
    a: Vector
    c: Vector
    w1: Vector
    w2: Vector


class _InG2(NamedTuple):
    b: Vector
    v1: Vector
    v2: Vector


def working_bytes(proofs: int) -> tuple[int, int]:
    """The least working memory for that many proofs, and as much as a card has use for."""
    n = padded_count(proofs)
    vectors = 6144 * n
    return vectors + (8 << 20), vectors + (64 << 20) + (100 << 10) * min(2 * n, 4096)


def prove(space: Workspace, srs: Srs, proofs: Proofs, binding: bytes) -> Aggregate:
    """`binding` ties the challenges to the proofs' public data."""
    n = len(proofs.a)
    srs.require_room(n)
    with space.scope():
        g_a, g_b = (srs.load(space, name, 2 * n) for name in ("g_a", "g_b"))
        h_a, h_b = (srs.load(space, name, n) for name in ("h_a", "h_b"))
        p, q = _InG1(proofs.a, proofs.c, g_a[n:], g_b[n:]), _InG2(proofs.b, h_a, h_b)
        t_ab, u_ab, t_c, u_c = commitments = pairing_products(space, _products(p, q)[:4])
        transcript = Transcript(commitments, binding)

        # Scaling w against B leaves the commitments as they are.
        rho = powers(transcript.r, n)
        w1, w2 = scale(space, [p.w1, p.w2], powers(pow(transcript.r, -1, R), n))
        [b] = scale(space, [q.b], rho)
        p, q = p._replace(w1=w1, w2=w2), q._replace(b=b)
        z_c = weighted_sum(space, p.c, rho)
        [z_ab] = pairing_products(space, [[(p.a, q.b)]])
        whole = Summary(t_ab, u_ab, t_c, u_c, z_ab, z_c.result())
        transcript.begin(whole)

        rounds = []
        while len(rho) > 1:
            rho_low, rho_high = rho[: len(rho) // 2], rho[len(rho) // 2 :]
            rounds.append(_cross_terms(space, p, q, rho_low, rho_high))
            x, y = transcript.fold(rounds[-1])
            p, q = _InG1(*fold(space, p, x)), _InG2(*fold(space, q, y))
            rho = [(low + y * high) % R for low, high in zip(rho_low, rho_high, strict=True)]

        last_a, last_c, w1, w2, last_b, v1, v2 = (first_point(space, each) for each in (*p, *q))
        final = Final(last_a, last_b, last_c, Keys(v1, v2, w1, w2))
        z = transcript.end(rounds[-1], final)
        q_v = _quotient(_expand(transcript.v_factors()), z)
        q_w = _quotient([0] * n + _expand(transcript.w_factors()), z)
        opened = (h_a, q_v), (h_b, q_v), (g_a, q_w), (g_b, q_w)
        openings = [weighted_sum(space, points[:-1], scalars) for points, scalars in opened]
        return Aggregate(whole, rounds, final, Keys(*(each.result() for each in openings)))


def _products(p: _InG1, q: _InG2) -> list[list[Factor]]:
    """T_AB, U_AB, T_C, U_C and Z_AB."""
    return [
        [(p.a, q.v1), (p.w1, q.b)],
        [(p.a, q.v2), (p.w2, q.b)],
        [(p.c, q.v1)],
        [(p.c, q.v2)],
        [(p.a, q.b)],
    ]


def _cross_terms(
    space: Workspace, p: _InG1, q: _InG2, rho_low: Sequence[int], rho_high: Sequence[int]
) -> Round:
    p_low, p_high = map(_InG1._make, zip(*map(Vector.halves, p), strict=True))
    q_low, q_high = map(_InG2._make, zip(*map(Vector.halves, q), strict=True))
    left, right = weighted_sum(space, p_high.c, rho_low), weighted_sum(space, p_low.c, rho_high)
    paired = pairing_products(space, _products(p_high, q_low) + _products(p_low, q_high))
    return Round(
        Summary._make([*paired[:5], left.result()]), Summary._make([*paired[5:], right.result()])
    )


def _expand(factors: Sequence[int]) -> list[int]:
    """The coefficients of Π (1 + factors[j]·X^(2^j)), lowest first."""
    coefficients = [1]
    for factor in factors:
        coefficients += [factor * each % R for each in coefficients]
    return coefficients


def _quotient(coefficients: Sequence[int], z: int) -> list[int]:
    """Divides by X - z, and drops the remainder."""
    falling = accumulate(coefficients[:0:-1], lambda above, each: (above * z + each) % R)
    return list(falling)[::-1]
