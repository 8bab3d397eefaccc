"""The MSM and the NTT alone, timed on the device.

Inputs are geometric progressions with a random ratio. They look uniform to the algorithms, and
their results have closed forms, against which every timed run is checked.
"""

import secrets

import numpy as np
from py_arkworks_bls12381 import G1Point

from cuzk.backends.msm.sums import add_products
from cuzk.backends.multiples import Multiples
from cuzk.backends.ntt import SCALAR_BYTES, Transforms, fill_powers, root_of_unity
from cuzk.backends.points import G1, Bases, Group, PendingSum, Point, times
from cuzk.backends.workspace import Workspace
from cuzk.errors import DeviceError
from cuzk.field import R, from_scalars

_CHECKED_OUTPUTS = 64


def power_bases(space: Workspace, group: Group, base: Point, ratio: int, count: int) -> Bases:
    """ratio^i·base, in the caller's scope."""
    points, at = space.take(group.point_bytes * count), 0
    with space.scope():
        logs, faults = space.take(SCALAR_BYTES * count), space.filled(8)
        fill_powers(space, logs, ratio)
        for piece in Multiples(space, group, base, count).encoded(logs, count):
            decoded, size = points.part(at, piece.size), piece.size // group.point_bytes
            space.device.launch(f"{group.name}.decode_points", size, piece, decoded, faults, 0)
            at += piece.size
    return Bases(group, points)


def time_msm(space: Workspace, bits: int, runs: int) -> list[float]:
    """Seconds for G1 MSMs of distinct bases, from scalars on the device to the sum on the host."""
    n, tau, seconds = 2**bits, secrets.randbelow(R), []
    with space.scope():
        bases, scalars = power_bases(space, G1, G1Point(), tau, n), space.take(SCALAR_BYTES * n)
        for _ in range(runs + 1):
            ratio, total = secrets.randbelow(R), PendingSum(G1)
            fill_powers(space, scalars, ratio)
            start = space.device.mark()
            add_products(space, bases, [scalars], [total])
            found = total.result()
            seconds.append(space.device.mark().time() - start.time())
            if found != times(geometric_sum(tau * ratio, n), G1Point()):
                raise DeviceError(f"an MSM of 2^{bits} points gave a wrong sum")
    return seconds[1:]


def time_ntt(space: Workspace, ntt: Transforms, bits: int, runs: int) -> list[float]:
    """Seconds for transforms in place, from natural to bit-reversed order."""
    n, root, seconds = 2**bits, pow(root_of_unity(bits), -1, R), []
    with space.scope():
        vector = space.take(SCALAR_BYTES * n)
        for _ in range(runs + 1):
            ratio = secrets.randbelow(R)
            fill_powers(space, vector, ratio)
            start = space.device.mark()
            ntt.interpolate(space, vector)
            seconds.append(space.device.mark().time() - start.time())
            for _ in range(_CHECKED_OUTPUTS):
                i = secrets.randbelow(n)
                place = vector.part(SCALAR_BYTES * int(f"{i:0{bits}b}"[::-1], 2), SCALAR_BYTES)
                [found] = from_scalars(space.device.download(place)().view(np.uint64))
                if found != geometric_sum(ratio * pow(root, i, R), n):
                    raise DeviceError(f"an NTT of 2^{bits} values gave a wrong result")
    return seconds[1:]


def geometric_sum(ratio: int, terms: int) -> int:
    return (pow(ratio, terms, R) - 1) * pow(ratio - 1, -1, R) % R
