"""Multi-scalar multiplication: Pippenger's for full scalars, and bucketing by pattern for bits.

Neither waits for the device. Both keep their buckets while they go through their bases, in the
largest chunks that the rest of the working memory allows.
"""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import chain, groupby
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from cuzk.backends.device import Buffer
from cuzk.backends.endomorphism import beta
from cuzk.backends.limits import MOST_PATTERN_BITS
from cuzk.backends.msm.buckets import BucketPass, Buckets, bucket_bytes
from cuzk.backends.msm.sorting import Sort, key_bytes
from cuzk.backends.msm.windows import MOST_POINTS, Window, affine_pays, most_keys, plan_windows
from cuzk.backends.ntt import SCALAR_BYTES
from cuzk.backends.points import Bases, PendingSum, even_parts
from cuzk.backends.wires import DeviceWires
from cuzk.backends.workspace import ALIGNMENT, Workspace
from cuzk.circuit.system import Words
from cuzk.errors import OutOfMemoryError

_MOST_BUCKETS = 2**23  # in one pass
_MOST_KEYS_AT_ONCE = 2**30
_MOST_SPREAD_BUCKET_BITS = 18


def add_products(
    space: Workspace,
    bases: Bases,
    vectors: Sequence[Buffer],
    totals: Sequence[PendingSum],
    pick: Callable[[int, int], Buffer] | None = None,
) -> None:
    """Adds Σ vector[i]·bases[i] to each vector's total. Scalars are plain and below r.

    `pick(first, count)` gives, for that stretch of bases, the index of each one's scalar.

    Each scalar is taken as a + b·λ, and both halves share the buckets, so that there are half as
    many to keep and to fold. The buckets hold their sums while they take digits of a, and their
    sums over λ while they take digits of b. A chunk starts with the half that the last ended with.
    """
    if len(vectors) != len(totals):
        raise ValueError(f"{len(vectors)} vectors for {len(totals)} totals")
    if not bases.count:
        return
    sweeps, rounds = plan_windows(space, bases, len(vectors))
    for sweep in sweeps:
        with space.scope():
            alike = [
                (windows, Buckets.empty(space, bases.group, len(windows), windows[0].width - 1))
                for windows in _runs_of("width", sweep)
            ]
            # Uploaded later, these could wait for the bus behind streamed points.
            forward, back = (
                space.put(np.frombuffer(beta(bases.group, power), np.uint8)) for power in (1, -1)
            )
            b_first = True
            with closing(_chunks(space, bases, sweep[0].width - 1, rounds)) as chunks:
                for first, chunk in chunks:
                    with space.scope():
                        picks = pick(first, chunk.count) if pick else None
                        own = SCALAR_BYTES * first, SCALAR_BYTES * chunk.count
                        scalars = vectors if pick else [vector.part(*own) for vector in vectors]
                        passes = (_passes(space, chunk, *each, rounds) for each in alike)
                        batches = _batches(chain.from_iterable(passes))
                        _add_half(space, chunk.count, scalars, picks, batches, takes_b=b_first)
                        for _, buckets in alike:
                            buckets.turn(space, forward if b_first else back)
                        _add_half(space, chunk.count, scalars, picks, batches, takes_b=not b_first)
                    b_first = not b_first
            for windows, buckets in alike:
                if b_first:
                    buckets.turn(space, forward)
                _fold_into(space, totals, windows, buckets)


