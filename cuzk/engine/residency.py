"""The keys and the arena that occupy a share of one device's memory."""

import time
from collections import OrderedDict
from collections.abc import Callable, Collection
from dataclasses import dataclass

from cuzk.backends.device import Buffer
from cuzk.backends.points import NO_POINTS, Bases
from cuzk.backends.workspace import Tuning, Workspace
from cuzk.engine.devices import LogicalDevice
from cuzk.engine.host_keys import HostKey, HostKeys
from cuzk.engine.plan import Key, Needs
from cuzk.errors import OutOfMemoryError, ResourceError
from cuzk.filecoin.registry import CircuitSpec
from cuzk.groth16.key import DeviceKey
from cuzk.groth16.qap import Qap, group_of
from cuzk.groth16.verify import decode_key
from cuzk.trace import Phase, Trace

_POLL_SECONDS = 0.05


def gibibytes(size: int) -> str:
    return f"{size / 2**30:.2f} GiB" if size >= 2**27 else f"{size / 2**20:.1f} MiB"


@dataclass
class LoadedKey:
    key: Key
    needs: Needs
    on_device: DeviceKey
    on_host: HostKey
    size: int
    arena_floor: int
    """The arena that it may not be pushed below by another key."""


class Residency:
    """Only the device's thread changes it. The least recently used keys make room for a new one."""

    def __init__(
        self,
        logical: LogicalDevice,
        sections: Collection[str],
        host: HostKeys | None,
        capacity: int,
        between_slices: Callable[[], None],
    ) -> None:
        """Without `host`, a key must fit whole."""
        self.device, self._on_card = logical.device, logical.card is not None
        self.capacity = self._full_capacity = capacity
        self._sections, self._may_stream = sections, host is not None
        self._host = host or HostKeys(0, pinned=False)
        self._between_slices = between_slices
        self.keys: OrderedDict[str, LoadedKey] = OrderedDict()
        self._space: Workspace | None = None

    def needs(self, qap: Qap) -> Needs:
        return Needs(qap, self._sections, on_card=self._on_card)

    def refusal(self, key: Key) -> str | None:
        """Why the key could not be used even with every other one evicted."""
        return self._refusal(key, self._full_capacity)

    def _refusal(self, key: Key, capacity: int) -> str | None:
        needs = self.needs(key.qap)
        streamed = needs.streamed_bytes(capacity)
        least = needs.tables + needs.least_arena
        if streamed and not self._may_stream:
            least = needs.tables + needs.good_arena + sum(needs.parts.values())
        if least > capacity:
            return (
                f"it needs at least {gibibytes(least)} on {self.device.name}, "
                f"where it may use {gibibytes(capacity)}"
            )
        if streamed > self._host.budget:
            return (
                f"{gibibytes(streamed)} of its key do not fit {self.device.name} and must stay in "
                f"host memory, where keys may use {gibibytes(self._host.budget)} (pinned_budget)"
            )
        return None

    def shrink(self, key: Key) -> None:
        """After running out of memory: evicts everything, and plans with less than is free now."""
        before = self.capacity
        self.evict()
        free = min(self._full_capacity, self.device.memory()[0])
        less = free * 15 // 16 if free < before else before * 7 // 8
        self.capacity = free if self._refusal(key, less) else less

    def batch_limit(self, key: Key) -> int:
        loaded = self.keys.get(key.digest)
        needs = loaded.needs if loaded else self.needs(key.qap)
        arena = self._space.arena.size if loaded and self._space else needs.least_arena
        return needs.batch(arena)

    def open(self, key: Key, trace: Trace) -> DeviceKey:
        """The key, loaded if need be."""
        if key.digest not in self.keys:
            self.keys[key.digest] = self._load(key, trace)
        self.keys.move_to_end(key.digest)
        return self.keys[key.digest].on_device

    def workspace(self, tuning: Tuning, fresh: bool = False) -> Workspace:
        """The arena that suits the loaded keys."""
        full = max(loaded.needs.full_arena for loaded in self.keys.values())
        space = self._resize(min(full, self._room()), fresh)
        space.tuning, space.spans = tuning, []
        return space

    def scratch(self, least: int, most: int) -> Workspace:
        """An arena for work that uses no key."""
        if least > self.capacity:
            raise ResourceError(
                f"this needs {gibibytes(least)} on {self.device.name}, "
                f"where cuzk may use {gibibytes(self.capacity)}"
            )
        while self.keys and self._room() < most:
            self._evict(next(iter(self.keys)))
        return self._resize(min(most, self._room()))

    def free_arena(self) -> None:
        if self._space is not None:
            self._resize(0)

    def evict(self, spec: CircuitSpec | None = None) -> int:
        """Frees that circuit's keys, or all of them. Returns the bytes freed."""
        chosen = [name for name, held in self.keys.items() if spec in (None, held.key.spec)]
        freed = sum(map(self._evict, chosen))
        if not self.keys:
            self.free_arena()
            self.capacity = self._full_capacity
        return freed

    def _room(self) -> int:
        return self.capacity - sum(loaded.size for loaded in self.keys.values())

    def _evict(self, digest: str) -> int:
        self.device.mark().wait()
        loaded = self.keys.pop(digest)
        loaded.on_device.release()
        self._host.release(loaded.on_host)
        return loaded.size

    def _resize(self, size: int, fresh: bool = False) -> Workspace:
        if self._space is None:
            self._space = Workspace(self.device, Buffer(0, 0, None))
            self._space.between_slices = self._between_slices
        if fresh or self._space.arena.size != size:
            self.device.mark().wait()
            self._space.arena = Buffer(0, 0, None)
            self._space.arena = self.device.allocate(size)
        return self._space

    def _load(self, key: Key, trace: Trace) -> LoadedKey:
        needs = self.needs(key.qap)
        whole = needs.tables + sum(needs.parts.values())
        while self.keys and self._room() - whole < max(
            needs.good_arena, *(loaded.arena_floor for loaded in self.keys.values())
        ):
            self._evict(next(iter(self.keys)))
            if not self.keys:  # What made it shrink may have passed.
                self.capacity = self._full_capacity
        if self.capacity < self._full_capacity and (why := self._refusal(key, self.capacity)):
            raise OutOfMemoryError(f"too little memory is free for {key.spec.name}: {why}")
        resident = needs.resident(self._room())
        size = needs.tables + sum(resident.values())
        full = max([needs.full_arena, *(each.needs.full_arena for each in self.keys.values())])
        arena = min(full, self._room() - size)
        if arena < needs.least_arena:
            raise OutOfMemoryError(f"{self.device.name} has no room left for {key.spec.name}")
        space = self._resize(arena)

        on_host = self._host.acquire(key)
        try:
            while not on_host.loading.acquire(timeout=_POLL_SECONDS):  # Another device's turn.
                self._between_slices()
            try:
                on_device = self._read(space, key, needs, resident, on_host, trace)
            finally:
                on_host.loading.release()
        except BaseException:
            self._host.release(on_host)
            raise
        return LoadedKey(key, needs, on_device, on_host, size, min(arena, needs.good_arena))

    def _read(
        self,
        space: Workspace,
        key: Key,
        needs: Needs,
        resident: Collection[object],
        on_host: HostKey,
        trace: Trace,
    ) -> DeviceKey:
        streamed = {part: size for part, size in needs.parts.items() if part not in resident}
        if streamed:
            with trace.phase("pin_abc"):
                for part, size in streamed.items():
                    self._host.allocate(on_host, part, size, self.device)
                    self._between_slices()
        started = time.time()
        decode_key(key.file.vk, self._between_slices)
        parts = {
            part: Bases(group_of(part.section), NO_POINTS, [on_host.parts[part]])
            if part in streamed
            else Bases(group_of(part.section), self.device.allocate(size))
            for part, size in needs.parts.items()
        }
        missing = [part for part in parts if part not in streamed or part not in on_host.filled]
        on_device = DeviceKey(space, key.qap, parts)
        try:
            on_device.read(space, key.file, missing)
        except BaseException:
            self.device.mark().wait()  # Copies may still be on their way into its memory.
            on_device.release()
            raise
        on_host.filled.update(streamed)
        read = sum(needs.parts[part] for part in missing)
        trace.add(Phase("key_load", started, time.time() - started, bytes_moved=read))
        return on_device
