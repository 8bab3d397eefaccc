"""A derivation's folder: the draft of the key with its scratch points, and how far they are."""

import fcntl
import json
import logging
import os
import shutil
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cuzk.backends.device import Download
from cuzk.circuit.system import Assignment
from cuzk.curve import G1_BYTES
from cuzk.errors import InputError, ResourceError
from cuzk.files import replacing, sync, write_atomically
from cuzk.groth16.derived.file import DerivedKeyError, Origin, reference_checksum, work_folder
from cuzk.groth16.derived.lists import PointList, Runs
from cuzk.groth16.keyfile import Section
from cuzk.groth16.qap import Qap

log = logging.getLogger(__name__)

MOST_TILE_POINTS = 2**22
_VERSION = 2
"""Of what the steps leave in the folder. Work of another version is done again."""
_SECONDS_BETWEEN_RECORDS = 5
_WRITES_BEHIND = 4


class Place(NamedTuple):
    step: int = 0
    done: int = 0
    """In that step's own units."""


def is_another_release_s(target: Path) -> bool:
    """Whether the unfinished work there is of steps that this release does not have."""
    with suppress(OSError, ValueError, TypeError, AttributeError):
        identity, *_ = json.loads((work_folder(target) / "place.json").read_bytes())
        return not identity.startswith(f"{_VERSION} ")
    return False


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
    """One thread writes, in order, and records a place only once the disk has all before it, so
    whatever followed the recorded place can be done again. A step that overwrites what it reads
    cannot do a tile twice, so each of its tiles first goes into a journal.

    The scratch lists follow l in the draft, where the key's later sections will be.
    """

    def __init__(
        self, target: Path, origin: Origin, qap: Qap, reference: Assignment | None
    ) -> None:
        self._target, self._folder = target, work_folder(target)
        self._record, self._journal = self._folder / "place.json", self._folder / "journal"
        self._identity = f"{_VERSION} {origin} {reference and reference_checksum(reference)}"
        self.draft, sections = self._folder / "draft", origin.sections

        def listed(section: Section) -> PointList:
            query = qap.queries.get(section.name)
            members = None if query is None else query.wires()
            return PointList(self.draft, section, members, DerivedKeyError)

        self.lists = {name: listed(sections[name]) for name in origin.points}
        self.scratch = listed(Section("scratch", sections["l"].end, origin.domain, G1_BYTES))
        self.unfolded = self.lists["l"]
        """L′ with a point for every wire."""
        if "l" in qap.folded_lists:
            after = self.scratch.section.end
            self.unfolded = listed(Section("unfolded", after, origin.wires, G1_BYTES))
        self._final_size = origin.size
        self._size = max(origin.size, self.scratch.section.end, self.unfolded.section.end)
        journals = 2 * G1_BYTES * min(MOST_TILE_POINTS, origin.domain)
        self.peak_disk_bytes = self._size + journals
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

    def write(
        self, target: PointList, runs: Runs, points: Download, place: Place, in_place: bool
    ) -> None:
        """Queues a write that brings the work to this place."""

        def write() -> None:
            data = points()
            if in_place:
                sync(self.draft)  # The last journal's points are in place before it goes.
                with replacing(self._journal) as journal, journal.open("wb") as file:
                    for array in target.section.name, [*place, runs.length], runs.starts, data:
                        np.save(file, array)
            target.write(runs, data)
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

    def drop_scratch(self) -> None:
        """Once the lists are complete."""
        self._drain()
        os.truncate(self.draft, self._final_size)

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
        sync(self.draft)
        write_atomically(self._record, json.dumps([self._identity, *self._written]).encode())
        self._recorded_at = time.monotonic()

    def _recorded(self) -> Place | None:
        with suppress(FileNotFoundError, EOFError, ValueError, TypeError, KeyError):
            identity, step, done = json.loads(self._record.read_bytes())
            if identity != self._identity:
                other = is_another_release_s(self._target)
                why = "by another release" if other else "for another key or reference witness"
                log.warning("The work in %s was done %s. Starting again.", self._folder, why)
            elif self.draft.stat().st_size in (self._size, self._final_size):
                return self._replay(Place(int(step), int(done)))
        return None

    def _replay(self, recorded: Place) -> Place:
        """Writes the journal's tile again, unless the record is past it."""
        for unfinished in self._folder.glob(f".{self._journal.name}.*"):
            unfinished.unlink()
        if not self._journal.exists():
            return recorded
        with self._journal.open("rb") as file:
            name, (step, done, length) = str(np.load(file)), np.load(file).tolist()
            if Place(step, done) <= recorded:
                return recorded
            targets = {each.section.name: each for each in (self.scratch, self.unfolded)}
            targets[name].write(Runs(np.load(file), length), np.load(file))
        return Place(step, done)

    def _begin(self) -> Place:
        self._record.unlink(missing_ok=True)
        for path in self._folder.iterdir():
            if path.name != "lock":
                path.unlink()
        needed, free = self.peak_disk_bytes, shutil.disk_usage(self._folder).free
        if free < needed:
            shutil.rmtree(self._folder)
            kept = f" beside {self._target.name}, which is kept until its successor is checked"
            raise ResourceError(
                f"deriving takes {needed:,} bytes, and {self._target.parent} has {free:,} free"
                f"{kept if self._target.exists() else ''}. "
                "Name another folder with --derived-params"
            )
        with self.draft.open("wb") as file:
            os.posix_fallocate(file.fileno(), 0, self._size)
        return Place()
