"""How a key and its working memory share a device."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from cuzk.filecoin.registry import CircuitSpec
from cuzk.groth16.key import Part, part_sizes, table_bytes
from cuzk.groth16.keyfile import KeyFile
from cuzk.groth16.qap import Qap
from cuzk.keys.store import FoundKey

_SMALLEST_MSM_BYTES = 8 << 20
_MSM_BYTES_AN_ENTRY = 150
_ENTRIES_THAT_FILL_A_CARD = 2**27


@dataclass(frozen=True, eq=False)
class Key:
    """A key file that has been matched to its circuit."""

    spec: CircuitSpec
    found: FoundKey
    file: KeyFile
    qap: Qap

    @property
    def digest(self) -> str:
        return self.found.digest


@dataclass(frozen=True)
class Needs:
    """In bytes, for a device that works on these sections of a key."""

    qap: Qap
    sections: Collection[str]
    on_card: bool

    @cached_property
    def parts(self) -> dict[Part, int]:
        return part_sizes(self.qap, self.sections)

    @cached_property
    def tables(self) -> int:
        return table_bytes(self.qap)

    @property
    def least_arena(self) -> int:
        """The quotient's two vectors and one assignment. H's MSM makes do with one's place."""
        vectors = 2 * self.qap.vector_bytes if "h" in self.sections else 0
        return vectors + self.qap.assignment_bytes + _SMALLEST_MSM_BYTES

    @property
    def full_arena(self) -> int:
        """More would gain nothing. A card sums many windows at once; a CPU gains nothing by it."""
        entries = min(self.qap.domain * (16 if self.on_card else 1), _ENTRIES_THAT_FILL_A_CARD)
        return max(self.least_arena, self.qap.vector_bytes + _MSM_BYTES_AN_ENTRY * entries)

    @property
    def good_arena(self) -> int:
        """Up to this, memory does more for the MSMs' chunks than for keeping points."""
        return min(self.full_arena, self.least_arena * 3 // 2)

    def resident(self, room: int) -> dict[Part, int]:
        """The parts that stay on a device with this much room for the key and the arena."""
        chosen, room = {}, room - self.tables
        for part, size in self.parts.items():
            # Many small MSMs share a small part, and streaming would cut each into pieces.
            small = size < self.least_arena // 16
            if size == 0 or room - size >= (self.least_arena if small else self.good_arena):
                chosen[part] = size
                room -= size
        return chosen

    def streamed_bytes(self, room: int) -> int:
        return sum(self.parts.values()) - sum(self.resident(room).values())

    def batch(self, room: int) -> int:
        """How many assignments an arena holds beside the MSMs on them."""
        return max(1, room // 4 // self.qap.assignment_bytes)
