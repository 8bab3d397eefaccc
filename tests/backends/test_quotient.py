import random

import numpy as np

from cuzk.circuit.system import Assignment, Circuit, Matrix, Placement, Template
from cuzk.field import from_scalars, to_scalars
from cuzk.filecoin.circuits import build_circuit, synthesize
from cuzk.groth16.key import DeviceKey
from cuzk.groth16.prove import quotient
from cuzk.groth16.qap import Qap
from tests import model
from tests.engine import rig
from tests.model import R


def words(*values):
    return np.array(values, np.uint32)


def test_the_quotient_is_the_model_s(space, ntt):
    """Five instances of (x - 2·bit)·(x + 3) = y. Wires: one, x, then a bit and a y for each."""
    minus_two, one, three = range(3)
    a = Matrix(words(0, 2), words(1, 2), words(one, minus_two))
    b = Matrix(words(0, 2), words(0, 1), words(three, one))
    c = Matrix(words(0, 1), words(3), words(one))
    template = Template("step", 2, 2, 1, a, b, c, to_scalars([-2, 1, 3]))
    steps = np.arange(5, dtype=np.uint32)
    ports = np.stack([0 * steps, 2 * steps + 1], axis=1)
    placement = Placement(template, steps, 2 * steps + 2, ports)
    circuit = Circuit(2, 10, 5, (placement,), words(0xAAA), words(0x7FE), words(0x2AB))

    bits, xs, rows = [1, 0, 0, 1, 1], [random.Random(0).randrange(R)], []
    for bit in bits:
        left, right = xs[-1] - 2 * bit, xs[-1] + 3
        xs.append(left * right % R)
        rows.append((left, right, xs[-1]))
    rows += [(1, 0, 0), (xs[0], 0, 0), (0, 0, 0)]
    packed = 1 + sum(bit << 2 * step + 2 for step, bit in enumerate(bits))

    key = DeviceKey(space, Qap(circuit), {})
    h = quotient(space, ntt, key, Assignment(words(packed), to_scalars(xs)))
    found = from_scalars(space.device.download(h)().view(np.uint64))
    assert found == model.quotient(*zip(*rows, strict=True))


def test_an_assignment_with_no_room_beside_the_vectors_gives_the_same_quotient(space, ntt):
    key = DeviceKey(space, Qap(build_circuit(rig.WINNING)), {})
    z = synthesize(rig.sample(rig.WINNING), 0)
    whole = space.device.download(quotient(space, ntt, key, z))()
    space.take(space.free - 2 * key.qap.vector_bytes - key.qap.assignment_bytes // 256 * 128)
    assert np.array_equal(space.device.download(quotient(space, ntt, key, z))(), whole)