def add_bits(
    space: Workspace,
    bases: Bases,
    wires: DeviceWires,
    masks: Sequence[Words],
    totals: Sequence[PendingSum],
    start: int = 0,
) -> None:
    """Adds to each mask's total the bases of the wires that it has. The bases are those of the
    members of `wires` from the rank `start`.

    A wire goes into the bucket of its pattern across the masks, so one addition serves them all.
    """
    too_many = start + bases.count > len(wires.wires)
    if not 0 < len(masks) == len(totals) <= MOST_PATTERN_BITS or too_many:
        raise ValueError(f"{len(masks)} masks of {len(wires.wires)} wires, {bases.count} bases")
    if not bases.count:
        return
    group, chunk_bits = bases.group, min(bases.count, space.free // 256).bit_length()
    fitting = (space.free // 16 // bucket_bytes(group, 0)).bit_length() - 1
    bits = max(len(masks), min(_MOST_SPREAD_BUCKET_BITS, fitting, chunk_bits - 9))
    rounds = space.tuning.affine_rounds
    if rounds is None:
        rounds = min(5, max(1, chunk_bits - bits - 4)) if affine_pays(space.device, group) else 0

    with space.scope():
        own = wires.wires.words(start, bases.count)
        uploaded = [space.put(mask[own.start : own.stop]).part(0, 4 * len(own)) for mask in masks]
        # The kernel counts each mask's words from wire 0.
        origins = np.array([each.address - 4 * own.start for each in uploaded], np.uint64)
        patterns = space.put(origins), len(masks), bits - len(masks)
        buckets = Buckets.empty(space, group, 1, bits)
        with closing(_chunks(space, bases, bits, rounds)) as chunks:
            for first, chunk in chunks:
                words = wires.wires.words(start + first, chunk.count)
                wanted = wires.table, 32 * words.start, start + first, chunk.count
                with space.scope():
                    keys = space.take(key_bytes(chunk.count))
                    items = 32 * len(words)
                    space.device.launch("sorting.key_patterns", items, *wanted, *patterns, keys)
                    sort = Sort(chunk.count, 1, bits)
                    BucketPass(space, group, sort, rounds).run(chunk, keys, buckets)
        folds = buckets.fold(space)
    for position, total in enumerate(totals):
        total.include(folds, [1 + position], [0])


def _chunks(
    space: Workspace, bases: Bases, bits: int, rounds: int
) -> Generator[tuple[int, Bases], None, None]:
    """As large as leave room for a pass over one window, its keys, and as many picks."""

    def most_points(stretch: Bases) -> int:
        chunks = -(-stretch.count // MOST_POINTS)
        while True:
            points = -(-stretch.count // chunks)
            needed = BucketPass(space, bases.group, Sort(points, 1, bits), rounds).working_bytes
            needed += 2 * key_bytes(points) + stretch.buffer_bytes * points
            if needed + 4 * ALIGNMENT <= space.free:
                return points
            if points == 1:
                raise OutOfMemoryError(
                    f"an MSM needs {needed:,} bytes, and {space.free:,} are free"
                )
            chunks += 1 + chunks // 4

    return bases.chunks(space, most_points)


class _Pass(NamedTuple):
    windows: Sequence[Window]
    run: Callable[[Buffer], None]
    """Takes the windows' keys."""
    key_room: int
    """How many windows' keys fit beside its working memory."""


def _passes(
    space: Workspace, chunk: Bases, windows: Sequence[Window], buckets: Buckets, rounds: int
) -> Iterator[_Pass]:
    """For windows of one width, as many in a pass as there is room for."""

    def plan(count: int) -> BucketPass:
        return BucketPass(space, chunk.group, Sort(chunk.count, count, buckets.bits), rounds)

    def key_room(count: int) -> int:
        spare = space.free - ALIGNMENT - plan(count).working_bytes
        return min(spare, 4 * _MOST_KEYS_AT_ONCE) // key_bytes(chunk.count)

    most = min(most_keys(rounds) // chunk.count, _MOST_BUCKETS >> buckets.bits, len(windows))
    most = max(1, most)
    while (room := key_room(most)) < most and most > 1:
        most -= 1 + most // 16
    done = 0
    for count in even_parts(len(windows), most):
        run = partial(plan(count).run, chunk, buckets=buckets.part(done, count))
        yield _Pass(windows[done : done + count], run, room)
        done += count


def _batches(passes: Iterable[_Pass]) -> list[list[_Pass]]:
    """Writing keys reads whole scalars, so it is done for as many passes at once as fit."""
    batches: list[list[_Pass]] = []
    for each in passes:
        if batches and _keys_fit([*batches[-1], each]):
            batches[-1].append(each)
        else:
            batches.append([each])
    return batches


def _keys_fit(batch: Sequence[_Pass]) -> bool:
    return sum(len(each.windows) for each in batch) <= min(each.key_room for each in batch)


def _add_half(
    space: Workspace,
    points: int,
    vectors: Sequence[Buffer],
    picks: Buffer | None,
    batches: Sequence[Sequence[_Pass]],
    takes_b: bool,
) -> None:
    window_bytes = key_bytes(points)
    for batch in batches:
        windows = [window for each in batch for window in each.windows]
        with space.scope():
            keys = unwritten = space.take(len(windows) * window_bytes)
            for own in _runs_of("vector", windows):
                width, vector, first_bit = own[0]
                wide = sum(window.width == width for window in own)
                scalars = vectors[vector], picks, points, takes_b
                digits = first_bit, width, wide, len(own), unwritten
                space.device.launch("sorting.key_digits", points, *scalars, *digits)
                unwritten = unwritten.part(len(own) * window_bytes)
            for each in batch:
                each.run(keys)
                keys = keys.part(len(each.windows) * window_bytes)


def _fold_into(
    space: Workspace, totals: Sequence[PendingSum], windows: Sequence[Window], buckets: Buckets
) -> None:
    """Bucket b weighs b + 1: its window's total once, and then b bit by bit."""
    window_bytes, done = 2 * buckets.group.point_bytes * (buckets.bits + 1), 0
    most = max(1, min(2 * _MOST_BUCKETS >> buckets.bits, space.free // 2 // window_bytes))
    for count in even_parts(len(windows), most):
        folds, first = buckets.part(done, count).fold(space), 0
        for own in _runs_of("vector", windows[done : done + count]):
            weights = np.add.outer([each.first_bit for each in own], [0, *range(buckets.bits)])
            totals[own[0].vector].include(folds, first + np.arange(weights.size), weights.ravel())
            first += weights.size
        done += count


def _runs_of(name: str, windows: Sequence[Window]) -> Iterator[list[Window]]:
    return (list(run) for _, run in groupby(windows, attrgetter(name)))
