"""The verifier. Its pairings and points are the independent library's, and it needs no device."""

from collections.abc import Sequence
from math import prod

import numpy as np
from py_arkworks_bls12381 import GT, G1Point, Scalar

from cuzk.backends.pairings.gt import Gt
from cuzk.backends.points import times
from cuzk.errors import InputError, KeyFileError
from cuzk.field import R, Scalars, to_scalars
from cuzk.groth16.verify import DecodedKey
from cuzk.snarkpack.aggregate import Aggregate, Final, Keys, Round, Summary
from cuzk.snarkpack.srs import Head
from cuzk.snarkpack.transcript import Transcript, powers


def find_fault(
    srs: Head, key: DecodedKey, data: bytes, inputs: Scalars, binding: bytes
) -> str | None:
    """What is wrong with the aggregate, or None. `inputs` has a row for each proof, unpadded."""
    try:
        aggregate = Aggregate.from_bytes(data, len(inputs))
    except InputError as error:
        return str(error)
    whole, final, n = aggregate.whole, aggregate.final, aggregate.n

    transcript, folded = Transcript(whole[:4], binding), whole
    transcript.begin(whole)
    for message in aggregate.rounds:
        folded = _fold(folded, message, *transcript.fold(message))
    z = transcript.end(aggregate.rounds[-1], final)
    if folded != _summary(final, _evaluate(transcript.v_factors(), transcript.r)):
        if _is_version_1(aggregate, binding):
            return "it was made with SnarkPack V1, and the chain takes only V2"
        return (
            "its rounds do not lead to its final values: it is damaged, or was made for other "
            "sectors, seeds or another order"
        )

    f_v = _evaluate(transcript.v_factors(), z)
    f_w = _evaluate(transcript.w_factors(), z) * pow(z, n, R)
    if not _opens(srs, final.keys, aggregate.openings, z, f_v, f_w):
        return "its commitment keys do not open: it is damaged, or was made with another SRS"

    rho = powers(transcript.r, n)
    weights = [*rho[: len(inputs) - 1], sum(rho[len(inputs) - 1 :])]  # The last one is repeated.
    if whole.z_ab != groth16_side(key, inputs, weights, whole.z_c):
        return "the proofs in it do not verify for this chain data and key"
    return None


def _is_version_1(aggregate: Aggregate, binding: bytes) -> bool:
    """Nothing in the bytes names the version, so this folds them with version 1's challenges."""
    whole, (first, *later) = aggregate.whole, aggregate.rounds
    transcript = Transcript(whole[:4], binding)
    transcript.begin(whole)
    # Z_C is enough to tell the versions apart, and it needs no pairing.
    challenges = [transcript.skip(), *map(transcript.fold, later)]
    z_c = whole.z_c
    for (left, right), (x, y) in zip((first, *later), challenges, strict=True):
        z_c = z_c + times(x, left.z_c) + times(y, right.z_c)
    return bool(z_c == times(_evaluate(transcript.v_factors(), transcript.r), aggregate.final.c))


def groth16_side(key: DecodedKey, inputs: Scalars, weights: Sequence[int], c: G1Point) -> Gt:
    """What Π e(A[i], B[i])^weights[i] is for true proofs, given c = Σ weights[i]·C[i]."""
    if inputs.shape[1] != len(key.ic) - 1:
        raise KeyFileError(
            f"the verifying key is for another circuit: it takes {len(key.ic) - 1:,} public "
            f"inputs, and these proofs have {inputs.shape[1]:,}"
        )
    total = sum(weights)
    combined = [Scalar(each % R) for each in (total, *_combine(inputs, weights))]
    statement = G1Point.multiexp_unchecked(key.ic, combined)
    return Gt.pairing((times(total, key.alpha), key.beta), (statement, key.gamma), (c, key.delta))


def _combine(inputs: Scalars, weights: Sequence[int]) -> list[int]:
    """Σ weights[i]·inputs[i], in limbs small enough that 2^16 products add up within 64 bits."""
    words = inputs.view(np.uint32).reshape(len(inputs), -1)
    used = np.flatnonzero(words.any(axis=0))  # Most inputs are node numbers, of one word.
    limbs = to_scalars(weights).view(np.uint16).astype(np.uint64)
    sums = np.einsum("iw,il->wl", words[:, used].astype(np.uint64), limbs)
    combined = [0] * inputs.shape[1]
    for word, row in zip(used.tolist(), sums.tolist(), strict=True):
        combined[word // 8] += sum(each << 16 * i for i, each in enumerate(row)) << 32 * (word % 8)
    return combined


def _fold(summary: Summary, message: Round, x: int, y: int) -> Summary:
    left, right = message
    paired = zip(summary[:5], left[:5], right[:5], strict=True)
    z_c = summary.z_c + times(x, left.z_c) + times(y, right.z_c)
    return Summary._make([*(own * low**x * high**y for own, low, high in paired), z_c])


def _summary(final: Final, rho: int) -> Summary:
    a, b, c, (v1, v2, w1, w2) = final
    return Summary(
        t_ab=Gt.pairing((a, v1), (w1, b)),
        u_ab=Gt.pairing((a, v2), (w2, b)),
        t_c=Gt.pairing((c, v1)),
        u_c=Gt.pairing((c, v2)),
        z_ab=Gt.pairing((a, b)),
        z_c=times(rho, c),
    )


def _evaluate(factors: Sequence[int], at: int) -> int:
    """Π (1 + factors[j]·at^(2^j))"""
    return prod(1 + factor * pow(at, 1 << j, R) for j, factor in enumerate(factors)) % R


def _opens(srs: Head, keys: Keys, openings: Keys, z: int, f_v: int, f_w: int) -> bool:
    """KZG: each key is a polynomial in its secret, which has the given value at z."""
    g, h = srs.g, srs.h
    return all(
        GT.pairing_check([-g, secret_g - times(z, g)], [v - times(f_v, h), opening])
        for v, opening, secret_g in zip(keys[:2], openings[:2], (srs.a_g, srs.b_g), strict=True)
    ) and all(
        GT.pairing_check([w - times(f_w, g), -opening], [h, secret_h - times(z, h)])
        for w, opening, secret_h in zip(keys[2:], openings[2:], (srs.a_h, srs.b_h), strict=True)
    )
