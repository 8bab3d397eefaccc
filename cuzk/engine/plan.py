"""How a key and its working memory share a device, the host and the key's file."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from cuzk.circuit.system import Assignment
from cuzk.filecoin.registry import CircuitSpec
from cuzk.groth16.derived.file import DerivedFile
from cuzk.groth16.key import table_bytes
from cuzk.groth16.keyfile import KeyFile
from cuzk.groth16.parts import Part, Piece, Source, pieces_of, size_of
from cuzk.groth16.qap import Qap
from cuzk.keys.store import FoundKey

_SMALLEST_MSM_BYTES = 8 << 20
MSM_BYTES_AN_ENTRY = 150
_ENTRIES_THAT_FILL_A_CARD = 2**27
_MOST_RING_BYTES = 2 << 30
"""About what a disk reads while a card works on one quotient."""


def gibibytes(size: int) -> str:
    return f"{size / 2**30:.2f} GiB" if size >= 2**27 else f"{size / 2**20:.1f} MiB"


@dataclass(frozen=True, eq=False)
class Key:
    """A key file that has been matched to its circuit."""

    spec: CircuitSpec
    found: FoundKey
    file: KeyFile
    qap: Qap
    lists: Mapping[str, Source]
    derived: DerivedFile | None = None
    """The file that has its lists h and l, and perhaps others, if not the plain key's."""
    reference: Assignment | None = None
    """That file's reference witness."""
    plain: "Key | None" = None
    """What stands in for a derived key."""

    @property
    def digest(self) -> str:
        """Tells loaded keys apart."""
        checksums = self.derived.checksums.values() if self.derived else ()
        return "+".join([self.found.digest, *checksums])


class Outline(NamedTuple):
    """What is known of a key without its file."""

    spec: CircuitSpec
    qap: Qap


@dataclass(frozen=True)
class Tiers:
    """Where a key's pieces go. A part starts on the device, goes on in host memory, and ends in
    its file."""

    device: Sequence[Piece]
    host: Sequence[Piece]
    file: Sequence[Piece] = ()
    ring_bytes: int = 0
    """Host memory for reading ahead in the file."""


class Placing(NamedTuple):
    """What a load would do with a key."""

    needs: "Needs"
    tiers: Tiers
    room: int
    """The device's memory for the key and the arena."""
    reloaded_bytes: int = 0
    """Read from the file before each proof, where the key takes turns with a sealing key."""


@dataclass(frozen=True)
class Needs:
    """In bytes, for a device that works on these sections of a key."""

    qap: Qap
    sections: Collection[str]
    on_card: bool

    @cached_property
    def parts(self) -> dict[Part, int]:
        return {
            part: size_of(pieces)
            for part, pieces in pieces_of(self.qap).items()
            if part.section in self.sections
        }

    @cached_property
    def pieces(self) -> list[Piece]:
        """From the most to the least worth keeping in memory.

        Field wires' parts take turns, so that each one's start keeps the device busy while its end
        is read. Bit wires' points are read once for a whole batch, so they come last.
        """

        def worth(piece: Piece) -> tuple[int, float]:
            if self._is_small(piece.part):
                return 0, 0
            return (
                (2, 0) if piece.part.kind == "bits" else (1, piece.start / self.parts[piece.part])
            )

        return sorted((p for part in self.parts for p in pieces_of(self.qap)[part]), key=worth)

    @cached_property
    def tables(self) -> int:
        return table_bytes(self.qap)

    @cached_property
    def least_arena(self) -> int:
        """One assignment, or the quotient's two vectors and a window of one. H's MSM makes do with
        a vector's place."""
        least = self.qap.assignment_bytes
        if "h" in self.sections:
            least = 2 * self.qap.vector_bytes + self.qap.window_bytes
        return least + _SMALLEST_MSM_BYTES

    @property
    def full_arena(self) -> int:
        """More would gain nothing. A card sums many windows at once; a CPU gains nothing by it."""
        entries = min(self.qap.domain * (16 if self.on_card else 1), _ENTRIES_THAT_FILL_A_CARD)
        return max(self.least_arena, self.qap.vector_bytes + MSM_BYTES_AN_ENTRY * entries)

    @property
    def good_arena(self) -> int:
        """Up to this, memory does more for the MSMs' chunks than for keeping points."""
        return min(self.full_arena, self.least_arena * 3 // 2)

    def fits_beside(self, others: Iterable["Needs"], room: int) -> bool:
        """With all its points streamed, in the room that those keys leave."""
        return room - self.tables >= max(each.least_arena for each in (self, *others))

    def tiers(
        self, room: int, host_room: int, others: Collection["Needs"] = (), kept: int = 0
    ) -> Tiers:
        """For a device with this much room for the key and an arena, which the other keys there
        share. Points leave at least `kept` for that."""
        least = max(kept, *(each.least_arena for each in (self, *others)))
        most, modest = (
            room - self.tables - arena for arena in (least, max(least, self.good_arena))
        )
        whole = set(self._whole_parts(most, modest))
        rest = [piece for piece in self.pieces if piece.part not in whole]
        if size_of(rest) <= host_room:
            return Tiers([piece for piece in self.pieces if piece.part in whole], rest)

        # The disk's time for bit wires' points hides behind quotients, which need a good arena.
        # For the others nothing hides it, and memory does more for points.
        if size_of(piece for piece in rest if piece.part.kind != "bits") > host_room:
            modest = most
        small = size_of(piece for piece in self.pieces if self._is_small(piece.part))
        on_device, off = _split(self.pieces, max(modest, min(small, most)))
        ring = min(_MOST_RING_BYTES, host_room // 16) if size_of(off) > host_room else 0
        return Tiers(on_device, *_split(off, host_room - ring), ring)

    def batch(self, room: int) -> int:
        """How many assignments an arena holds beside the MSMs on them."""
        return max(1, room // 4 // self.qap.assignment_bytes)

    def _whole_parts(self, most: int, modest: int) -> Iterator[Part]:
        """Small parts may take the most that points can have."""
        taken = 0
        for part, size in self.parts.items():
            if taken + size <= (most if self._is_small(part) else modest):
                taken += size
                yield part

    def _is_small(self, part: Part) -> bool:
        """Many small MSMs share such a part, and streaming would cut each into pieces."""
        return self.parts[part] < self.least_arena // 16


def _split(pieces: Sequence[Piece], room: int) -> tuple[Sequence[Piece], Sequence[Piece]]:
    for count, piece in enumerate(pieces):
        if (room := room - piece.size) < 0:
            return pieces[:count], pieces[count:]
    return pieces, ()
