"""Lists of G1 points in files, read and written in runs, and brought to a device."""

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
from cuzk.backends.workspace import Workspace
from cuzk.curve import G1_BYTES, INFINITY_FLAG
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
    """A file has its points from `first` on. Those before and after are at infinity."""

    path: Path
    section: Section
    first: int = 0
    error: type[KeyFileError] = KeyFileError

    def read(self, runs: Runs) -> Bytes:
        points = np.zeros((len(runs.starts) * runs.length, G1_BYTES), np.uint8)
        try:
            with self.path.open("rb", buffering=0) as file:
                for start, at, count in runs.joined():
                    low = max(start, self.first)
                    end = min(start + count, self.first + self.section.count)
                    if end - low < count:
                        points[at : at + count, 0] = INFINITY_FLAG
                    if low < end:
                        stored = points[at + low - start : at + end - start]
                        if os.preadv(file.fileno(), [stored.data], self._offset(low)) < stored.size:
                            raise self.error(f"{self.path} was cut short while it was being read")
        except OSError as error:
            raise self.error(f"cannot read {self.path}: {error.strerror}") from None
        return points

    def write(self, runs: Runs, points: Bytes) -> None:
        with self.path.open("r+b", buffering=0) as file:
            for start, at, count in runs.joined():
                data, done = points[G1_BYTES * at : G1_BYTES * (at + count)].data, 0
                while done < len(data):
                    done += os.pwrite(file.fileno(), data[done:], self._offset(start) + done)

    def read_ahead(self, wanted: Iterable[Runs]) -> Generator[Bytes, None, None]:
        reads: deque[Future[Bytes]] = deque()
        with ThreadPoolExecutor(_READS_AHEAD, "points") as pool:
            for runs in wanted:
                reads.append(pool.submit(self.read, runs))
                if len(reads) == _READS_AHEAD:
                    yield reads.popleft().result()
            while reads:
                yield reads.popleft().result()

    def _offset(self, point: int) -> int:
        return self.section.offset + G1_BYTES * (point - self.first)


class Decoder:
    """Puts points on the device without waiting to learn whether they are on the curve."""

    def __init__(self, space: Workspace) -> None:
        self._space = space
        self._unchecked: deque[tuple[PointList, Download]] = deque()

    def put(self, source: PointList, encoded: Bytes) -> Buffer:
        """Affine points, in the caller's scope."""
        space = self._space
        points, faults = space.put(encoded), space.filled(8)
        space.device.launch("g1.decode_points", len(encoded), points, points, faults, 0)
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
