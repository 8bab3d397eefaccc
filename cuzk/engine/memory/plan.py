"""How a key and its working memory share a device, the host and the key's file."""

from collections.abc import Collection, Iterable, Mapping, Sequence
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

    @property
    def arena(self) -> int:
        left = self.room - self.needs.tables - size_of(self.tiers.device)
        return min(self.needs.full_arena, left)


@dataclass(frozen=True)
class Needs:
    """In bytes, for a device that works on these sections of a key."""

    qap: Qap
    sections: Collection[str]
    on_card: bool
    affine_rounds: bool = True
    """Whether the device's large MSMs take them. Without them an MSM needs little room."""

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

        A piece is worth the time on the bus that keeping it saves. H is read for every partition.
        Bit wires' points are read once for a whole batch, and behind other work, so they come last.
        H and the field wires' parts take turns, so that each one's start keeps the device busy
        while its end is read.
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
        if not self.affine_rounds:
            return self.least_arena * 3 // 2 + self.qap.assignment_bytes
        entries = min(self.qap.domain * (16 if self.on_card else 1), _ENTRIES_THAT_FILL_A_CARD)
        return max(self.least_arena, self.qap.vector_bytes + MSM_BYTES_AN_ENTRY * entries)

    @property
    def good_arena(self) -> int:
        """Up to this, memory does more as working memory than for keeping H: it holds a whole
        assignment, and longer chunks for any affine rounds."""
        for_msms = self.least_arena * 3 // 2 if self.affine_rounds else self.least_arena
        return min(self.full_arena, for_msms + self.qap.assignment_bytes - self.qap.window_bytes)

    def fits_beside(self, others: Iterable["Needs"], room: int) -> bool:
        """With all its points streamed, in the room that those keys leave."""
        return room - self.tables >= max(each.least_arena for each in (self, *others))

    def tiers(
        self, room: int, host_room: int, others: Collection["Needs"] = (), kept: int = 0
    ) -> Tiers:
        """For a device with this much room for the key and an arena, which the other keys there
        share. Points leave at least `kept` for that."""
        least = max(kept, *(each.least_arena for each in (self, *others)))
        on_device, off = _split(self.pieces, self._room_for_points(room, host_room, least))
        ring = min(_MOST_RING_BYTES, host_room // 16) if size_of(off) > host_room else 0
        return Tiers(on_device, *_split(off, host_room - ring), ring)

    def batch(self, room: int) -> int:
        """How many assignments an arena holds beside the MSMs on them."""
        return max(1, room // 4 // self.qap.assignment_bytes)

    def _room_for_points(self, room: int, host_room: int, least_arena: int) -> int:
        """Each use of memory is filled before the next gets any, so more memory takes nothing
        from any of them."""
        everything, a_piece = size_of(self.pieces), max(piece.size for piece in self.pieces)
        small = size_of(piece for piece in self.pieces if self._is_small(piece.part))
        late = size_of(
            p for p in self.pieces if p.part.kind == "bits" and not self._is_small(p.part)
        )
        good_arena = self.good_arena
        if everything > host_room:  # Quotients then run beside the points that the disk has read.
            good_arena = min(self.full_arena, max(good_arena, self.least_arena * 9 // 8))

        def unless_the_host_holds(size: int) -> int:
            return size - host_room + a_piece if size > host_room else 0

        # Each pair is an arena, and the points that come after it and before a larger one.
        uses = (
            (least_arena, max(small, unless_the_host_holds(everything - late))),
            (good_arena, max(everything - late, unless_the_host_holds(everything))),
            (self.full_arena, everything),
        )
        return max(min(room - self.tables - max(least_arena, arena), size) for arena, size in uses)

    def _is_small(self, part: Part) -> bool:
        """Many small MSMs share such a part, and streaming would cut each into pieces."""
        return self.parts[part] < self.least_arena // 16


def _split(pieces: Sequence[Piece], room: int) -> tuple[Sequence[Piece], Sequence[Piece]]:
    for count, piece in enumerate(pieces):
        if (room := room - piece.size) < 0:
            return pieces[:count], pieces[count:]
    return pieces, ()
