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

from cuzk.backends.buckets import MOST_ENTRIES, BucketPass, run_passes
from cuzk.backends.device import Buffer
from cuzk.backends.limits import AFFINE_ROUNDS, MOST_PATTERN_BITS, WINDOW_BITS
from cuzk.backends.ntt import SCALAR_BYTES
from cuzk.backends.points import Bases, Group, PendingSum
from cuzk.backends.wires import DeviceWires
from cuzk.backends.workspace import ALIGNMENT, Tuning, Workspace
from cuzk.errors import OutOfMemoryError

_SCALAR_BITS = 256  # One more than a scalar has, for the top digit's sign.
_MOST_BUCKET_BITS = 21
_FEWEST_STREAMED_CHUNKS = 4

# Rough costs, in field products.
_AFFINE_SUM, _MIXED_SUM, _BUCKET, _SORT, _INVERSION, _LAUNCH = 6.3, 12, 34, 0.8, 35, 15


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
        widest = BucketPass(space, bases.group, points, 1, widths[0] - 1, rounds)
        return widest.working_bytes + 4 * points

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
        rounds = space.tuning.affine_rounds or min(5, max(1, points.bit_length() - bits - 4))
        return BucketPass(space, bases.group, points, 1, bits, rounds)

    with space.scope():
        whole = [mask.part(0, wires.wires.mask.nbytes).address for mask in masks]
        addresses = space.put(np.array(whole, np.uint64))
        size = partial(_chunk_size, space, lambda points: plan(points).working_bytes)
        with closing(bases.chunks(space, size)) as chunks:
            for first, chunk in chunks:
                buckets, words = plan(chunk.count), wires.wires.words(first, chunk.count)
                spread_bits = buckets.bits - len(masks)
                wanted = wires.table, 32 * words.start, first, chunk.count
                write_keys = partial(
                    space.device.launch,
                    "sorting.key_patterns",
                    32 * len(words),
                    *(*wanted, addresses, len(masks), spread_bits),
                )
                [folds] = run_passes(chunk, buckets, [(buckets, write_keys)])
                for position, total in enumerate(totals):
                    total.include(folds, [1 + spread_bits + position], [0])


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
        return BucketPass(space, bases.group, points, windows, width - 1, rounds)

    alike = Counter(widths)
    most = min(
        MOST_ENTRIES // 2 // points, 2 << _MOST_BUCKET_BITS >> widths[0], max(alike.values())
    )
    while most > 1 and plan(most, widths[0]).working_bytes > space.free:
        most -= 1
    most = max(most, 1)

    passes, weights = [], []
    for scalars, total in zip(vectors, totals, strict=True):
        first_bit = 0
        for width, count in alike.items():
            for group in np.array_split(np.arange(count), -(-count // most)):
                digits = scalars, picks, points, first_bit, width, len(group)
                write_keys = partial(space.device.launch, "sorting.key_digits", points, *digits)
                passes.append((plan(len(group), width), write_keys))
                # Bucket b weighs b + 1: the window's total once, and then b bit by bit.
                exponents = width * np.arange(len(group))[:, None] + [0, *range(width - 1)]
                weights.append((total, first_bit + exponents.ravel()))
                first_bit += width * len(group)

    results = run_passes(bases, plan(most, widths[0]), passes)
    for folds, (total, exponents) in zip(results, weights, strict=True):
        total.include(folds, np.arange(len(exponents)), exponents)


def _chunk_size(space: Workspace, need: Callable[[int], int], bases: Bases) -> int:
    """The most points that a chunk can have."""
    chunks = -(-bases.count // (MOST_ENTRIES // 2))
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
    return _cheapest_windows(points, threads, space.tuning)


@lru_cache(maxsize=4096)
def _cheapest_windows(points: int, threads: int, tuning: Tuning) -> tuple[tuple[int, ...], int]:
    def split(windows: int) -> tuple[int, ...]:
        return tuple((_SCALAR_BITS + i) // windows for i in reversed(range(windows)))

    def cost(plan: tuple[tuple[int, ...], int]) -> float:
        widths, rounds = plan
        buckets = sum(1 << (width - 1) for width in widths)
        keys = len(widths) * points
        run = 1 << rounds
        partials = (keys + min(buckets, keys) * (run - 1) / 2) / run
        additions = partials * ((run - 1) * _AFFINE_SUM + _MIXED_SUM)
        # However little there is to do, each step takes as long as one on a full device.
        passes = max(len(set(widths)), keys / (MOST_ENTRIES // 2))
        waits = passes * threads * (rounds * _INVERSION + widths[0] * _LAUNCH)
        return additions + keys * _SORT + buckets * (_BUCKET - _MIXED_SUM) + waits

    widest = [tuning.window_bits] if tuning.window_bits else WINDOW_BITS
    splits = [split(-(-_SCALAR_BITS // width)) for width in widest]
    rounds = [tuning.affine_rounds] if tuning.affine_rounds else AFFINE_ROUNDS
    return min(product(splits, rounds), key=cost)
