"""The pieces of keys that lie in host memory. All devices share one copy."""

import os
import threading
from collections import OrderedDict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from cuzk.backends.device import Buffer, Device
from cuzk.engine.memory.plan import Key
from cuzk.errors import OutOfMemoryError
from cuzk.filecoin.registry import CircuitSpec
from cuzk.groth16.parts import Piece, size_of
from cuzk.groth16.reading import OpenList


@dataclass(eq=False)
class HostKey:
    key: Key
    copies: dict[Piece, Buffer] = field(default_factory=dict)
    filled: set[Piece] = field(default_factory=set)
    files: dict[str, OpenList] = field(default_factory=dict)
    """The lists that stream from their file, held open."""
    uses: list["Use"] = field(default_factory=list)
    size: int = 0
    """Of the copies, and of its uses' rings."""
    loading: threading.Lock = field(default_factory=threading.Lock)

    def spare(self) -> Iterator[Piece]:
        """The copies that may be dropped, the least valuable first."""
        if self.uses or all(
            name in self.files or os.access(source.path, os.R_OK)
            for name, source in self.key.lists.items()
        ):
            yield from (p for p in reversed(self.copies) if not any(p in u.held for u in self.uses))


@dataclass(eq=False)
class Use:
    """One device's hold on a key."""

    of: HostKey
    held: set[Piece] = field(default_factory=set)
    ring_bytes: int = 0


class HostKeys:
    """A copy that no device streams stays until its room is needed, so that it comes back at once.
    If its file is gone, it stays until it is evicted."""

    def __init__(self, budget: int, pinned: bool) -> None:
        self.budget, self.pinned = budget, pinned
        self._keys: OrderedDict[str, HostKey] = OrderedDict()
        self._lock = threading.Lock()

    def all(self) -> list[HostKey]:
        with self._lock:
            return list(self._keys.values())

    def acquire(self, key: Key) -> Use:
        with self._lock:
            found = self._keys.setdefault(key.digest, HostKey(key))
            self._keys.move_to_end(key.digest)
            found.uses.append(Use(found))
            self._drop([each for each in self._keys.values() if each.key.spec == key.spec])
            return found.uses[-1]

    def release(self, use: Use) -> None:
        with self._lock:
            found = use.of
            found.uses.remove(use)
            found.size -= use.ring_bytes
            if not found.uses:
                for piece in found.copies.keys() - found.filled:
                    self._drop_copy(found, piece)
                if not (found.copies or found.files):
                    self._drop([found])

    def room_for(self, use: Use) -> int:
        """What the key could have, with the others' spare copies dropped."""
        with self._lock:
            others = (each for each in self._keys.values() if each is not use.of)
            return max(0, self.budget - sum(each.size - size_of(each.spare()) for each in others))

    def hold(self, use: Use, pieces: Collection[Piece]) -> None:
        """Keeps these pieces' copies, and only these, from being dropped."""
        with self._lock:
            use.held = set(pieces)

    def allocate(self, use: Use, piece: Piece, device: Device, displacing: bool) -> Buffer | None:
        """The memory for a copy of a piece that is held. None means that there is no room."""
        found = use.of
        if piece not in found.copies and self._take(found, piece.size, displacing):
            try:
                memory = device.allocate_host(piece.size, self.pinned)
            except BaseException as error:
                self._count(found, -piece.size)
                if isinstance(error, OutOfMemoryError):
                    return None
                raise
            with self._lock:
                found.copies[piece] = memory
        return found.copies.get(piece)

    def reserve_slot(self, use: Use, size: int) -> bool:
        """Counts a slot of the use's ring against the budget, if there is room."""
        if taken := self._take(use.of, size, displacing=True):
            use.ring_bytes += size
        return taken

    def evict(self, spec: CircuitSpec | None = None) -> int:
        with self._lock:
            return self._drop([e for e in self._keys.values() if spec in (None, e.key.spec)])

    def distrust(self, spec: CircuitSpec) -> None:
        """The next load opens and reads the file again, even if a device still uses this copy."""
        with self._lock:
            for found in self._keys.values():
                if found.key.spec == spec:
                    found.filled.clear()
                    found.files.clear()

    def _take(self, taker: HostKey, size: int, displacing: bool) -> bool:
        with self._lock:
            # A spare copy of a key in use is on a device as well, so it is the cheapest to lose.
            givers = sorted(self._keys.values(), key=lambda each: not each.uses) * displacing
            while sum(each.size for each in self._keys.values()) + size > self.budget:
                if not givers:
                    return False
                if piece := next(givers[0].spare(), None):
                    self._drop_copy(givers[0], piece)
                else:
                    del givers[0]
            taker.size += size
            return True

    def _count(self, found: HostKey, size: int) -> None:
        with self._lock:
            found.size += size

    def _drop_copy(self, found: HostKey, piece: Piece) -> None:
        found.size -= found.copies.pop(piece).size
        found.filled.discard(piece)

    def _drop(self, candidates: list[HostKey]) -> int:
        unused = [each for each in candidates if not each.uses]
        for each in unused:
            del self._keys[each.key.digest]
            each.copies.clear()
            each.files.clear()
        return sum(each.size for each in unused)
