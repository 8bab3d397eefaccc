"""Reading a key file at the disk's speed, without making a device wait on a slow disk."""

import ctypes
import fcntl
import logging
import os
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from cuzk.backends.device import Buffer, Mark
from cuzk.backends.workspace import Workspace, aligned
from cuzk.errors import KeyFileError
from cuzk.groth16.parts import Source

log = logging.getLogger(__name__)

READERS = 8
_BLOCK_BYTES = 4096
_POLL_SECONDS = 0.02
_PATIENCE_SECONDS = 300


class OpenList:
    """One list of a key. It can be read for as long as this lives, even once its file is gone."""

    def __init__(self, source: Source, page_cache: bool) -> None:
        self.source = source
        try:
            self._descriptor = os.open(source.path, os.O_RDONLY)
            weakref.finalize(self, os.close, self._descriptor)
            head = os.pread(self._descriptor, len(source.head), 0)
        except OSError as error:
            raise self.unreadable(error.strerror) from None
        if head != source.head:
            raise source.error(f"{source.path} is no longer the key that was found there")
        if not page_cache:
            try:
                fcntl.fcntl(self._descriptor, fcntl.F_SETFL, os.O_DIRECT)
            except OSError:
                log.warning("The file system of %s cannot bypass the page cache.", source.path)

    def read(self, points: range, into: Buffer) -> Buffer:
        """The part of the buffer that then holds them. Only whole blocks bypass the page cache."""
        section = self.source.section
        block, skipped = divmod(section.offset + section.point_bytes * points.start, _BLOCK_BYTES)
        size = section.point_bytes * len(points)
        room = into.part(0, aligned(skipped + size, _BLOCK_BYTES))
        memory, done = memoryview((ctypes.c_char * room.size).from_address(room.address)), 0
        while done < skipped + size:  # A network's file system may give less than was asked for.
            try:
                more = os.preadv(self._descriptor, [memory[done:]], block * _BLOCK_BYTES + done)
            except OSError as error:
                raise self.unreadable(error.strerror) from None
            if not more:
                raise self.source.error(f"{self.source.path} was cut short while it was being read")
            done += more
        return room.part(skipped, size)

    def unreadable(self, reason: str | None) -> KeyFileError:
        return self.source.error(f"cannot read the key {self.source.path}: {reason}")


def slot_bytes(longest_read: int) -> int:
    return aligned(longest_read, _BLOCK_BYTES) + _BLOCK_BYTES


@dataclass
class _Slot:
    memory: Buffer
    reads: list[Future[Buffer]] = field(default_factory=list)
    """Abandoned ones may still be writing."""
    emptied: Mark | None = None


class Ring:
    """Host memory into which threads read ahead of the device. One reading uses it at a time."""

    def __init__(self, slots: Sequence[Buffer]) -> None:
        self._slots = list(map(_Slot, slots))

    @contextmanager
    def reading(
        self,
        space: Workspace,
        file: OpenList,
        spans: Sequence[range],
        meanwhile: Callable[[], bool],
    ) -> Iterator[Callable[[], Buffer]]:
        """Gives a function that brings the next span's points to the device, in its caller's
        scope. While that must wait it calls `meanwhile`, which says whether it found work to do."""
        device, unread, pool = space.device, deque(spans), ThreadPoolExecutor(READERS, "key")
        coming: deque[tuple[_Slot, Future[Buffer]]] = deque()

        def read(slot: _Slot, points: range, earlier: list[Future[Buffer]]) -> Buffer:
            for each in earlier:
                with suppress(CancelledError):
                    each.exception()
            if slot.emptied:
                slot.emptied.wait()
            return file.read(points, slot.memory)

        def refill(slot: _Slot) -> None:
            if unread:
                earlier = [each for each in slot.reads if not each.done()]
                coming.append((slot, pool.submit(read, slot, unread.popleft(), earlier)))
                slot.reads = [*earlier, coming[-1][1]]

        def fetch() -> Buffer:
            slot, arrival = coming.popleft()
            for _ in range(round(_PATIENCE_SECONDS / _POLL_SECONDS)):
                if arrival.done() or (not meanwhile() and wait([arrival], _POLL_SECONDS).done):
                    break
                space.between_slices()
            else:
                raise file.unreadable(f"no answer in {_PATIENCE_SECONDS:g} s")
            encoded = space.take(arrival.result().size)
            slot.emptied = device.transfer(encoded, arrival.result(), after=device.mark())
            device.follow(slot.emptied)
            space.bytes_moved += encoded.size
            refill(slot)
            return encoded

        try:
            for slot in self._slots:
                refill(slot)
            yield fetch
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
