"""Known-answer tests, which a device must pass before its first proof.

The answers come from Python's integers and from the pairing library.
"""

import random

import numpy as np
from py_arkworks_bls12381 import G1Point, G2Point

from cuzk.backends.msm.sums import add_bits, add_products
from cuzk.backends.ntt import Transforms, root_of_unity
from cuzk.backends.points import G1, G2, Bases, Group, PendingSum, Point, times
from cuzk.backends.wires import DeviceWires, WireSet
from cuzk.backends.workspace import Workspace
from cuzk.errors import DeviceError, InvalidProofError
from cuzk.field import R, from_scalars, to_scalars

WORKING_BYTES = 16 << 20
_NTT_BITS = 10


def check_kernels(space: Workspace, ntt: Transforms) -> None:
    chance = random.Random(0)
    try:
        passed = {
            "NTT": _transforms_pass(space, ntt, chance),
            "G1": _sums_pass(space, G1, G1Point(), chance),
            "G2": _sums_pass(space, G2, G2Point(), chance),
        }
    except InvalidProofError:
        passed = {"curve": False}
    if failed := [name for name, right in passed.items() if not right]:
        raise DeviceError(
            f"{space.device.name} ({space.device.describe()['device']}) gives wrong answers in "
            f"its {' and '.join(failed)} kernels, so it cannot prove"
        )


def _transforms_pass(space: Workspace, ntt: Transforms, chance: random.Random) -> bool:
    """Moves a polynomial with few terms from the domain to the coset."""
    n, shift = 2**_NTT_BITS, root_of_unity(_NTT_BITS + 1)
    terms = {degree: chance.randrange(R) for degree in (0, 1, 333, n - 1)}
    powers = [1]
    while len(powers) < 2 * n:
        powers.append(powers[-1] * shift % R)
    values = [sum(c * powers[i * e % (2 * n)] for e, c in terms.items()) for i in range(2 * n)]
    with space.scope():
        vector = space.put(to_scalars(values[::2]))
        ntt.interpolate(space, vector)
        ntt.evaluate_on_coset(space, vector)
        found = from_scalars(space.device.download(vector)().view(np.uint64))
    return found == [n * value % R for value in values[1::2]]


def _sums_pass(space: Workspace, group: Group, generator: Point, chance: random.Random) -> bool:
    """Sums small multiples of the generator, so that points double, cancel and are infinity."""
    logs = [chance.randrange(-3, 4) for _ in range(64)]
    scalars = [0, 1, R - 1, *(chance.randrange(R) for _ in logs[3:])]
    encodings = {log: group.to_file(times(log, generator)) for log in set(logs)}
    pattern = chance.getrandbits(64)
    everything = WireSet(np.full(2, 0xFFFFFFFF, np.uint32))
    by_scalars, by_bits = PendingSum(group), PendingSum(group)
    with space.scope():
        points = space.put(np.frombuffer(b"".join(encodings[log] for log in logs), np.uint8))
        space.device.launch(f"{group.name}.decode_points", 64, points, points, space.filled(8), 0)
        bases, wires = Bases(group, points), DeviceWires(everything, space.put(everything.table()))
        add_products(space, bases, [space.put(to_scalars(scalars))], [by_scalars])
        add_bits(space, bases, wires, [np.array([pattern], np.uint64).view(np.uint32)], [by_bits])
    products = sum(scalar * log for scalar, log in zip(scalars, logs, strict=True))
    chosen = sum(log for index, log in enumerate(logs) if pattern >> index & 1)
    expected = times(products, generator), times(chosen, generator)
    return (by_scalars.result(), by_bits.result()) == expected
