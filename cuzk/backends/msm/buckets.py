"""Adding points up by bucket: the core of every MSM.

A sort lists each bucket's points in runs of 2^rounds. Each round, if there are any, then adds
neighbours in affine form. That takes 6 products a sum where XYZZ form takes 10, but moves four
times the bytes. The runs' sums, and the points that filled no run, are added to the buckets in XYZZ
form. In the end the buckets are folded into one sum for each bit of their index.

Zero digits drop out at the sort's first step. A card whose memory is slow for its multipliers takes
no rounds. Each thread adds an equal stretch in XYZZ form, however uneven the buckets are, and the
host does the last 127 doublings.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from cuzk.backends.device import Buffer, Download
from cuzk.backends.msm.sorting import Sort
from cuzk.backends.points import Bases, Group
from cuzk.backends.workspace import ALIGNMENT, Workspace, aligned

_SUMS_THAT_EARN_A_WAVE = 400  # Measured on an H100.
_FEWEST_SUMS_A_THREAD, _MOST_SUMS_A_CPU_THREAD = 4, 512
_SHORTEST_STRETCH, _GOOD_STRETCH = 16, 512
_PRODUCTS_A_SLICE = 3 * 2**29
_AFFINE_PRODUCTS, _XYZZ_PRODUCTS, _FOLD_PRODUCTS = 6, 8, 24
"""What a slice counts for each sum that it may have, and for each bucket that it folds. Some digits
are zero, and make no sum."""
_HEADS_A_JOIN = 16
_HEAD_EXTRA_BYTES = 16  # As in buckets.hpp.


def module_of(space: Workspace, group: Group) -> str:
    """The build of the group's kernels that reduces products as the tuning asks."""
    plain = space.tuning.plain_reduction and space.device.tensor_cores
    return f"{group.name}_plain" if plain else group.name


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
        and any valid entries fill up the last run of every lane."""
        space, name = self.space, module_of(self.space, self.group)
        with space.scope():
            halves = [space.take(size) for size in self._scratch_sizes()]
            kernel = f"{name}.add_listed_pairs"
            source: tuple[Buffer, ...] = bases, entries.part(0, self.list_bytes)
            for done, left in enumerate(reversed(range(self.rounds))):
                sums, threads = halves[done % 2] if left else out, self._threads(left)
                shape = threads, length, self.rounds, left
                space.device.launch(kernel, threads, *shape, sums, *source)
                kernel, source = f"{name}.add_pairs", (sums,)
                space.end_slice(_AFFINE_PRODUCTS * self.group.products * self.partials << left)

    def _threads(self, rounds_left: int) -> int:
        """A thread's sums share an inversion, so fewer threads invert less. But they come in
        waves that fill the device, and with few waves more of it idles during the last."""
        device, sums = self.space.device, self.partials << rounds_left
        wave = device.resident_threads(f"{module_of(self.space, self.group)}.add_pairs")
        if device.lanes > 1:
            best = round(math.sqrt(sums / wave / _SUMS_THAT_EARN_A_WAVE))
        else:  # The backward sweep should find its points still in the cache.
            best = sums // wave // _MOST_SUMS_A_CPU_THREAD
        waves = self.space.tuning.adder_waves or max(1, best)
        return min(wave * waves, aligned(sums // _FEWEST_SUMS_A_THREAD + 1, device.lanes))

    def _scratch_sizes(self) -> list[int]:
        size = self.group.point_bytes * self.partials
        return [size << left for left in range(self.rounds - 1, 0, -1)][:2]


@dataclass(frozen=True)
class Buckets:
    """2^bits XYZZ sums for each window. They outlast a chunk of points, so that small chunks can
    have wide windows."""

    group: Group
    bits: int
    memory: Buffer

    @classmethod
    def empty(cls, space: Workspace, group: Group, windows: int, bits: int) -> "Buckets":
        """In the caller's scope."""
        return cls(group, bits, space.filled(windows * bucket_bytes(group, bits)))

    def part(self, first_window: int, windows: int) -> "Buckets":
        each = bucket_bytes(self.group, self.bits)
        return replace(self, memory=self.memory.part(first_window * each, windows * each))

    def turn(self, space: Workspace, root: Buffer) -> None:
        """Multiplies each sum's x by a cube root of one, and so the sum by a power of λ."""
        count = self.memory.size // bucket_bytes(self.group, 0)
        kernel = f"{module_of(space, self.group)}.turn_buckets"
        space.device.launch(kernel, count, self.memory, root)

    def fold(self, space: Workspace) -> Download:
        """For each window, bits + 1 XYZZ points: the sum of all its buckets, and then for each bit
        the sum of those whose index has it. The buckets are used up."""
        name, bits, launch = module_of(space, self.group), self.bits, space.device.launch
        windows = self.memory.size // bucket_bytes(self.group, bits)
        for half_bits in reversed(range(bits)):
            additions = windows * (bits - half_bits) << half_bits
            launch(f"{name}.fold_buckets", additions, self.memory, bits, half_bits)
        with space.scope():
            count = windows * (bits + 1)
            folds = space.take(2 * self.group.point_bytes * count)
            launch(f"{name}.collect_folds", count, self.memory, bits, folds)
            folded = space.device.download(folds)
        space.end_slice(_FOLD_PRODUCTS * self.group.products * windows << bits)
        return folded


