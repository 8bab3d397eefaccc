"""Checks a derived key against its plain key, by linearity. With v and w powers of random numbers,

    Σ v·G + Σ w·(L′ - L) = n⁻¹ Σ iNTT(v + θ((α·B + β·A - C)·w))·H

A wrong key passes with a chance below 2^-220. No satisfying witness is needed.
"""

import secrets
from collections.abc import Callable, Mapping
from contextlib import closing
from functools import partial

from py_arkworks_bls12381 import G1Point

from cuzk.backends.device import Buffer
from cuzk.backends.matrices import Weights
from cuzk.backends.msm import add_products
from cuzk.backends.ntt import SCALAR_BYTES, Transforms, combine, fill_powers
from cuzk.backends.point_columns import add_rows_at_powers
from cuzk.backends.point_vectors import Powers
from cuzk.backends.points import G1, Bases, PendingSum
from cuzk.backends.workspace import Workspace
from cuzk.errors import InvalidProofError
from cuzk.field import R
from cuzk.groth16.derived.lists import Decoder, PointList, Runs
from cuzk.groth16.qap import Qap


def agrees(
    space: Workspace,
    ntt: Transforms,
    qap: Qap,
    weights: Weights,
    plain: Mapping[str, PointList],
    derived: Mapping[str, PointList],
    step: int,
    progress: Callable[[float], None],
) -> bool:
    """Takes one vector, and `step` points at a time."""
    n, wires, v, w = qap.domain, qap.circuit.wires, secrets.randbelow(R), secrets.randbelow(R)
    total, decoder, done = PendingSum(G1), Decoder(space), 0

    def stretches(count: int) -> list[range]:
        return [range(low, min(low + step, count)) for low in range(0, count, step)]

    def powers(base: int, weight: int, stretch: range) -> Buffer:
        out = space.take(SCALAR_BYTES * len(stretch))
        fill_powers(space, out, base, weight * pow(base, stretch.start, R))
        return out

    def add_powers(base: int, weight: int, stretch: range, bases: Bases) -> None:
        add_products(space, bases, [powers(base, weight, stretch)], [total])

    def add_coefficients(stretch: range, bases: Bases) -> None:
        def pick(first: int, count: int) -> Buffer:
            picks, bits = space.take(4 * count), n.bit_length() - 1
            space.device.launch("derive.list_reversed", count, picks, stretch.start + first, bits)
            return picks

        add_products(space, bases, [vector], [total], pick)

    def add_list(source: PointList, count: int, add: Callable[[range, Bases], None]) -> None:
        nonlocal done
        with closing(source.read_ahead(map(Runs.of, stretches(count)))) as pieces:
            for stretch, piece in zip(stretches(count), pieces, strict=True):
                with space.scope():
                    add(stretch, Bases(G1, decoder.put(source, piece)))
                done += len(stretch)
                progress(done / (2 * (n + wires)))

    with space.scope():
        vector, table = space.filled(qap.vector_bytes), Powers.of(space, w, wires)
        for placement in qap.placements:
            add_rows_at_powers(space, placement, weights, table, vector)
        ntt.differentiate(space, vector, pow(-n, -3, R))
        for stretch in stretches(n):
            with space.scope():
                values = vector.part(SCALAR_BYTES * stretch.start, SCALAR_BYTES * len(stretch))
                combine(space, values, 1, powers(v, 1, stretch), -pow(n, -2, R))
        ntt.interpolate(space, vector)
        add_list(plain["h"], n, add_coefficients)
    add_list(derived["h"], n, partial(add_powers, v, 1))
    add_list(derived["l"], wires, partial(add_powers, w, 1))
    add_list(plain["l"], wires, partial(add_powers, w, -1))
    decoder.require_sound()
    try:
        return bool(total.result() == G1Point.identity())
    except InvalidProofError:  # A point was outside the subgroup.
        return False
