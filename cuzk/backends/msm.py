"""Multi-scalar multiplication: Pippenger's for full scalars, and bucketing by pattern for bits.

Neither waits for the device. Both cut their bases into the largest chunks that the working memory
allows, and choose the rest from a chunk's size.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import lru_cache, partial
from itertools import product

import numpy as np

from cuzk.backends.buckets import BucketPass
from cuzk.backends.device import Buffer
from cuzk.backends.limits import AFFINE_ROUNDS, MOST_PATTERN_BITS, WINDOW_BITS
from cuzk.backends.ntt import SCALAR_BYTES
from cuzk.backends.points import G1, Bases, Group, PendingSum
from cuzk.backends.sorting import Sort, key_bytes
from cuzk.backends.wires import DeviceWires
from cuzk.backends.workspace import ALIGNMENT, Tuning, Workspace
from cuzk.errors import OutOfMemoryError

_SCALAR_BITS = 256  # One more than a scalar has, for the top digit's sign.
_MOST_POINTS, _MOST_KEYS, _MOST_BUCKETS = 2**27, 2**29, 2**23  # in one pass
_FEWEST_STREAMED_CHUNKS = 4

# Rough costs, in field products.
_AFFINE_SUM, _MIXED_SUM, _BUCKET, _SORT, _INVERSION, _LAUNCH = 6.3, 10, 34, 0.5, 35, 15
_AFFINE_SUM_BYTES = 750  # It moves about 530, at seven tenths of the memory's speed.


def add_products(
    space: Workspace,
    bases: Bases,
    vectors: Sequence[Buffer],
    totals: Sequence[PendingSum],
    pick: Callable[[int, int], Buffer] | None = None,
) -> None:
    """Adds Σ vector[i]·bases[i] to each vector's total. Scalars are plain and below r.

    `pick(first, count)` gives, for that stretch of bases, the index of each one's scalar.
    """

    def need(points: int) -> int:
        widths, rounds = _plan_windows(space, bases.group, points)
        widest = BucketPass(space, bases.group, Sort(points, 1, widths[0] - 1), rounds)
        return widest.working_bytes + 2 * key_bytes(points)

    with space.scope(), closing(bases.chunks(space, partial(_chunk_size, space, need))) as chunks:
        for first, chunk in chunks:
            with space.scope():
                picks = pick(first, chunk.count) if pick else None
                own = SCALAR_BYTES * first, SCALAR_BYTES * chunk.count
                scalars = vectors if pick else [vector.part(*own) for vector in vectors]
                _add_windows(space, chunk, scalars, picks, totals)


def add_bits(
    space: Workspace,
    bases: Bases,
    wires: DeviceWires,
    masks: Sequence[Buffer],
    totals: Sequence[PendingSum],
) -> None:
    """Adds to each mask's total the bases of the wires that it has. `wires` have the bases.

    A wire goes into the bucket of its pattern across the masks, so one addition serves them all.
    """
    if not 0 < len(masks) == len(totals) <= MOST_PATTERN_BITS or len(wires.wires) != bases.count:
        raise ValueError(f"{len(masks)} masks of {len(wires.wires)} wires, {bases.count} bases")

    def plan(points: int) -> BucketPass:
        bits = max(len(masks), min(18, points.bit_length() - 9))
        rounds = space.tuning.affine_rounds
        if rounds is None:
            pay = _affine_cost(space, bases.group) < _MIXED_SUM
            rounds = min(5, max(1, points.bit_length() - bits - 4)) if pay else 0
        return BucketPass(space, bases.group, Sort(points, 1, bits), rounds)

    def need(points: int) -> int:
        return plan(points).working_bytes + key_bytes(points)

    with space.scope():
        whole = [mask.part(0, wires.wires.mask.nbytes).address for mask in masks]
        addresses = space.put(np.array(whole, np.uint64))
        size = partial(_chunk_size, space, need)
        with closing(bases.chunks(space, size)) as chunks:
            for first, chunk in chunks:
                buckets, words = plan(chunk.count), wires.wires.words(first, chunk.count)
                spread_bits = buckets.sort.bits - len(masks)
                wanted = wires.table, 32 * words.start, first, chunk.count
                with space.scope():
                    keys = space.take(key_bytes(chunk.count))
                    patterns = addresses, len(masks), spread_bits, keys
                    space.device.launch("sorting.key_patterns", 32 * len(words), *wanted, *patterns)
                    folds = buckets.run(chunk, keys)
                for position, total in enumerate(totals):
                    total.include(folds, [1 + position], [0])


def _add_windows(
    space: Workspace,
    bases: Bases,
    vectors: Sequence[Buffer],
    picks: Buffer | None,
    totals: Sequence[PendingSum],
) -> None:
    points = bases.count
    widths, rounds = _plan_windows(space, bases.group, points)

    def plan(windows: int, width: int) -> BucketPass:
        return BucketPass(space, bases.group, Sort(points, windows, width - 1), rounds)

    alike, window_bytes = Counter(widths), key_bytes(points)
    # Affine rounds are not cut into slices, so their passes are shorter.
    most_keys = _MOST_KEYS // 2 if rounds else _MOST_KEYS
    most = max(1, min(most_keys // points, 2 * _MOST_BUCKETS >> widths[0], max(alike.values())))

    def spare(windows: int) -> int:
        return space.free - ALIGNMENT - plan(windows, widths[0]).working_bytes

    while most > 1 and spare(most) < most * window_bytes:
        most -= 1
    # Writing keys reads whole scalars, so it is done for several passes at once.
    keyed = max(most, min(spare(most), 8 * _MOST_KEYS) // window_bytes // most * most)

    for scalars, total in zip(vectors, totals, strict=True):
        first_bit = 0
        for width, count in alike.items():
            for batch in _even_parts(count, keyed):
                with space.scope():
                    keys = space.take(batch * window_bytes)
                    digits = scalars, picks, points, first_bit, width, batch, keys
                    space.device.launch("sorting.key_digits", points, *digits)
                    for windows in _even_parts(batch, most):
                        folds = plan(windows, width).run(bases, keys)
                        # Bucket b weighs b + 1: the window's total once, and then b bit by bit.
                        weights = width * np.arange(windows)[:, None] + [0, *range(width - 1)]
                        total.include(folds, np.arange(weights.size), first_bit + weights.ravel())
                        first_bit += width * windows
                        keys = keys.part(windows * window_bytes)


def _even_parts(count: int, most: int) -> list[int]:
    parts = -(-count // most)
    return [(count + index) // parts for index in range(parts)]


def _chunk_size(space: Workspace, need: Callable[[int], int], bases: Bases) -> int:
    """The most points that a chunk can have."""
    chunks = -(-bases.count // _MOST_POINTS)
    if not bases.resident:  # Nothing hides the first chunk's copy.
        chunks = max(chunks, min(_FEWEST_STREAMED_CHUNKS, bases.count >> 22))
    while True:
        points = max(1, -(-bases.count // max(chunks, 1)))
        # Even chunks differ by one point, and so may their plans.
        needed = max(need(points), need(max(points - 1, 1))) + bases.buffer_bytes * points
        if needed + 4 * ALIGNMENT <= space.free:
            return points
        if points == 1:
            raise OutOfMemoryError(f"an MSM needs {needed:,} bytes, and {space.free:,} are free")
        chunks += 1 + chunks // 4


def _plan_windows(space: Workspace, group: Group, points: int) -> tuple[tuple[int, ...], int]:
    """The windows' widths, widest first, and the rounds of affine additions."""
    device = space.device
    threads = device.resident_threads(f"{group.name}.add_pairs") if device.lanes > 1 else 0
    return _cheapest_windows(points, threads, _affine_cost(space, group), space.tuning)


