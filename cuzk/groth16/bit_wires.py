"""Summing the bit wires' points, with their way over the bus hidden behind other work.

A sector has 29 GiB of them and each is added once, so the copy takes several times as long as the
additions. But the bus is idle during most of a proof. So those that lie in host memory wait, and
whenever other work reports an idle bus, a stretch of them is copied beside that work and added
after it.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from cuzk.backends.msm.sums import add_bits
from cuzk.backends.points import G1, G2, NO_POINTS, Bases, PendingSum
from cuzk.backends.wires import DeviceWires
from cuzk.backends.workspace import Workspace
from cuzk.circuit.system import Words

BUS_BYTES_A_TERM = {G1: 96, G2: 288}
"""About what PCIe 4 moves while the quickest cards sum one term of an MSM."""
BUS_SHARE = 1 / 3
"""About so much of a vector could cross it while the vector is evaluated and transformed."""
STRETCH_SHARE = 1 / 3
"""Of the free memory, for a stretch. The work that it is copied beside needs the rest."""


def idle_bytes(bases: Bases, vectors: int) -> int:
    """What could cross the bus during an MSM, beyond its own points."""
    streamed = bases.group.point_bytes * (bases.count - bases.device_count)
    return BUS_BYTES_A_TERM[bases.group] * bases.count * vectors - streamed


@dataclass
class _List:
    bases: Bases
    wires: DeviceWires
    totals: Sequence[PendingSum]
    done: int = 0
    """How many of the points in host memory have been added."""

    @property
    def left(self) -> int:
        return self.bases.host_count - self.done

    @property
    def phase(self) -> str:
        return "batch_add" if self.bases.group is G1 else "b_g2_msm"


class BitSums:
    """For a batch of assignments. Between two stretches it holds no memory on the device."""

    def __init__(self, space: Workspace, masks: Sequence[Words]) -> None:
        self._space, self._masks = space, masks
        self._tuning, self._spans = space.tuning, space.spans
        self._lists: list[_List] = []
        self._waiting: deque[_List] = deque()

    def include(self, bases: Bases, wires: DeviceWires, totals: Sequence[PendingSum]) -> None:
        """Adds the points that are on the device at once, and leaves the others for later."""
        self._lists.append(each := _List(bases, wires, totals))
        self._add(each, Bases(bases.group, bases.memory), 0)
        if each.left:
            self._waiting.append(each)

    @contextmanager
    def beside(self, size: int) -> Iterator[None]:
        """Copies up to so many bytes of points while the block runs, and then adds them."""
        space, device = self._space, self._space.device
        each = self._waiting[0] if self._waiting else None
        size = min(size, int(STRETCH_SHARE * space.free))
        if not each or size < each.bases.group.point_bytes:
            yield
            return
        group = each.bases.group
        stretch = each.bases.host_points(each.done, min(each.left, size // group.point_bytes))
        with space.scope():
            memory = space.take(group.point_bytes * stretch.count)
            arrival = device.gather(memory, stretch.on_host, after=device.mark())
            try:
                yield
            except BaseException:
                device.follow(arrival)  # Abandoned work must not write into memory that is reused.
                raise
            with self._timed(each):
                device.follow(arrival)
                space.bytes_moved += memory.size
                first = each.bases.device_count + each.done
                copied = Bases(group, memory)
                add_bits(space, copied, each.wires, self._masks, each.totals, first)
        each.done += stretch.count
        if not each.left:
            self._waiting.popleft()

    def finish(self) -> None:
        """Adds all that is left. While the points wait, the device may be given other work."""
        for each in self._lists:
            bases = each.bases
            in_file = Bases(bases.group, NO_POINTS, in_file=bases.in_file)
            self._add(each, in_file, bases.device_count + bases.host_count)
        while self._waiting and self._space.meanwhile():
            pass
        while self._waiting:
            each = self._waiting.popleft()
            rest = each.bases.host_points(each.done, each.left)
            self._add(each, rest, each.bases.device_count + each.done)

    def _add(self, each: _List, bases: Bases, first: int) -> None:
        if bases.count:
            with self._space.phase(each.phase):
                add_bits(self._space, bases, each.wires, self._masks, each.totals, first)

    @contextmanager
    def _timed(self, each: _List) -> Iterator[None]:
        """The time counts for this batch, whoever's work it interrupts."""
        with self._space.aside(self._tuning) as spans, self._space.phase(each.phase):
            yield
        self._spans += spans
