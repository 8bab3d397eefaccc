"""Lists of points in files, read and written in runs, and brought to a device."""

import os
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cuzk.backends.device import Buffer, Bytes, Download
from cuzk.backends.points import G1, G2, Group
from cuzk.backends.wires import WireSet
from cuzk.backends.workspace import Workspace
from cuzk.curve import INFINITY_FLAG
from cuzk.errors import KeyFileError
from cuzk.groth16.keyfile import Section

_READS_AHEAD = 4


class Runs(NamedTuple):
    """Stretches of one length."""

    starts: NDArray[Any]
    length: int

    @classmethod
    def of(cls, stretch: range) -> "Runs":
        return cls(np.array([stretch.start]), len(stretch))

    def joined(self) -> Iterator[tuple[int, int, int]]:
        """Each unbroken stretch's first point, its place among all the runs' points, its length."""
        starts = self.starts.astype(np.int64)
        breaks = np.flatnonzero(np.diff(starts, prepend=-self.length - 1) != self.length)
        counts = np.diff(breaks, append=len(starts))
        columns = starts[breaks], breaks * self.length, counts * self.length
        return zip(*(column.tolist() for column in columns), strict=True)


@dataclass(frozen=True)
class PointList:
    """A file has the points of its `members`, or else the first ones. The others are at infinity
    when they are read, and are left out when they are written."""

    path: Path
    section: Section
    members: WireSet | None = None
    error: type[KeyFileError] = KeyFileError

    @property
    def group(self) -> Group:
        return G1 if self.section.point_bytes == G1.point_bytes else G2

    def read(self, runs: Runs) -> Bytes:
        points = np.empty((len(runs.starts) * runs.length, self.section.point_bytes), np.uint8)
        try:
            with self.path.open("rb", buffering=0) as file:
                for start, at, count in runs.joined():
                    own, (offset, stored, flags) = points[at : at + count], self._find(start, count)
                    found = own if flags is None else np.empty_like(own[:stored])
                    if stored and os.preadv(file.fileno(), [found.data], offset) < found.size:
                        raise self.error(f"{self.path} was cut short while it was being read")
                    if flags is not None:
                        own[:], own[:, 0] = 0, INFINITY_FLAG
                        own[flags] = found
        except OSError as error:
            raise self.error(f"cannot read {self.path}: {error.strerror}") from None
        return points

    def write(self, runs: Runs, points: Bytes) -> None:
        points = points.reshape(-1, self.section.point_bytes)
        with self.path.open("r+b", buffering=0) as file:
            for start, at, count in runs.joined():
                own, (offset, _, flags) = points[at : at + count], self._find(start, count)
                data, done = (own if flags is None else own[flags]).ravel().data, 0
                while done < len(data):
                    done += os.pwrite(file.fileno(), data[done:], offset + done)

    def read_ahead(self, wanted: Iterable[Runs]) -> Generator[Bytes, None, None]:
        reads: deque[Future[Bytes]] = deque()
        with ThreadPoolExecutor(_READS_AHEAD, "points") as pool:
            for runs in wanted:
                reads.append(pool.submit(self.read, runs))
                if len(reads) == _READS_AHEAD:
                    yield reads.popleft().result()
            while reads:
                yield reads.popleft().result()

    def _find(self, start: int, count: int) -> tuple[int, int, NDArray[np.bool_] | None]:
        """Where the file has points of this stretch, how many, and which unless that is all."""
        members, section = self.members, self.section
        low, end = (
            members.rank(at) if members else min(at, section.count) for at in (start, start + count)
        )
        flags = None
        if end - low < count:
            flags = members.flags(start, count) if members else np.arange(count) < end - low
        return section.offset + section.point_bytes * low, end - low, flags


class Decoder:
    """Puts points on the device without waiting to learn whether they are on the curve."""

    def __init__(self, space: Workspace) -> None:
        self._space = space
        self._unchecked: deque[tuple[PointList, Download]] = deque()

    def put(self, source: PointList, encoded: Bytes) -> Buffer:
        """Affine points, in the caller's scope."""
        space = self._space
        points, faults = space.put(encoded), space.filled(8)
        space.device.launch(
            f"{source.group.name}.decode_points", len(encoded), points, points, faults, 0
        )
        self._unchecked.append((source, space.device.download(faults)))
        return points

    def require_sound(self) -> None:
        """Of all points so far. One other thread may call it."""
        for _ in range(len(self._unchecked)):
            source, faults = self._unchecked.popleft()
            if faults().view(np.uint32)[0]:
                raise source.error(
                    f"{source.path} is damaged: a point of its list {source.section.name} is not "
                    "on the curve"
                )
