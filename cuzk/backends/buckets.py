"""Sorting points into buckets and adding them up: the core of every MSM.

A counting sort lists each bucket's points, padded to a multiple of 2^rounds. Each round then adds
neighbours in affine form, at 6 products a sum where XYZZ form takes 10. What is left of each bucket
is added in XYZZ form, and the buckets are folded into one sum for each bit of their index.
"""

from dataclasses import dataclass

from cuzk.backends.device import Buffer, Download
from cuzk.backends.points import Bases, Group
from cuzk.backends.workspace import ALIGNMENT, Workspace, aligned

NOTHING = 0xFFFFFFFF
MOST_ENTRIES = 2**28
_RUN_BITS = 4  # As in points.cu.
_SCAN_SPAN = 32
_FEWEST_SUMS_A_THREAD = 4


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
            products, *halves = map(space.take, self._scratch_sizes())
            kernel = f"{name}.add_listed_pairs"
            source: tuple[Buffer, ...] = bases, entries.part(0, self.list_bytes)
            for done, left in enumerate(reversed(range(self.rounds))):
                sums = halves[done % 2] if left else out
                threads, batch = self._shape(left)
                shape = threads, length, self.rounds, left
                space.device.launch(kernel, threads, *shape, sums, products, batch, *source)
                kernel, source = f"{name}.add_pairs", (sums,)

    def _shape(self, rounds_left: int) -> tuple[int, int]:
        """Threads, and the most sums that share an inversion."""
        device, tuning = self.space.device, self.space.tuning
        sums = self.partials << rounds_left
        full = device.resident_threads(f"{self.group.name}.add_pairs") * (tuning.adder_waves or 1)
        threads = min(full, aligned(sums // _FEWEST_SUMS_A_THREAD + 1, device.lanes))
        return threads, min(tuning.batch, -(-sums // threads))

    def _scratch_sizes(self) -> list[int]:
        size = self.group.point_bytes
        products = max(threads * batch for threads, batch in map(self._shape, range(self.rounds)))
        halves = [size * self.partials << left for left in range(self.rounds - 1, 0, -1)]
        return [products * size // 2, *halves[:2]]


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
        lists = 4 * self.keys + 9 * self.buckets + halving.list_bytes
        return lists + size * halving.partials + max(halving.scratch_bytes, sums) + 32 * ALIGNMENT

    def prepare(self) -> tuple[Buffer, Buffer]:
        """Room for a key a point and window, and zeroed counts, for a kernel of sorting.cu."""
        return self.space.take(aligned(4 * self.keys)), self.space.filled(4 * (self.buckets + 1))

    def run(self, bases: Bases, keys: Buffer, counts: Buffer) -> Download:
        """For each window, bits + 1 XYZZ points: the sum of all its buckets, and then for each
        bit the sum of those whose index has it. The caller's scope frees the memory."""
        space, halving = self.space, self.halving
        entries = self._sort(keys, counts)
        starts = counts
        partials = space.take(self.group.point_bytes * halving.partials)
        points = bases.memory.part(0, self.group.point_bytes * self.points)
        halving.run(points, entries, starts.part(4 * self.buckets), partials)
        folds = space.device.download(self._fold(self._sum_buckets(starts, partials)))
        space.end_slice()
        return folds

    def _sort(self, keys: Buffer, counts: Buffer) -> Buffer:
        """Lists the entries by bucket, and turns the counts into each bucket's start."""
        space = self.space
        cursors = space.take(counts.size)
        _scan(space, counts, self.rounds, cursors)
        entries = space.filled(aligned(self.halving.list_bytes), NOTHING)
        # Filling few buckets at a time lets the cache merge their writes.
        step = 2**space.tuning.scatter_bits
        for first in range(0, self.buckets, step):
            count = min(step, self.buckets - first)
            space.device.launch(
                "sorting.scatter",
                -(-self.keys // 4),
                *(keys, self.keys, self.points, first, count, cursors, entries),
            )
        return entries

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


def _scan(space: Workspace, counts: Buffer, rounds: int = 0, copy: Buffer | None = None) -> None:
    length = counts.size // 4
    spans = -(-length // _SCAN_SPAN)
    shape = counts, length, _SCAN_SPAN, rounds
    totals = None
    if spans > 1:
        totals = space.take(4 * spans)
        space.device.launch("sorting.sum_spans", spans, *shape, totals)
        _scan(space, totals)
    space.device.launch("sorting.scan_spans", spans, *shape, totals, copy)