def bucket_bytes(group: Group, bits: int) -> int:
    """Of one window."""
    return 2 * group.point_bytes << bits


@dataclass(frozen=True)
class BucketPass:
    """Adds one chunk of points to some windows' buckets."""

    space: Workspace
    group: Group
    sort: Sort
    rounds: int

    @property
    def working_bytes(self) -> int:
        sort, halving = self.sort, self._halving
        adding = self._head_bytes(self._most_rests)
        if self.rounds:
            after_rounds = max(halving.scratch_bytes, self._head_bytes(halving.partials))
            adding = max(adding, self.group.point_bytes * halving.partials + after_rounds)
        lists = sum(sort.list_bytes(self.rounds, self.space.device.lanes))
        return lists + max(sort.scratch_bytes, adding) + 8 * ALIGNMENT

    def run(self, bases: Bases, keys: Buffer, buckets: Buckets) -> None:
        space, halving, size = self.space, self._halving, self.group.point_bytes
        points = bases.memory.part(0, size * self.sort.points)
        with space.scope():
            entries, runs, rests = self.sort.run(space, keys, self.rounds)
            listed = points, entries
            self._add("add_listed_stretches", listed, self._most_rests, rests, 0, buckets)
            if self.rounds:
                partials = space.take(size * halving.partials)
                halving.run(points, entries, runs.part(4 * self.sort.buckets), partials)
                self._add("add_stretches", [partials], halving.partials, runs, self.rounds, buckets)

    @property
    def _halving(self) -> Halving:
        return Halving(self.space, self.group, self.sort.keys, self.rounds)

    @property
    def _most_rests(self) -> int:
        keys = self.sort.keys
        return min(keys, self.sort.buckets * (2**self.rounds - 1)) if self.rounds else keys

    def _launches(self, sums: int) -> tuple[int, int]:
        """How many, and the threads of each: whole waves, since every thread has the same work."""
        device, products = self.space.device, _XYZZ_PRODUCTS * self.group.products * sums
        launches = -(-products // _PRODUCTS_A_SLICE)
        sums //= launches
        wave = device.resident_threads(f"{module_of(self.space, self.group)}.add_listed_stretches")
        waves = self.space.tuning.adder_waves or min(8, max(1, sums // wave // _GOOD_STRETCH))
        return launches, min(wave * waves, aligned(sums // _SHORTEST_STRETCH + 1, device.lanes))

    def _head_bytes(self, sums: int) -> int:
        return math.prod(self._launches(sums)) * (2 * self.group.point_bytes + _HEAD_EXTRA_BYTES)

    def _add(
        self,
        kernel: str,
        source: Sequence[Buffer],
        most_sums: int,
        starts: Buffer,
        shift: int,
        buckets: Buckets,
    ) -> None:
        space, name = self.space, module_of(self.space, self.group)
        launches, each = self._launches(most_sums)
        threads = launches * each
        sums = buckets.memory.part(0, self.sort.windows * bucket_bytes(self.group, self.sort.bits))
        with space.scope():
            heads = space.take(self._head_bytes(most_sums))
            for first in range(0, threads, each):
                shape = first, threads, starts, self.sort.buckets, shift
                space.device.launch(f"{name}.{kernel}", each, *shape, sums, heads, *source)
                space.end_slice(_XYZZ_PRODUCTS * self.group.products * most_sums // launches)
            step, last = 1, False
            while not last:
                last = step * _HEADS_A_JOIN >= threads
                level = threads, step, _HEADS_A_JOIN, sums if last else None
                space.device.launch(f"{name}.join_heads", threads, heads, *level)
                step *= _HEADS_A_JOIN
