"""The scalars of the list H: the quotient's coefficients, or what a derived key takes for them."""

from collections.abc import Iterable, Sequence

from cuzk.backends.assignments import SPARE_BYTES, DeviceAssignment, WindowedAssignment
from cuzk.backends.device import Buffer
from cuzk.backends.matrices import Side
from cuzk.backends.ntt import RADIX, Transforms, combine, reverse_order
from cuzk.backends.workspace import Workspace
from cuzk.circuit.system import Assignment
from cuzk.field import R
from cuzk.groth16.key import DeviceKey
from cuzk.groth16.qap import Form

AnyAssignment = Assignment | DeviceAssignment


def quotient(space: Workspace, ntt: Transforms, key: DeviceKey, z: AnyAssignment) -> Buffer:
    """The coefficients of h = (a·b - c) / (X^n - 1), in the caller's scope.

    As a·b = (c - h) + X^n·h, the product modulo X^n + 1 is d = c - 2h. So h = (c - d) / 2, and
    only a and b are needed off the domain: six transforms, in two vectors.
    """
    n, x = key.qap.domain, space.take(key.qap.vector_bytes)
    with space.scope():
        y = space.take(x.size)
        windows = _on_device(space, key, z)
        with space.phase("rows"):
            _evaluate(space, key, windows, ("a", x), ("b", y))
        with space.phase("ntt"):
            for vector in x, y:
                ntt.interpolate(space, vector)
                ntt.evaluate_on_coset(space, vector)
            ntt.interpolate_product_on_coset(space, x, y)  # n³·d / RADIX
        with space.phase("rows"):
            _evaluate(space, key, windows, ("c", y))
        with space.phase("ntt"):
            ntt.interpolate(space, y)  # n·c
            combine(space, y, pow(2 * n, -1, R), x, -RADIX * pow(2 * n**3, -1, R))
            reverse_order(space, y, x)
    return x


def derived_quotient(
    space: Workspace, ntt: Transforms, key: DeviceKey, z: AnyAssignment, form: Form
) -> Buffer:
    """The scalars that stand for h under a derived key, in the caller's scope.

    With θ = X·d/dX, a row with the shift (α, β) has (a - α)·θb + (b - β)·θa: four transforms, and
    no c. Only θa and θb are kept, in two vectors, so the rows are evaluated again: on z less the
    key's reference witness, which gives a - α and b - β at once.
    """
    qap, x = key.qap, space.take(key.qap.vector_bytes)
    with space.scope():
        y = space.take(x.size)
        windows = _on_device(space, key, z)
        with space.phase("rows"):
            _evaluate(space, key, windows, ("a", x), ("b", y))
        with space.phase("ntt"):
            for vector in x, y:
                ntt.differentiate(space, vector, RADIX * pow(qap.domain, -1, R))  # RADIX·θ
        with space.phase("rows"):
            key.matrices.cross(space, windows, x, y, key.reference, form.pair)
            if any(form.pair):
                weights = [-each * pow(RADIX, -1, R) for each in reversed(form.pair)]
                combine(space, qap.padding(x), weights[0], qap.padding(y), weights[1])
    return x


def upload(space: Workspace, batch: Sequence[Assignment]) -> list[DeviceAssignment]:
    with space.phase("upload"):
        buffers = space.put_once(batch, [array for z in batch for array in (z.bits, z.elements)])
    return list(map(DeviceAssignment, buffers[::2], buffers[1::2]))


def _on_device(space: Workspace, key: DeviceKey, z: AnyAssignment) -> Iterable[DeviceAssignment]:
    if isinstance(z, DeviceAssignment):
        return [z]
    if key.qap.assignment_bytes <= max(space.free - SPARE_BYTES, key.qap.window_bytes):
        return upload(space, [z])
    return WindowedAssignment(space, key.qap.windows, z)


def _evaluate(
    space: Workspace, key: DeviceKey, z: Iterable[DeviceAssignment], *outs: tuple[Side, Buffer]
) -> None:
    for _, out in outs:
        space.clear(key.qap.padding(out))
    key.matrices.evaluate(space, z, *outs)