def _affine_cost(space: Workspace, group: Group) -> float:
    """On most consumer cards an affine sum waits for memory, and loses to one in XYZZ form.
    G2's has twice the bytes and three times the products."""
    moved = _AFFINE_SUM_BYTES * (1 if group is G1 else 2 / 3)
    return max(_AFFINE_SUM, moved / space.device.bytes_a_product)


@lru_cache(maxsize=4096)
def _cheapest_windows(
    points: int, threads: int, affine: float, tuning: Tuning
) -> tuple[tuple[int, ...], int]:
    def split(windows: int) -> tuple[int, ...]:
        return tuple((_SCALAR_BITS + i) // windows for i in reversed(range(windows)))

    def cost(plan: tuple[tuple[int, ...], int]) -> float:
        widths, rounds = plan
        buckets = sum(1 << (width - 1) for width in widths)
        keys = len(widths) * points
        run = 1 << rounds
        partials = (keys + min(buckets, keys) * (run - 1) / 2) / run
        additions = partials * ((run - 1) * affine + _MIXED_SUM)
        # However little there is to do, each step takes as long as one on a full device.
        passes = max(len(set(widths)), keys / _MOST_KEYS)
        waits = passes * threads * (rounds * _INVERSION + widths[0] * _LAUNCH)
        return additions + keys * _SORT + buckets * (_BUCKET - _MIXED_SUM) + waits

    widest = [tuning.window_bits] if tuning.window_bits else WINDOW_BITS
    splits = [split(-(-_SCALAR_BITS // width)) for width in widest]
    rounds = AFFINE_ROUNDS if tuning.affine_rounds is None else [tuning.affine_rounds]
    return min(product(splits, rounds), key=cost)
