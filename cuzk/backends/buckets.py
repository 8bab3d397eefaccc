"""Sorting points into buckets and adding them up: the core of every MSM.

A counting sort lists each bucket's points, padded to a multiple of 2^rounds. Each round then adds
neighbours in affine form, at 6 products a sum where XYZZ form takes 10. What is left of each bucket
is added in XYZZ form, and the buckets are folded into one sum for each bit of their index.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from cuzk.backends.device import Buffer, Download
from cuzk.backends.points import Bases, Group
from cuzk.backends.workspace import ALIGNMENT, Workspace, aligned

NOTHING = 0xFFFFFFFF
MOST_ENTRIES = 2**28
_RUN_BITS = 5  # As in points.cu.
_SCAN_SPAN = 32
_BUCKETS_A_SCATTER = 2**17
_INVERSION_IN_PRODUCTS = 32
_FEWEST_SUMS_A_THREAD, _MOST_SUMS_A_THREAD = 4, 512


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

    def run(
        self,
        bases: Buffer,
        entries: Buffer,
        length: Buffer,
        out: Buffer,
        once_listed: Callable[[], None] | None = None,
    ) -> None:
        """Sums each 2^rounds entries into `out`, in striped form. `length` holds their number,
        and the rest of the list is NOTHING.

        `once_listed` is called after the one round that reads the list.
        """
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
                if once_listed and not done:
                    once_listed()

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
    """`points` points, each in at most one of the 2^bits buckets of each of `windows` windows."""

    space: Workspace
    group: Group
    points: int
    windows: int
    bits: int
    rounds: int

    @property
    def buckets(self) -> int:
        return self.windows << self.bits

    @property
    def keys(self) -> int:
        return self.windows * self.points

    @property
    def halving(self) -> Halving:
        padding = min(self.buckets, self.keys) * (2**self.rounds - 1)
        return Halving(self.space, self.group, self.keys + padding, self.rounds)

    @property
    def working_bytes(self) -> int:
        halving, size = self.halving, self.group.point_bytes
        sums = 2 * size * (sum(self._runs()) + self.buckets + self.windows * (self.bits + 1))
        lists = 4 * self.keys + 13 * self.buckets + halving.list_bytes
        return lists + size * halving.partials + max(halving.scratch_bytes, sums) + 32 * ALIGNMENT

    def sort(self, write_keys: "KeyWriter", lists: "Lists", starts: Buffer) -> None:
        """Lists the entries by bucket, and sets each bucket's start."""
        space, counts = self.space, starts.part(0, 4 * (self.buckets + 1))
        space.clear(starts.part(0, aligned(counts.size)))
        write_keys(lists.keys.part(0, aligned(4 * self.keys)), counts)
        _scan(space, counts, lists.spans, self.rounds, lists.cursors.part(0, counts.size))
        space.clear(lists.entries.part(0, aligned(self.halving.list_bytes)), NOTHING)
        # Filling few buckets at a time lets the cache merge their writes.
        for first in range(0, self.buckets, _BUCKETS_A_SCATTER):
            chosen = first, min(_BUCKETS_A_SCATTER, self.buckets - first)
            space.device.launch(
                "sorting.scatter",
                -(-self.keys // 4),
                *(lists.keys, self.keys, self.points, *chosen, lists.cursors, lists.entries),
            )

    def add(
        self, bases: Bases, entries: Buffer, starts: Buffer, once_listed: Callable[[], None] | None
    ) -> Download:
        space, halving, size = self.space, self.halving, self.group.point_bytes
        with space.scope():
            partials, points = (
                space.take(size * halving.partials),
                bases.memory.part(0, size * self.points),
            )
            halving.run(points, entries, starts.part(4 * self.buckets), partials, once_listed)
            return space.device.download(self._fold(self._sum_buckets(starts, partials)))

    def _runs(self) -> list[int]:
        partials = self.halving.partials
        return [partials >> bits for bits in range(_RUN_BITS, partials.bit_length(), _RUN_BITS)]

    def _sum_buckets(self, starts: Buffer, partials: Buffer) -> Buffer:
        space, name, size = self.space, self.group.name, 2 * self.group.point_bytes
        levels = self._runs()
        runs, sums = space.take(size * sum(levels)), space.take(size * self.buckets)
        lists = self.rounds, partials, self.halving.partials
        for level, count in enumerate(levels, 1):
            space.device.launch(
                f"{name}.sum_runs", count, starts, self.buckets, *lists, level, runs
            )
        space.device.launch(
            f"{name}.sum_buckets", self.buckets, starts, *lists, len(levels), runs, sums
        )
        return sums

    def _fold(self, sums: Buffer) -> Buffer:
        space, name = self.space, self.group.name
        for half_bits in reversed(range(self.bits)):
            additions = self.windows * (self.bits - half_bits) << half_bits
            space.device.launch(f"{name}.fold_buckets", additions, sums, self.bits, half_bits)
        count = self.windows * (self.bits + 1)
        folds = space.take(2 * self.group.point_bytes * count)
        space.device.launch(f"{name}.collect_folds", count, sums, self.bits, folds)
        return folds


KeyWriter = Callable[[Buffer, Buffer], None]
"""Launches a kernel of sorting.cu that writes a pass's keys, and counts them by bucket."""


class Lists(NamedTuple):
    keys: Buffer
    entries: Buffer
    cursors: Buffer
    spans: Buffer


def run_passes(
    bases: Bases, largest: BucketPass, passes: Sequence[tuple[BucketPass, KeyWriter]]
) -> list[Download]:
    """For each pass and window, bits + 1 XYZZ points: the sum of all its buckets, and then for
    each bit the sum of those whose index has it.

    Sorting waits on memory and adding on arithmetic, so each sort runs beside the pass before it.
    """
    space, device, folds = largest.space, largest.space.device, []
    counts = aligned(4 * (largest.buckets + 1))
    sizes = 4 * largest.keys, largest.halving.list_bytes, counts, counts // 16 + ALIGNMENT
    with space.scope():
        lists = Lists(*(space.take(aligned(size)) for size in sizes))
        starts = space.take(counts), space.take(counts)
        sorted_at = device.mark()

        def sort(index: int) -> None:
            nonlocal sorted_at
            buckets, write_keys = passes[index]
            with device.beside() if index else nullcontext():
                buckets.sort(write_keys, lists, starts[index % 2])
                sorted_at = device.mark()

        sort(0)
        for index, (buckets, _) in enumerate(passes):
            sort_next = partial(sort, index + 1) if index + 1 < len(passes) else None
            try:
                folds.append(buckets.add(bases, lists.entries, starts[index % 2], sort_next))
            finally:
                device.follow(sorted_at)
            space.end_slice()
    return folds


def _scan(
    space: Workspace, counts: Buffer, scratch: Buffer, rounds: int = 0, copy: Buffer | None = None
) -> None:
    length = counts.size // 4
    spans = -(-length // _SCAN_SPAN)
    shape = counts, length, _SCAN_SPAN, rounds
    totals = None
    if spans > 1:
        totals = scratch.part(0, 4 * spans)
        space.device.launch("sorting.sum_spans", spans, *shape, totals)
        _scan(space, totals, scratch.part(totals.size))
    space.device.launch("sorting.scan_spans", spans, *shape, totals, copy)
