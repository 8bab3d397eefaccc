"""Sets of wires, in which a member's rank is one look-up."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cuzk.backends.device import Buffer
from cuzk.backends.workspace import Workspace
from cuzk.circuit.system import Words


class WireSet:
    def __init__(self, mask: Words) -> None:
        self.mask = mask
        self.before = np.zeros(len(mask) + 1, np.uint32)
        np.cumsum(np.bitwise_count(mask), dtype=np.uint32, out=self.before[1:])

    def __len__(self) -> int:
        return int(self.before[-1])

    def rank(self, wire: int) -> int:
        """How many members come before this wire."""
        word, bit = divmod(wire, 32)
        below = int(self.mask[word]) % (1 << bit) if bit else 0
        return int(self.before[word]) + below.bit_count()

    def flags(self, first: int, count: int) -> NDArray[np.bool_]:
        """Which of these wires are members."""
        octets = self.mask.view(np.uint8)[first // 8 : -(-(first + count) // 8)]
        return np.unpackbits(octets, bitorder="little")[first % 8 :][:count].view(np.bool_)

    def table(self) -> Words:
        """The MaskWords of indexing.hpp."""
        return np.stack([self.mask, self.before[:-1]], axis=1)

    def words(self, first: int, count: int) -> range:
        """The mask words that hold `count` members from rank `first`."""
        ranks = np.array([first, first + count - 1], np.uint32)
        low, high = np.searchsorted(self.before, ranks, side="right") - 1
        return range(low, high + 1)


@dataclass(frozen=True)
class DeviceWires:
    wires: WireSet
    table: Buffer

    def pick(
        self, space: Workspace, first: int, count: int, among: "DeviceWires | None" = None
    ) -> Buffer:
        """For `count` members from rank `first`: each one's rank in `among`, or else its wire."""
        picks, words = space.take(4 * count), self.wires.words(first, count)
        space.device.launch(
            "sorting.pick_wires",
            len(words),
            *(self.table, words.start, first, count, among.table if among else None, picks),
        )
        return picks
