"""The keys and the arena that occupy a share of one device's memory."""

import logging
from collections import OrderedDict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from cuzk.backends.device import Buffer
from cuzk.backends.msm.windows import affine_pays
from cuzk.backends.points import G1
from cuzk.backends.workspace import Tuning, Workspace
from cuzk.engine.devices import LogicalDevice
from cuzk.engine.memory.host_keys import HostKeys
from cuzk.engine.memory.loading import Mover
from cuzk.engine.memory.plan import Key, Needs, Placing, gibibytes
from cuzk.errors import OutOfMemoryError, ResourceError
from cuzk.filecoin.registry import CircuitSpec
from cuzk.groth16.key import DeviceKey
from cuzk.groth16.parts import Part, Piece, size_of
from cuzk.groth16.qap import Qap
from cuzk.trace import Trace

log = logging.getLogger(__name__)


@dataclass
class LoadedKey:
    key: Key
    needs: Needs
    on_device: DeviceKey
    mover: Mover
    pieces: Sequence[Piece]
    """Those on the device."""
    size: int
    file_bytes: int
    arena_floor: int
    """The arena that it may not be pushed below by a key that could evict it instead."""
    sealing: bool = False
    """Whether work with no deadline has used it."""

    def allows_a_quotient(self, free: int) -> bool:
        """Beside running work that waits for its points, and without reading the key's file too."""
        h = self.on_device.parts.get(Part("h"))
        return bool(h and not h.in_file) and free >= self.needs.least_arena


