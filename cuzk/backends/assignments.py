"""An assignment on a device: whole, or a window at a time where there is no room for it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from cuzk.backends.device import Buffer
from cuzk.backends.ntt import SCALAR_BYTES
from cuzk.backends.wires import WireSet
from cuzk.backends.workspace import Workspace, aligned
from cuzk.circuit.system import Assignment, Placement

SPARE_BYTES = 1 << 20
"""What an assignment leaves free for the transforms."""
_WINDOWS = 64


@dataclass(frozen=True, eq=False)
class Window:
    """Instances whose rows need only the first field wires and one later stretch of them."""

    instances: Mapping[Placement, range]
    first: int
    """How many field wires it takes from the start. The public inputs are among those."""
    stretch: range
    """The ranks of the others."""

    @property
    def element_bytes(self) -> int:
        return SCALAR_BYTES * (self.first + len(self.stretch))


@dataclass(frozen=True)
class DeviceAssignment:
    bits: Buffer
    elements: Buffer
    window: Window | None = None
    """What `elements` covers, if not all."""


def cut_into_windows(placements: Sequence[Placement], inputs: int, field: WireSet) -> list[Window]:
    """Each instance is in one window. Windows are small where instances use only wires near their
    own, as a PoSt's sectors do."""
    words = len(field.mask)
    ends = 32 * np.minimum(-(-words // _WINDOWS) * np.arange(1, _WINDOWS + 1), words)
    starts = ends.copy()
    instances: list[dict[Placement, range]] = [{} for _ in ends]
    for placement in placements:
        ports, none = placement.ports, np.uint32(32 * words - 1)
        lowest = np.where(ports < inputs, none, ports).min(axis=1, initial=none)
        highest = ports.max(axis=1, initial=0)
        if placement.template.wires:
            lowest = np.minimum(lowest, placement.first_wire)
            highest = np.maximum(highest, placement.first_wire + placement.template.wires - 1)
        cuts = [0, *np.searchsorted(np.maximum.accumulate(highest), ends).tolist()]
        for k in np.flatnonzero(np.diff(cuts)):
            instances[k][placement] = range(cuts[k], cuts[k + 1])
            starts[k] = min(starts[k], lowest[cuts[k] : cuts[k + 1]].min())
    first = int(field.before[-(-inputs // 32)])
    ranks = np.maximum(first, field.before[np.stack([starts, ends], axis=1) // 32]).tolist()
    found = zip(instances, ranks, strict=True)
    return [Window(own, first, range(*stretch)) for own, stretch in found if own]


class WindowedAssignment:
    """Takes the free memory of the caller's scope. The windows that fit there are uploaded once,
    and the others on each walk through them."""

    def __init__(self, space: Workspace, windows: Sequence[Window], z: Assignment) -> None:
        self._space, self._windows, self._elements = space, windows, z.elements
        self._bits = space.put(z.bits)
        size = aligned(max(SCALAR_BYTES, *(window.element_bytes for window in windows)))
        count = min(len(windows), max(1, (space.free - SPARE_BYTES) // size))
        self._rooms = [space.take(size) for _ in range(count)]
        self._held: dict[int, Window] = {}

    def __iter__(self) -> Iterator[DeviceAssignment]:
        for number, window in enumerate(self._windows):
            place = min(number, len(self._rooms) - 1)
            room, first, stretch = self._rooms[place], window.first, window.stretch
            if self._held.get(place) is not window:
                self._space.upload(room, self._elements[:first])
                later = self._elements[stretch.start : stretch.stop]
                self._space.upload(room.part(SCALAR_BYTES * first), later)
                self._held[place] = window
            yield DeviceAssignment(self._bits, room, window)
            self._space.end_slice(0)
