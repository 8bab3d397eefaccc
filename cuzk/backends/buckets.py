"""Adding points up by bucket: the core of every MSM.

A sort lists each bucket's points, padded to a multiple of 2^rounds. Each round, if there are any,
then adds neighbours in affine form. That takes 6 products a sum where XYZZ form takes 10, but moves
four times the bytes. What is left is added in XYZZ form, and the buckets are folded into one sum
for each bit of their index.
"""

import math
from dataclasses import dataclass

from cuzk.backends.device import Buffer, Download
from cuzk.backends.points import Bases, Group
from cuzk.backends.sorting import Sort
from cuzk.backends.workspace import ALIGNMENT, Workspace, aligned

NOTHING = 0xFFFFFFFF
_INVERSION_IN_PRODUCTS = 32
_FEWEST_SUMS_A_THREAD, _MOST_SUMS_A_THREAD = 4, 512
_SHORTEST_STRETCH, _GOOD_STRETCH = 16, 512
_SUMS_A_SLICE = 2**28
_HEADS_A_JOIN = 16
_HEAD_EXTRA_BYTES = 16  # As in buckets.hpp.


@dataclass(frozen=True)
class Halving:
    """Rounds of pairwise affine additions on a list of at most `entries`."""

    space: Workspace
    group: Group
    entries: int
    rounds: int

    @property
    def partials(self) -> int:
        return aligned(-(-self.entries >> self.rounds), self.space.device.lanes)

    @property
    def list_bytes(self) -> int:
        return 4 * self.partials << self.rounds

    @property
    def scratch_bytes(self) -> int:
        return sum(self._scratch_sizes())

    def run(self, bases: Buffer, entries: Buffer, length: Buffer, out: Buffer) -> None:
        """Sums each 2^rounds entries into `out`, in striped form. `length` holds their number,
        and the rest of the list is NOTHING."""
        space, name = self.space, self.group.name
        with space.scope():
            halves = [space.take(size) for size in self._scratch_sizes()]
            kernel = f"{name}.add_listed_pairs"
            source: tuple[Buffer, ...] = bases, entries.part(0, self.list_bytes)
            for done, left in enumerate(reversed(range(self.rounds))):
                sums, threads = halves[done % 2] if left else out, self._threads(left)
                shape = threads, length, self.rounds, left
                space.device.launch(kernel, threads, *shape, sums, *source)
                kernel, source = f"{name}.add_pairs", (sums,)

    def _threads(self, rounds_left: int) -> int:
        """A thread's sums share an inversion, so fewer threads invert less. But they come in
        waves that fill the device, and with few waves more of it idles during the last."""
        device, sums = self.space.device, self.partials << rounds_left
        wave = device.resident_threads(f"{self.group.name}.add_pairs")
        balanced = round(math.sqrt(sums / wave / _INVERSION_IN_PRODUCTS))
        fewest = max(1, sums // wave // _MOST_SUMS_A_THREAD)
        waves = self.space.tuning.adder_waves or max(balanced, fewest)
        return min(wave * waves, aligned(sums // _FEWEST_SUMS_A_THREAD + 1, device.lanes))

    def _scratch_sizes(self) -> list[int]:
        size = self.group.point_bytes * self.partials
        return [size << left for left in range(self.rounds - 1, 0, -1)][:2]


@dataclass(frozen=True)
class BucketPass:
    space: Workspace
    group: Group
    sort: Sort
    rounds: int

    @property
    def working_bytes(self) -> int:
        sort, halving, size = self.sort, self._halving, self.group.point_bytes
        adding = 2 * size * (sort.buckets + sort.windows * (sort.bits + 1)) + self._head_bytes
        if self.rounds:
            adding = size * halving.partials + max(adding, halving.scratch_bytes)
        lists = halving.list_bytes + 4 * sort.buckets
        return lists + max(sort.scratch_bytes, adding) + 8 * ALIGNMENT

    def run(self, bases: Bases, keys: Buffer) -> Download:
        """For each window, bits + 1 XYZZ points: the sum of all its buckets, and then for each bit
        the sum of those whose index has it."""
        space, halving, size = self.space, self._halving, self.group.point_bytes
        points = bases.memory.part(0, size * self.sort.points)
        with space.scope():
            starts = space.take(4 * (self.sort.buckets + 1))
            entries = space.take(halving.list_bytes)
            self.sort.run(space, keys, self.rounds, starts, entries)
            if self.rounds:
                partials = space.take(size * halving.partials)
                halving.run(points, entries, starts.part(4 * self.sort.buckets), partials)
                sums = self._sum_buckets(starts, "add_stretches", partials)
            else:
                sums = self._sum_buckets(starts, "add_listed_stretches", points, entries)
            folds = space.device.download(self._fold(sums))
        space.end_slice()
        return folds

    @property
    def _halving(self) -> Halving:
        padding = min(self.sort.buckets, self.sort.keys) * (2**self.rounds - 1)
        return Halving(self.space, self.group, self.sort.keys + padding, self.rounds)

    @property
    def _launches(self) -> int:
        return -(-self._halving.partials // _SUMS_A_SLICE)

    @property
    def _threads_a_launch(self) -> int:
        """Whole waves, since every thread has the same work."""
        device, sums = self.space.device, self._halving.partials // self._launches
        wave = device.resident_threads(f"{self.group.name}.add_listed_stretches")
        waves = self.space.tuning.adder_waves or min(8, max(1, sums // wave // _GOOD_STRETCH))
        return min(wave * waves, aligned(sums // _SHORTEST_STRETCH + 1, device.lanes))

    @property
    def _head_bytes(self) -> int:
        threads = self._launches * self._threads_a_launch
        return threads * (2 * self.group.point_bytes + _HEAD_EXTRA_BYTES)

    def _sum_buckets(self, starts: Buffer, kernel: str, *source: Buffer) -> Buffer:
        space, name, each = self.space, self.group.name, self._threads_a_launch
        threads, buckets = self._launches * each, self.sort.buckets
        sums = space.filled(2 * self.group.point_bytes * buckets)
        heads = space.take(self._head_bytes)
        for first in range(0, threads, each):
            if first:
                space.end_slice()
            shape = first, threads, starts, buckets, self.rounds
            space.device.launch(f"{name}.{kernel}", each, *shape, sums, heads, *source)
        step, last = 1, False
        while not last:
            last = step * _HEADS_A_JOIN >= threads
            level = threads, step, _HEADS_A_JOIN, sums if last else None
            space.device.launch(f"{name}.join_heads", threads, heads, *level)
            step *= _HEADS_A_JOIN
        return sums

    def _fold(self, sums: Buffer) -> Buffer:
        space, name, windows, bits = self.space, self.group.name, self.sort.windows, self.sort.bits
        for half_bits in reversed(range(bits)):
            additions = windows * (bits - half_bits) << half_bits
            space.device.launch(f"{name}.fold_buckets", additions, sums, bits, half_bits)
        count = windows * (bits + 1)
        folds = space.take(2 * self.group.point_bytes * count)
        space.device.launch(f"{name}.collect_folds", count, sums, bits, folds)
        return folds
