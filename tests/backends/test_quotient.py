import random
from dataclasses import replace

import numpy as np
import pytest

from cuzk.backends.assignments import SPARE_BYTES
from cuzk.backends.ntt import RADIX
from cuzk.circuit.system import Assignment, Circuit, Matrix, Placement, Template
from cuzk.field import from_scalars, to_scalars
from cuzk.filecoin.circuits import build_circuit, synthesize
from cuzk.groth16.key import DeviceKey
from cuzk.groth16.qap import Form, Qap
from cuzk.groth16.quotient import derived_quotient, quotient, upload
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


def other_steps(count):
    """A reference witness. It satisfies no row, and its rows have small values of both signs."""
    xs = [1, 0, -3, 5**100, 2, *range(-4, 7)][: count + 1]
    return Assignment(words(0x45145455 & 4 ** (count + 1) - 1), to_scalars(xs))


def test_the_quotient_is_the_model_s(space, ntt):
    z, sides = five_steps()
    h = quotient(space, ntt, DeviceKey(space, Qap(steps_circuit(5)), {}), z)
    assert from_scalars(space.device.download(h)().view(np.uint64)) == model.quotient(*sides)


@pytest.mark.parametrize(
    "form",
    [Form(), Form(pair=(0, 1)), Form(pair=(1, 0)), Form(pair=(-1, 2)), Form(referenced=True)],
    ids=str,
)
def test_a_derived_key_s_scalars_are_the_model_s(space, ntt, form):
    def theta(values):
        root, n = pow(7, (R - 1) // 8, R), range(8)
        terms = [sum(x * pow(root, -i * k, R) for i, x in enumerate(values)) for k in n]
        return [sum(k * terms[k] * pow(root, i * k, R) for k in n) * pow(8, -1, R) for i in n]

    z, (a, b, _) = five_steps()
    reference, shifts = None, [form.pair] * 8
    if form.referenced:
        reference = other_steps(5)
        xs, bits = from_scalars(reference.elements), int(reference.bits[0])
        shifts = [(xs[i] - 2 * (bits >> 2 * i + 2 & 1), xs[i] + 3) for i in range(5)]
        shifts += [(1, 0), (xs[0], 0), (0, 0)]
    key = DeviceKey(space, Qap(steps_circuit(5), form), {}, reference)
    [whole] = upload(space, [z])
    found = space.device.download(derived_quotient(space, ntt, key, whole, form))()
    expected = [
        ((x - alpha) * dy + (y - beta) * dx) * 8 * pow(RADIX, -1, R) % R
        for x, y, dx, dy, (alpha, beta) in zip(a, b, theta(a), theta(b), shifts, strict=True)
    ]
    terms = key.qap.quotient_points
    assert from_scalars(found.view(np.uint64))[:terms] == expected[:terms]
    assert not any(expected[terms:])


def test_a_row_that_the_reference_shares_has_no_term(space, ntt):
    form, (z, _) = Form(referenced=True), five_steps()
    reference = replace(z, bits=z.bits ^ 1 << 4)  # The second step's bit.
    key = DeviceKey(space, Qap(steps_circuit(5), form), {}, reference)
    found = space.device.download(derived_quotient(space, ntt, key, z, form))()
    assert np.flatnonzero(found.reshape(8, -1)[: key.qap.rows].any(axis=1)).tolist() == [1]


@pytest.mark.parametrize("form", [None, Form(), Form(referenced=True)], ids=str)
@pytest.mark.parametrize("kept", [0, 3])
def test_an_assignment_with_no_room_beside_the_vectors_gives_the_same_quotient(
    space, ntt, form, kept
):
    spec = replace(rig.TINY, sectors=40)
    qap, (z, other) = (
        Qap(build_circuit(spec), form),
        (synthesize(rig.sample(spec), 0) for _ in "ab"),
    )
    key = DeviceKey(space, qap, {}, other if qap.referenced else None)

    def scalars(z):
        with space.scope():
            h = derived_quotient(space, ntt, key, z, form) if form else quotient(space, ntt, key, z)
            return space.device.download(h)()

    with space.scope():
        whole = scalars(*upload(space, [z]))
    space.bytes_moved = -z.bits.nbytes - 64  # Only windows count, and not two constants.
    assert qap.window_bytes < qap.assignment_bytes / 16
    space.take(space.free - 2 * qap.vector_bytes - (1 + kept) * qap.window_bytes - SPARE_BYTES)
    assert np.array_equal(scalars(z), whole)
    windows = [each.element_bytes for each in qap.windows]
    assert space.bytes_moved == 2 * sum(windows) - sum(windows[:kept])
