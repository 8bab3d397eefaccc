"""Pairings and vectors of points, against the independent library."""

import random
from itertools import count

import numpy as np
import pytest
from py_arkworks_bls12381 import G1Point, G2Point

from cuzk.backends.pairings import vectors
from cuzk.backends.pairings.gt import ONE, Gt
from cuzk.backends.pairings.pairing import pairing_products
from cuzk.backends.points import G1, G2, times
from cuzk.errors import InputError
from cuzk.field import P, R

GENERATORS = {G1: G1Point(), G2: G2Point()}
each_group = pytest.mark.parametrize("group", GENERATORS, ids=lambda group: group.name)


def some_points(group, length):
    chance = random.Random(length)
    return [times(chance.randrange(R), GENERATORS[group]) for _ in range(length)]


def load(space, group, points):
    rows = [each if isinstance(each, bytes) else each.to_compressed_bytes() for each in points]
    data = np.frombuffer(b"".join(rows), np.uint8).reshape(len(rows), -1)
    return vectors.decompress(space, group, data)


def points_of(space, vector):
    return [vectors.first_point(space, vector[i:]) for i in range(len(vector))]


@pytest.mark.parametrize(("length", "room"), [(1, None), (9, None), (70, None), (21, 1 << 20)])
def test_products_of_pairings(space, length, room):
    p, q = some_points(G1, 2 * length), some_points(G2, 2 * length)
    p[0], q[-1] = G1Point.identity(), G2Point.identity()
    (p0, p1), (q0, q1) = load(space, G1, p).halves(), load(space, G2, q).halves()
    if room:
        space.take(space.free - room)
    assert pairing_products(space, [[(p0, q0), (p1, q1)], [(p1, q0)]]) == [
        Gt.pairing(*zip(p, q, strict=True)),
        Gt.pairing(*zip(p[length:], q[:length], strict=True)),
    ]


@each_group
def test_scaling_and_folding(space, group):
    a, b, c = some_points(group, 3)
    vector, scalars = load(space, group, [a, b, c, a, -b, b]), [0, 1, 2, R - 1, 2**254, R // 3]
    [scaled] = vectors.scale(space, [vector], scalars)
    assert vectors.at_infinity(space, scaled).tolist() == [True] + [False] * 5
    assert points_of(space, scaled[1:]) == list(map(times, scalars[1:], [b, c, a, -b, b]))
    [folded] = vectors.fold(space, [vector], 1)  # A doubling, a cancellation and a plain sum.
    assert vectors.at_infinity(space, folded).tolist() == [False, True, False]
    assert points_of(space, folded[:1]) + points_of(space, folded[2:]) == [a + a, c + b]


@each_group
def test_only_points_of_the_subgroup_pass(space, group):
    kind, size = type(GENERATORS[group]), group.point_bytes // 2

    def on_curve(data):
        try:
            return kind.from_compressed_bytes_unchecked(data) is not None
        except ValueError:
            return False

    def small(wanted):
        spelled = (b"\x80" + x.to_bytes(size - 1) for x in count(1))
        return next(data for data in spelled if on_curve(data) == wanted)

    good = bytes(GENERATORS[group].to_compressed_bytes())
    unreduced = (int.from_bytes(small(True)) + P).to_bytes(size)
    flags = [bytes([good[0] ^ flag]) + good[1:] for flag in (0x80, 0x40)]
    no_points = [small(False), unreduced, *flags, kind.identity(), b"\x80".ljust(size, b"\0")]
    vector = load(space, group, [good, small(True), *no_points])
    assert vectors.at_infinity(space, vector).tolist() == [False, False] + [True] * 6
    assert vectors.outside_subgroup(space, vector[:2]).tolist() == [False, True]


def test_the_target_group():
    g, h = GENERATORS.values()
    element = Gt.pairing((g, h))
    assert element.plain.hex().startswith("b68917caaa0543a8")
    assert element**0 == ONE
    assert element ** (R - 5) * element**12 == Gt.pairing((times(7, g), h))
    assert Gt.from_compressed(element.compressed()) == element
    for data, cause in (
        (bytes(288), "subgroup"),
        (b"\1" * 288, "subgroup"),
        (b"\xff" * 288, "canon"),
    ):
        with pytest.raises(InputError, match=cause):
            Gt.from_compressed(data)
