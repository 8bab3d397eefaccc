"""The parts of keys that are streamed from the host. All devices share one copy."""

import threading
from collections import OrderedDict
from dataclasses import dataclass, field

from cuzk.backends.device import Buffer, Device
from cuzk.engine.plan import Key
from cuzk.errors import OutOfMemoryError
from cuzk.filecoin.registry import CircuitSpec
from cuzk.groth16.key import Part


@dataclass
class HostKey:
    spec: CircuitSpec
    parts: dict[Part, Buffer] = field(default_factory=dict)
    filled: set[Part] = field(default_factory=set)
    users: int = 0
    loading: threading.Lock = field(default_factory=threading.Lock)

    @property
    def size(self) -> int:
        return sum(buffer.size for buffer in list(self.parts.values()))


class HostKeys:
    """A key that no device uses stays until its room is needed, so that it comes back at once."""

    def __init__(self, budget: int, pinned: bool) -> None:
        self.budget, self.pinned = budget, pinned
        self._keys: OrderedDict[str, HostKey] = OrderedDict()
        self._lock = threading.Lock()

    def all(self) -> list[HostKey]:
        with self._lock:
            return list(self._keys.values())

    def acquire(self, key: Key) -> HostKey:
        with self._lock:
            held = self._keys.setdefault(key.digest, HostKey(key.spec))
            self._keys.move_to_end(key.digest)
            held.users += 1
            return held

    def release(self, held: HostKey) -> None:
        with self._lock:
            held.users -= 1
            self._drop([each for each in self._keys.values() if not each.filled])

    def allocate(self, held: HostKey, part: Part, size: int, device: Device) -> Buffer:
        if part not in held.parts:
            with self._lock:
                for oldest in list(self._keys.values()):
                    if self._used() + size > self.budget:
                        self._drop([oldest])
                if (used := self._used()) + size > self.budget:
                    raise OutOfMemoryError(
                        f"{held.spec.name}'s key needs {size:,} more bytes of host memory, but "
                        f"keys in use hold {used:,} of a pinned_budget of {self.budget:,}"
                    )
                held.parts[part] = Buffer(0, size, None)  # Holds its share while it is pinned.
            try:
                held.parts[part] = device.allocate_host(size, self.pinned)
            except BaseException:
                del held.parts[part]
                raise
        return held.parts[part]

    def evict(self, spec: CircuitSpec | None = None) -> int:
        with self._lock:
            before = self._used()
            self._drop([held for held in self._keys.values() if spec in (None, held.spec)])
            return before - self._used()

    def distrust(self, spec: CircuitSpec) -> None:
        """The next load reads the file again, even if a device still uses this copy."""
        with self._lock:
            for held in self._keys.values():
                if held.spec == spec:
                    held.filled.clear()

    def _used(self) -> int:
        return sum(held.size for held in self._keys.values())

    def _drop(self, candidates: list[HostKey]) -> None:
        for digest, held in list(self._keys.items()):
            if not held.users and any(held is candidate for candidate in candidates):
                del self._keys[digest]
                held.parts.clear()
