"""The scalars of the list H: the quotient's coefficients, or what a derived key takes for them."""

from collections.abc import Sequence

from cuzk.backends.device import Buffer
from cuzk.backends.matrices import DeviceAssignment, Side, windows
from cuzk.backends.ntt import RADIX, Transforms, combine, reverse_order
from cuzk.backends.workspace import Workspace
from cuzk.circuit.system import Assignment
from cuzk.field import R, to_scalars
from cuzk.groth16.key import DeviceKey
from cuzk.groth16.qap import Shift

AnyAssignment = Assignment | DeviceAssignment
_SPARE_BYTES = 1 << 20


def quotient(space: Workspace, ntt: Transforms, key: DeviceKey, z: AnyAssignment) -> Buffer:
    """The coefficients of h = (a·b - c) / (X^n - 1), in the caller's scope.

    As a·b = (c - h) + X^n·h, the product modulo X^n + 1 is d = c - 2h. So h = (c - d) / 2, and
    only a and b are needed off the domain: six transforms, in two vectors.
    """
    n, x = key.qap.domain, space.take(key.qap.vector_bytes)
    with space.scope():
        y = space.take(x.size)
        if isinstance(z, Assignment) and key.qap.assignment_bytes + _SPARE_BYTES <= space.free:
            [z] = upload(space, [z])
        with space.phase("rows"):
            _evaluate(space, key, "a", z, x)
            _evaluate(space, key, "b", z, y)
        with space.phase("ntt"):
            for vector in x, y:
                ntt.interpolate(space, vector)
                ntt.evaluate_on_coset(space, vector)
            ntt.interpolate_product_on_coset(space, x, y)  # n³·d / RADIX
        with space.phase("rows"):
            _evaluate(space, key, "c", z, y)
        with space.phase("ntt"):
            ntt.interpolate(space, y)  # n·c
            combine(space, y, pow(2 * n, -1, R), x, -RADIX * pow(2 * n**3, -1, R))
            reverse_order(space, y, x)
    return x


def derived_quotient(
    space: Workspace, ntt: Transforms, key: DeviceKey, z: AnyAssignment, shift: Shift
) -> Buffer:
    """The scalars that stand for h under a derived key, in the caller's scope.

    With θ = X·d/dX, row i has (a - shift.a)·θb + (b - shift.b)·θa: four transforms, and no c.
    Only θa and θb are kept, in two vectors, so the rows are evaluated twice.
    """
    qap, x = key.qap, space.take(key.qap.vector_bytes)
    with space.scope():
        y = space.take(x.size)
        if isinstance(z, Assignment):
            [z] = upload(space, [z])
        with space.phase("rows"):
            _evaluate(space, key, "a", z, x)
            _evaluate(space, key, "b", z, y)
        with space.phase("ntt"):
            for vector in x, y:
                ntt.differentiate(space, vector, RADIX * pow(qap.domain, -1, R))  # RADIX·θ
        with space.phase("rows"):
            constants, over_radix = space.put(to_scalars(shift)), pow(RADIX, -1, R)
            for rows in key.rows:
                rows.cross(space, key.field, z, constants, x, y)
            if any(shift):
                weights = -shift.b * over_radix, -shift.a * over_radix
                combine(space, qap.padding(x), weights[0], qap.padding(y), weights[1])
    return x


def upload(space: Workspace, batch: Sequence[Assignment]) -> list[DeviceAssignment]:
    with space.phase("upload"):
        buffers = space.put_once(batch, [array for z in batch for array in (z.bits, z.elements)])
    return list(map(DeviceAssignment, buffers[::2], buffers[1::2]))


def _evaluate(space: Workspace, key: DeviceKey, side: Side, z: AnyAssignment, out: Buffer) -> None:
    space.clear(out if isinstance(z, Assignment) else key.qap.padding(out))
    with space.scope():
        for window in windows(space, key.qap.field, z) if isinstance(z, Assignment) else [z]:
            for rows in key.rows:
                rows.evaluate(space, side, key.field, window, out)
