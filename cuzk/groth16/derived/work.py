"""A derivation's folder: the draft of the key, a list of scratch points, and how far they are."""

import fcntl
import json
import os
import shutil
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from cuzk.curve import G1_BYTES
from cuzk.errors import InputError, ResourceError
from cuzk.files import sync, write_atomically
from cuzk.groth16.derived.file import DerivedKeyError, Origin, work_folder
from cuzk.groth16.derived.lists import PointList
from cuzk.groth16.keyfile import Section

_VERSION = 1
"""Of what the steps leave in the folder. Work of another version is done again."""
_SECONDS_BETWEEN_RECORDS = 5
_WRITES_BEHIND = 4


class Place(NamedTuple):
    step: int = 0
    done: int = 0
    """In that step's own units."""


def peak_disk_bytes(origin: Origin) -> int:
    return origin.size + G1_BYTES * origin.domain


def discard_work(target: Path) -> None:
    """Unless another process is at it."""
    with suppress(OSError, InputError), _locked(target):
        shutil.rmtree(work_folder(target))


@contextmanager
def _locked(target: Path) -> Iterator[None]:
    with (work_folder(target) / "lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another process is deriving {target}") from None
        yield


class Work:
    """One thread writes, in order, and records a place only once the disk has all before it. No
    step writes what it reads, so whatever followed the recorded place can be done again."""

    def __init__(self, target: Path, origin: Origin) -> None:
        self._target, self._folder = target, work_folder(target)
        self._record, self._identity = self._folder / "place.json", f"{_VERSION} {origin}"
        self.draft = self._folder / "draft"
        self.h, self.l = (
            PointList(self.draft, section, error=DerivedKeyError)
            for section in origin.sections.values()
        )
        scratch = Section("scratch", 0, origin.domain, G1_BYTES)
        self.scratch = PointList(self._folder / "scratch", scratch, error=DerivedKeyError)
        self._sizes = {self.draft: origin.size, self.scratch.path: scratch.end}
        self._writer = ThreadPoolExecutor(1, "derive")
        self._writes: deque[Future[None]] = deque()
        self._failed, self._recorded_at = False, time.monotonic()
        self._written = Place()

    @contextmanager
    def opened(self) -> Iterator[Place]:
        """Gives the place to go on from. Work that turns out to be damaged is removed."""
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with _locked(self._target):
                try:
                    self._written = self._recorded() or self._begin()
                    with self._writer:
                        yield self._written
                except DerivedKeyError as error:
                    shutil.rmtree(self._folder)
                    raise DerivedKeyError(f"{error}. The work is discarded: derive again") from None
                except BaseException:
                    with suppress(OSError):
                        self._save()
                    raise
        except OSError as error:
            raise ResourceError(f"cannot write in {self._folder}: {error.strerror}") from None

    def write(self, store: Callable[[], None], place: Place) -> None:
        """Queues a write that brings the work to this place."""

        def write() -> None:
            store()
            self._written = place
            if time.monotonic() - self._recorded_at > _SECONDS_BETWEEN_RECORDS:
                self._save()

        self._queue(write)
        while len(self._writes) > _WRITES_BEHIND:
            self._writes.popleft().result()

    def end_step(self, step: int) -> None:
        """Waits until the step's points can be read. They reach the disk before later writes."""

        def record() -> None:
            self._written = Place(step + 1)
            self._save()

        self._drain()
        self._queue(record)

    def finish(self) -> None:
        self._drain()
        sync(self.draft)
        self.draft.replace(self._target)
        shutil.rmtree(self._folder)
        sync(self._target.parent)

    def _queue(self, action: Callable[[], None]) -> None:
        def unless_failed() -> None:
            if not self._failed:  # A later place must not be recorded over a gap.
                self._failed = True
                action()
                self._failed = False

        self._writes.append(self._writer.submit(unless_failed))

    def _drain(self) -> None:
        while self._writes:
            self._writes.popleft().result()

    def _save(self) -> None:
        for path in self._sizes:
            sync(path)
        write_atomically(self._record, json.dumps([self._identity, *self._written]).encode())
        self._recorded_at = time.monotonic()

    def _recorded(self) -> Place | None:
        with suppress(OSError, ValueError, TypeError):
            identity, step, done = json.loads(self._record.read_bytes())
            whole = all(path.stat().st_size == size for path, size in self._sizes.items())
            if identity == self._identity and whole:
                return Place(int(step), int(done))
        return None

    def _begin(self) -> Place:
        for path in self._record, *self._sizes:
            path.unlink(missing_ok=True)
        needed, free = sum(self._sizes.values()), shutil.disk_usage(self._folder).free
        if free < needed:
            shutil.rmtree(self._folder)
            raise ResourceError(
                f"deriving takes {needed:,} bytes, and {self._target.parent} has {free:,} free. "
                "Name another folder with --derived-params"
            )
        for path, size in self._sizes.items():
            with path.open("wb") as file:
                os.posix_fallocate(file.fileno(), 0, size)
        return Place()
