"""The scalars of the list H: the quotient's coefficients, or what a derived key takes for them."""

from collections.abc import Callable, Iterable, Sequence

from cuzk.backends.assignments import SPARE_BYTES, DeviceAssignment, WindowedAssignment
from cuzk.backends.device import Buffer
from cuzk.backends.matrices import Side
from cuzk.backends.ntt import RADIX, Transforms, combine, reverse_order
from cuzk.backends.workspace import Workspace
from cuzk.circuit.system import Assignment
from cuzk.field import R
from cuzk.groth16.bit_wires import BUS_SHARE
from cuzk.groth16.key import DeviceKey
from cuzk.groth16.qap import Form, Qap

AnyAssignment = Assignment | DeviceAssignment
"""One that is still on the host is taken a window at a time."""


def quotient(space: Workspace, ntt: Transforms, key: DeviceKey, z: AnyAssignment) -> Buffer:
    """The coefficients of h = (a·b - c) / (X^n - 1), in the caller's scope.

    As a·b = (c - h) + X^n·h, the product modulo X^n + 1 is d = c - 2h. So h = (c - d) / 2, and
    only a and b are needed off the domain: six transforms, in two vectors.
    """

    def to_coset(space: Workspace, vector: Buffer) -> None:
        ntt.interpolate(space, vector)
        ntt.evaluate_on_coset(space, vector)

    n, x = key.qap.domain, space.take(key.qap.vector_bytes)
    with space.scope():
        y, windows = _transform_a_and_b(space, key, z, x, to_coset)
        with space.phase("ntt"):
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
    """The scalars that stand for h under a derived key, times n / RADIX, in the caller's scope.

    With θ = X·d/dX, a row with the shift (α, β) has (a - α)·θb + (b - β)·θa: four transforms, and
    no c. Only θa and θb are kept, in two vectors, so the rows are evaluated again: on z less the
    key's reference witness, which gives a - α and b - β at once.
    """
    qap, x = key.qap, space.take(key.qap.vector_bytes)
    with space.scope():
        y, windows = _transform_a_and_b(space, key, z, x, ntt.differentiate)
        with space.phase("rows"):
            key.matrices.cross(space, windows, x, y, key.reference, form.pair)
            if any(form.pair):
                weights = [-each * pow(RADIX, -1, R) for each in reversed(form.pair)]
                combine(space, qap.padding(x), weights[0], qap.padding(y), weights[1])
    return x


def fits_beside_the_vectors(space: Workspace, qap: Qap) -> bool:
    """Whether a whole assignment does. One that has no smaller windows must."""
    room = space.free - 2 * qap.vector_bytes - SPARE_BYTES
    return qap.assignment_bytes <= max(room, qap.window_bytes)


def upload(space: Workspace, batch: Sequence[Assignment]) -> list[DeviceAssignment]:
    with space.phase("upload"):
        buffers = space.put_once(batch, [array for z in batch for array in (z.bits, z.elements)])
    return list(map(DeviceAssignment, buffers[::2], buffers[1::2]))


def _transform_a_and_b(
    space: Workspace,
    key: DeviceKey,
    z: AnyAssignment,
    x: Buffer,
    transform: Callable[[Workspace, Buffer], None],
) -> tuple[Buffer, Iterable[DeviceAssignment]]:
    """Leaves a's transform in x. Returns b's and the assignment's windows, in the same scope."""
    windows: Iterable[DeviceAssignment]
    if isinstance(z, DeviceAssignment):
        windows = [z]
        # Even on the smallest card, the second vector's place is free until it is taken.
        with space.idle_bus(int(BUS_SHARE * x.size)):
            with space.phase("rows"):
                _evaluate(space, key, windows, ("a", x))
            with space.phase("ntt"):
                transform(space, x)
        y = space.take(x.size)
        with space.phase("rows"):
            _evaluate(space, key, windows, ("b", y))
    else:
        y = space.take(x.size)
        windows = WindowedAssignment(space, key.qap.windows, z)
        with space.phase("rows"):  # Both at once, since each walk uploads the windows again.
            _evaluate(space, key, windows, ("a", x), ("b", y))
        with space.phase("ntt"):
            transform(space, x)
    with space.phase("ntt"):
        transform(space, y)
    return y, windows


def _evaluate(
    space: Workspace, key: DeviceKey, z: Iterable[DeviceAssignment], *outs: tuple[Side, Buffer]
) -> None:
    for _, out in outs:
        space.clear(key.qap.padding(out))
    key.matrices.evaluate(space, z, *outs)
