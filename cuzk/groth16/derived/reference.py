"""A reference witness on a device, as making and checking a derived key use it."""

from cuzk.backends.assignments import DeviceAssignment
from cuzk.backends.device import Buffer
from cuzk.backends.matrices import Matrices, Side
from cuzk.backends.wires import DeviceWires
from cuzk.backends.workspace import Workspace
from cuzk.circuit.system import Assignment
from cuzk.groth16.qap import Qap


class Shifts:
    """Each row's (α, β). It lives in the caller's scope, and takes at most `table_bytes(qap)`."""

    def __init__(self, space: Workspace, qap: Qap, reference: Assignment) -> None:
        qap.check(reference)
        self._space, self._qap = space, qap
        field = DeviceWires(qap.field, space.put(qap.field.table()))
        self._matrices = Matrices(qap.placements, field, space.put)
        self._witness = [DeviceAssignment(space.put(reference.bits), space.put(reference.elements))]

    def write(self, side: Side, out: Buffer) -> None:
        """α for the side a, and β for b."""
        self._space.clear(self._qap.padding(out))
        self._matrices.evaluate(self._space, self._witness, (side, out))

    def cross(self, x: Buffer, y: Buffer) -> None:
        """x = (α∘y + β∘x) / RADIX"""
        self._space.clear(self._qap.padding(x))
        self._matrices.cross(self._space, self._witness, x, y)
