"""Moving a key's pieces between their file, host memory and a device."""

import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from cuzk.backends.device import Buffer
from cuzk.backends.points import Bases
from cuzk.backends.workspace import Workspace
from cuzk.engine.memory.host_keys import HostKeys, Use
from cuzk.engine.memory.plan import Key, Needs, Tiers
from cuzk.groth16.key import DeviceKey, Home, StreamedPieces
from cuzk.groth16.parts import Part, Piece, size_of
from cuzk.groth16.qap import group_of
from cuzk.groth16.reading import READERS, OpenList, Ring, slot_bytes
from cuzk.groth16.verify import decode_key
from cuzk.trace import Phase, Trace

_POLL_SECONDS = 0.02
_FEWEST_SLOTS = 4
"""A key that streams from its file gets these whatever the budget."""


@dataclass
class Mover:
    """For one key and one device. Each move ends a slice, so urgent work is not held up."""

    space: Workspace
    host: HostKeys
    use: Use
    key: Key
    page_cache: bool

    def load(self, needs: Needs, tiers: Tiers, trace: Trace) -> DeviceKey:
        """Reads from the file only what host memory lacks."""
        with self._turn():
            started, clock = time.time(), time.monotonic()
            decode_key(self.key.file.vk, self.space.between_slices)
            loaded = DeviceKey(self.space, self.key.qap, {}, self.key.reference)
            try:
                missing = self._place_on_device(loaded, needs, tiers.device)
                pinning = time.monotonic()
                ring = self._place_off_device(loaded, needs, tiers, missing)
                pinned = time.monotonic()
                self._read(loaded, missing, ring)
            except BaseException:
                self.space.device.mark().wait()  # Copies may still be on their way into its memory.
                loaded.release()
                raise
        if tiers.host:
            trace.add(Phase("pin_abc", started, pinned - pinning))
            clock += pinned - pinning
        trace.add(Phase.since("key_load", clock, bytes_moved=size_of(missing)))
        return loaded

    def write_back(self, loaded: DeviceKey, pieces: Collection[Piece]) -> None:
        """Copies pieces from the device to the host, as far as the budget is unused."""
        device, found = self.space.device, self.use.of
        with self._turn():
            self.host.hold(self.use, {*self.use.held, *pieces})
            for piece in pieces:
                if piece not in found.filled:
                    if not (copy := self.host.allocate(self.use, piece, device, displacing=False)):
                        return
                    device.transfer(copy, _on_device(loaded, piece), after=device.mark()).wait()
                    found.filled.add(piece)
                    self.space.between_slices()

    @contextmanager
    def _turn(self) -> Iterator[None]:
        while not self.use.of.loading.acquire(timeout=_POLL_SECONDS):  # Another device's.
            self.space.between_slices()
        try:
            yield
        finally:
            self.use.of.loading.release()

    def _place_on_device(
        self, loaded: DeviceKey, needs: Needs, pieces: Collection[Piece]
    ) -> dict[Piece, Home]:
        """Returns those that the host has no copy of."""
        device, found, missing = self.space.device, self.use.of, {}
        for part in needs.parts:
            memory = device.allocate(size_of(_of(part, pieces)))
            loaded.parts[part] = Bases(group_of(part.section), memory)
        self.host.hold(self.use, needs.pieces)
        for piece in pieces:
            home = _on_device(loaded, piece)
            if piece in found.filled:
                device.follow(device.transfer(home, found.copies[piece], after=device.mark()))
                self.space.end_slice()
            else:
                missing[piece] = Home(home, on_device=True)
        device.mark().wait()
        return missing

    def _place_off_device(
        self, loaded: DeviceKey, needs: Needs, tiers: Tiers, missing: dict[Piece, Home]
    ) -> Ring | None:
        """Adds to `missing` the host's pieces that must be read. Where the host has less room than
        was planned, more streams from the file. Returns the ring for that."""
        found, slot = self.use.of, _slot_for(needs.pieces)
        self.host.hold(self.use, tiers.host)
        slots = sum(self.host.reserve_slot(self.use, slot) for _ in range(tiers.ring_bytes // slot))
        copies: dict[Piece, Buffer] = {}
        for piece in tiers.host:
            if not (copy := self.host.allocate(self.use, piece, self.space.device, True)):
                break
            copies[piece] = copy
            if piece not in found.filled:
                missing[piece] = Home(copy, on_device=False)
            self.space.between_slices()
        self.host.hold(self.use, copies)

        filed = [*tiers.host[len(copies) :], *tiers.file]
        ring = self._ring(max(slots, _FEWEST_SLOTS), slot) if filed else None
        for part, bases in loaded.parts.items():
            streamed = None
            if ring and (rest := _of(part, filed)):
                file = found.files[part.section] = self._open(part.section)
                streamed = StreamedPieces(loaded, file, ring, rest)
            on_host = [copies[piece] for piece in _of(part, copies)]
            loaded.parts[part] = Bases(bases.group, bases.memory, on_host, streamed)
        return ring

    def _read(self, loaded: DeviceKey, missing: dict[Piece, Home], ring: Ring | None) -> None:
        for name in self.key.lists:
            if homes := {p: home for p, home in missing.items() if p.part.section == name}:
                ring = ring or self._ring(READERS, _slot_for(missing))
                loaded.read(self.space, self._open(name), ring, homes)
                self.use.of.filled.update(p for p, home in homes.items() if not home.on_device)

    def _open(self, name: str) -> OpenList:
        return self.use.of.files.get(name) or OpenList(self.key.lists[name], self.page_cache)

    def _ring(self, count: int, size: int) -> Ring:
        slots = []
        for _ in range(count):
            slots.append(self.space.device.allocate_host(size, self.host.pinned))
            self.space.between_slices()
        return Ring(slots)


def _on_device(loaded: DeviceKey, piece: Piece) -> Buffer:
    return loaded.parts[piece.part].memory.part(piece.start, piece.size)


def _of(part: Part, pieces: Iterable[Piece]) -> list[Piece]:
    return [piece for piece in pieces if piece.part == part]


def _slot_for(pieces: Iterable[Piece]) -> int:
    reads = (len(piece.listed) * group_of(piece.part.section).point_bytes for piece in pieces)
    return slot_bytes(max(reads, default=0))
