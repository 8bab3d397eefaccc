import random

import numpy as np
import pytest

from cuzk.circuit.system import Assignment, Circuit, Matrix, Placement, Template
from cuzk.field import from_scalars, to_scalars
from cuzk.filecoin.circuits import build_circuit, synthesize
from cuzk.groth16.key import DeviceKey
from cuzk.groth16.qap import Qap, Shift
from cuzk.groth16.quotient import derived_quotient, quotient
from tests import model
from tests.engine import rig
from tests.model import R


def words(*values):
    return np.array(values, np.uint32)


def steps_circuit(count):
    """Up to 15 instances of (x - 2·bit)·(x + 3) = y. Wires: one, x, then each one's bit and y."""
    minus_two, one, three = range(3)
    a = Matrix(words(0, 2), words(1, 2), words(one, minus_two))
    b = Matrix(words(0, 2), words(0, 1), words(three, one))
    c = Matrix(words(0, 1), words(3), words(one))
    template = Template("step", 2, 2, 1, a, b, c, to_scalars([-2, 1, 3]))
    steps = np.arange(count, dtype=np.uint32)
    ports = np.stack([0 * steps, 2 * steps + 1], axis=1)
    placement = Placement(template, steps, 2 * steps + 2, ports)
    every, odd = 4 ** (count + 1) - 1, 0xAAAAAAAA
    masks = odd & every, every >> 1 & ~1, odd & every >> 2 | 1
    return Circuit(2, 2 * count, count, (placement,), *map(words, masks))


def five_steps():
    """An assignment, and the values of a, b and c."""
    bits, xs, rows = [1, 0, 0, 1, 1], [random.Random(0).randrange(R)], []
    for bit in bits:
        left, right = xs[-1] - 2 * bit, xs[-1] + 3
        xs.append(left * right % R)
        rows.append((left, right, xs[-1]))
    rows += [(1, 0, 0), (xs[0], 0, 0), (0, 0, 0)]
    packed = 1 + sum(bit << 2 * step + 2 for step, bit in enumerate(bits))
    return Assignment(words(packed), to_scalars(xs)), list(zip(*rows, strict=True))


def test_the_quotient_is_the_model_s(space, ntt):
    z, sides = five_steps()
    h = quotient(space, ntt, DeviceKey(space, Qap(steps_circuit(5)), {}), z)
    assert from_scalars(space.device.download(h)().view(np.uint64)) == model.quotient(*sides)


@pytest.mark.parametrize("shift", [Shift(0, 0), Shift(0, 1), Shift(1, 0), Shift(-1, 2)], ids=str)
def test_a_derived_key_s_scalars_are_the_model_s(space, ntt, shift):
    def theta(values):
        root, n = pow(7, (R - 1) // 8, R), range(8)
        terms = [sum(x * pow(root, -i * k, R) for i, x in enumerate(values)) for k in n]
        return [sum(k * terms[k] * pow(root, i * k, R) for k in n) * pow(8, -1, R) for i in n]

    z, (a, b, _) = five_steps()
    key = DeviceKey(space, Qap(steps_circuit(5), shift), {})
    found = space.device.download(derived_quotient(space, ntt, key, z, shift))()
    expected = [
        ((x - shift.a) * dy + (y - shift.b) * dx) % R
        for x, y, dx, dy in zip(a, b, theta(a), theta(b), strict=True)
    ]
    terms = key.qap.quotient_points
    assert from_scalars(found.view(np.uint64))[:terms] == expected[:terms]
    assert not any(expected[terms:])


def test_an_assignment_with_no_room_beside_the_vectors_gives_the_same_quotient(space, ntt):
    key = DeviceKey(space, Qap(build_circuit(rig.WINNING)), {})
    z = synthesize(rig.sample(rig.WINNING), 0)
    whole = space.device.download(quotient(space, ntt, key, z))()
    space.take(space.free - 2 * key.qap.vector_bytes - key.qap.assignment_bytes // 256 * 128)
    assert np.array_equal(space.device.download(quotient(space, ntt, key, z))(), whole)
