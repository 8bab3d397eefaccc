import random

import numpy as np
import pytest

from cuzk.backends.ntt import RADIX, combine, fill_powers, reverse_order
from cuzk.field import from_scalars, to_scalars
from tests import model
from tests.model import R

EDGES = [0, 1, 2, R - 1, R - 2, 2**32 - 1, 2**32, 2**64 - 1, 2**224, 2**254, RADIX, R // 2]


def read(space, buffer):
    return from_scalars(space.device.download(buffer)().view(np.uint64))


def scalars(count, seed):
    chance = random.Random(seed)
    return [chance.choice([chance.randrange(R), chance.choice(EDGES)]) for _ in range(count)]


def test_field_arithmetic_on_edge_values(space):
    xs, ys = [x for x in EDGES for _ in EDGES], EDGES * len(EDGES)
    for left, right in zip(EDGES, reversed(EDGES), strict=True):
        x = space.put(to_scalars(xs))
        combine(space, x, left, space.put(to_scalars(ys)), right)
        assert read(space, x) == [(left * a + right * b) % R for a, b in zip(xs, ys, strict=True)]


@pytest.mark.parametrize("count", [0, 1, 7, 1000])
def test_powers(space, count):
    out = space.take(32 * count)
    fill_powers(space, out, R - 5, 3)
    assert read(space, out) == [3 * pow(-5, i, R) % R for i in range(count)]


@pytest.mark.parametrize("bits", range(8))
def test_interpolation_matches_the_model(space, ntt, bits):
    values = scalars(2**bits, bits)
    vector, natural = space.put(to_scalars(values)), space.take(32 << bits)
    ntt.interpolate(space, vector)
    reverse_order(space, vector, natural)
    assert read(space, natural) == [c * 2**bits % R for c in model.interpolate(values)]


@pytest.mark.parametrize("bits", [0, 1, 4, 9, 10, 11, 12, 15, 19])
def test_transforms_agree_with_evaluation_at_random_points(space, ntt, bits):
    """19 bits take three passes, and twiddles from both tables."""
    n, chance = 2**bits, random.Random(bits)
    values, shift = scalars(n, bits), model.root_of_unity(2 * n)
    vector, natural = space.put(to_scalars(values)), space.take(32 * n)
    ntt.interpolate(space, vector)
    reverse_order(space, vector, natural)
    coefficients = read(space, natural)
    ntt.evaluate_on_coset(space, vector)
    on_coset = read(space, vector)
    for i in {chance.randrange(n), n - 1}:
        assert model.evaluate(coefficients, pow(shift, 2 * i, R)) == n * values[i] % R
        assert model.evaluate(coefficients, pow(shift, 2 * i + 1, R)) == on_coset[i]

    fill_powers(space, natural, 1, RADIX * pow(n, -1, R))
    ntt.interpolate_product_on_coset(space, vector, natural)
    reverse_order(space, vector, natural)
    assert read(space, natural) == coefficients


@pytest.mark.parametrize("bits", [0, 1, 4, 9, 10, pytest.param(19, marks=pytest.mark.slow)])
def test_differentiation_weighs_each_coefficient_by_its_degree(space, ntt, bits):
    n = 2**bits
    vector, natural = space.put(to_scalars(scalars(n, bits))), space.take(32 << bits)
    copy = space.put(space.device.download(vector)())
    ntt.differentiate(space, copy)

    def coefficients(values):
        ntt.interpolate(space, values)
        reverse_order(space, values, natural)
        return read(space, natural)

    expected = [n * k * each % R for k, each in enumerate(coefficients(vector))]
    assert coefficients(copy) == expected


def test_a_length_that_is_no_power_of_two_is_refused(space, ntt):
    for count in 0, 3:
        with pytest.raises(ValueError, match="not 2\\^k scalars"):
            ntt.interpolate(space, space.take(32 * count))