class Residency:
    """Only the device's thread changes it. The least recently used keys make room for a new one,
    but work with a deadline streams past the sealing keys if it can."""

    def __init__(
        self,
        logical: LogicalDevice,
        sections: Collection[str],
        host: HostKeys,
        capacity: int,
        between_slices: Callable[[], None],
        *,
        uses_host: bool,
        stretch: int = 0,
    ) -> None:
        """Up to `stretch`, the capacity grows for work that could not run in less."""
        self.device, self._on_card = logical.device, logical.card is not None
        self.capacity = self._full_capacity = capacity
        self._sections, self._host, self._uses_host = sections, host, uses_host
        self._stretch = stretch
        self.keys: OrderedDict[str, LoadedKey] = OrderedDict()
        self._space = Workspace(self.device, Buffer(0, 0, None), between_slices=between_slices)

    def needs(self, qap: Qap) -> Needs:
        return Needs(qap, self._sections, self._on_card, affine_pays(self.device, G1))

    def refusal(self, qap: Qap) -> str | None:
        """Why the circuit could not be proved even with every other key evicted."""
        return self._refusal(qap, max(self._full_capacity, self._stretch))

    def _refusal(self, qap: Qap, capacity: int) -> str | None:
        needs = self.needs(qap)
        if (least := needs.tables + needs.least_arena) > capacity:
            return (
                f"it needs at least {gibibytes(least)} on {self.device.name}, "
                f"where it may use {gibibytes(capacity)}"
            )
        return None

    def plan(self, qap: Qap, sealing: Qap | None = None) -> Placing:
        """With nothing loaded but perhaps a sealing key."""
        needs, host_room = self.needs(qap), self._host.budget * self._uses_host
        room = max(self._full_capacity, needs.tables + needs.least_arena)
        if not sealing:
            return Placing(needs, needs.tiers(room, host_room), room)
        other, theirs, *_ = self.plan(sealing)
        left = room - other.tables - size_of(theirs.device)
        host_left = host_room - size_of(theirs.host) - theirs.ring_bytes
        if needs.fits_beside([other], left):
            return Placing(needs, needs.tiers(left, host_left, [other], other.full_arena), left)
        tiers = needs.tiers(room, host_room)
        in_memory = size_of(tiers.device) + size_of(tiers.host)
        return Placing(needs, tiers, room, max(0, in_memory - host_left))

    def shrink(self, key: Key) -> None:
        """After running out of memory: evicts everything, and plans with less than is free now."""
        before = self.capacity
        self.evict()
        free = min(self._full_capacity, self.device.memory()[0])
        less = free * 15 // 16 if free < before else before * 7 // 8
        self.capacity = free if self._refusal(key.qap, less) else less

    def batch_limit(self, key: Key) -> int:
        loaded = self.keys.get(key.digest)
        needs = loaded.needs if loaded else self.needs(key.qap)
        return needs.batch(self._space.arena.size if loaded else needs.least_arena)

    def open(self, key: Key, trace: Trace, *, sealing: bool, page_cache: bool) -> DeviceKey:
        """The key, loaded if need be."""
        if key.digest not in self.keys:
            self.keys[key.digest] = self._load(key, trace, sealing, page_cache)
        self.keys.move_to_end(key.digest)
        self.keys[key.digest].sealing |= sealing
        return self.keys[key.digest].on_device

    def workspace(self, tuning: Tuning, fresh: bool = False) -> Workspace:
        """The arena that suits the loaded keys."""
        full = max(loaded.needs.full_arena for loaded in self.keys.values())
        space = self._resize(min(full, self._room()), fresh)
        space.tuning, space.spans = tuning, []
        return space

    def scratch(self, least: int, most: int) -> Workspace:
        """An arena for work that uses no key."""
        self._stretch_to(least)
        if least > self.capacity:
            raise ResourceError(
                f"this needs {gibibytes(least)} on {self.device.name}, "
                f"where cuzk may use {gibibytes(self.capacity)}"
            )
        while self.keys and self._room() < most:
            self._displace(next(iter(self.keys)))
        return self._resize(min(most, self._room()))

    def free_arena(self) -> None:
        self._resize(0)

    def evict(self, spec: CircuitSpec | None = None) -> int:
        """Frees that circuit's keys, or all of them. Returns the bytes freed."""
        chosen = [name for name, held in self.keys.items() if spec in (None, held.key.spec)]
        freed = sum(map(self._evict, chosen))
        if not self.keys:
            self.free_arena()
            self.capacity = self._full_capacity
        return freed

    def vacate(self) -> None:
        """Frees the device, and leaves its keys on the host as far as the budget allows."""
        for digest in list(self.keys):
            self._displace(digest)
        self.evict()

    def _room(self) -> int:
        return self.capacity - sum(loaded.size for loaded in self.keys.values())

    def _stretch_to(self, least: int) -> None:
        if self._full_capacity < least <= self._stretch:
            self.capacity = max(self.capacity, least)

    def _displace(self, digest: str) -> None:
        """Evicts a key that may be wanted again."""
        loaded = self.keys[digest]
        if self._uses_host:
            loaded.mover.write_back(loaded.on_device, loaded.pieces)
        self._evict(digest)
        if not self.keys:  # What made it shrink may have passed.
            self.capacity = max(self.capacity, self._full_capacity)

    def _evict(self, digest: str) -> int:
        self.device.mark().wait()
        loaded = self.keys.pop(digest)
        loaded.on_device.release()
        self._host.release(loaded.mover.use)
        return loaded.size

    def _resize(self, size: int, fresh: bool = False) -> Workspace:
        if fresh or self._space.arena.size != size:
            self._space.replace_arena(size)
        return self._space

    def _make_room(self, needs: Needs, sealing: bool) -> None:
        whole = needs.tables + sum(needs.parts.values())
        for digest in [name for name, each in self.keys.items() if sealing or not each.sealing]:
            floors = (each.arena_floor for each in self.keys.values())
            if self._room() - whole < max(needs.good_arena, *floors):
                self._displace(digest)
        while self.keys and not needs.fits_beside(self._neighbours(), self._room()):
            self._displace(next(iter(self.keys)))

    def _neighbours(self) -> list[Needs]:
        return [each.needs for each in self.keys.values()]

    def _load(self, key: Key, trace: Trace, sealing: bool, page_cache: bool) -> LoadedKey:
        needs = self.needs(key.qap)
        self._stretch_to(needs.tables + needs.least_arena)
        self._make_room(needs, sealing)
        if why := self._refusal(key.qap, self._room()):
            raise OutOfMemoryError(f"too little memory is free for {key.spec.name}: {why}")

        mover = Mover(self._space, self._host, self._host.acquire(key), key, page_cache)
        try:
            # Streaming past a sealing key leaves that key's arena as it is.
            stays = [each.needs for each in self.keys.values() if each.sealing and not sealing]
            theirs = max((each.full_arena for each in stays), default=0)
            host_room = self._host.room_for(mover.use) if self._uses_host else 0
            tiers = needs.tiers(self._room(), host_room, self._neighbours(), theirs)
            size = needs.tables + size_of(tiers.device)
            full = max(each.full_arena for each in (needs, *self._neighbours()))
            arena = self._resize(min(full, self._room() - size)).arena.size
            on_device = mover.load(needs, tiers, trace)
        except BaseException:
            self._host.release(mover.use)
            raise
        filed = sum(
            b.in_file.count * b.group.point_bytes for b in on_device.parts.values() if b.in_file
        )
        if filed:
            log.warning(
                "%s of %s's key fit neither %s nor the %s of host memory for keys (pinned_budget), "
                "so each proof reads them from the file.",
                *(gibibytes(filed), key.spec.name, self.device.name, gibibytes(self._host.budget)),
            )
        floor = min(arena, needs.good_arena)
        return LoadedKey(key, needs, on_device, mover, tiers.device, size, filed, floor)
