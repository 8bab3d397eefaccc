"""Choosing an MSM's windows and affine rounds, by their cost in the memory that is free."""

import math
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from cuzk.backends.device import Device
from cuzk.backends.endomorphism import HALF_BITS
from cuzk.backends.limits import AFFINE_ROUNDS, WINDOW_BITS
from cuzk.backends.msm.buckets import bucket_bytes
from cuzk.backends.points import G1, STREAMED_SHARE, Bases, Group, even_parts
from cuzk.backends.workspace import Tuning, Workspace

MOST_POINTS = 2**27  # in one chunk
_MOST_KEYS = 2**29  # in one pass
_HALVES = 2
_SHORT_CHUNKS = 5  # with which streaming starts

# Rough costs, in field products. A visit loads and stores a bucket.
_MIXED_SUM, _FOLD, _VISIT, _SORT, _INVERSION, _LAUNCH, _STREAMING = 10, 28, 4, 0.5, 120, 15, 100
_TURN, _AFFINE_SUM = 1, 6.3
_CARDS_G1_AFFINE_SUM = 7.5  # There a sum in XYZZ form is cheaper, since it spills no registers.
_GATHERING = 1  # more, in the first round
_AFFINE_SUM_BYTES = 750  # It moves about 530, at seven tenths of the memory's speed.


class Window(NamedTuple):
    """Some bits of both halves of every scalar of one vector."""

    width: int
    vector: int
    first_bit: int


class Plan(NamedTuple):
    sweeps: tuple[tuple[Window, ...], ...]
    """Each goes through the bases once, with the buckets of all its windows. The widest lead."""
    rounds: int


class _Problem(NamedTuple):
    group: Group
    points: int
    vectors: int
    streamed: int
    """How many of the points are not on the device."""
    free: int
    threads: int
    affine_sum: float


def plan_windows(space: Workspace, bases: Bases, vectors: int) -> Plan:
    device, group = space.device, bases.group
    threads = device.resident_threads(f"{group.name}.add_pairs") if device.lanes > 1 else 0
    sizes = bases.count, vectors, bases.count - bases.device_count, space.free
    return _cheapest(_Problem(group, *sizes, threads, _affine_sum(device, group)), space.tuning)


def affine_pays(device: Device, group: Group) -> bool:
    return _affine_sum(device, group) < _MIXED_SUM


def most_keys(rounds: int) -> int:
    """In one pass. An affine round is not cut into slices, so passes with them are shorter."""
    return _MOST_KEYS // 2 if rounds else _MOST_KEYS


def _affine_sum(device: Device, group: Group) -> float:
    """On most consumer cards an affine sum waits for memory, and loses to one in XYZZ form.
    G2's has twice the bytes and three times the products."""
    moved = _AFFINE_SUM_BYTES * (1 if group is G1 else 2 / 3)
    arithmetic = _CARDS_G1_AFFINE_SUM if device.lanes > 1 and group is G1 else _AFFINE_SUM
    return max(arithmetic, moved / device.bytes_a_product)


@lru_cache(maxsize=1024)
def _cheapest(problem: _Problem, tuning: Tuning) -> Plan:
    widest = [tuning.window_bits] if tuning.window_bits else WINDOW_BITS
    splits = {tuple(even_parts(HALF_BITS, width)[::-1]) for width in widest}
    choices = AFFINE_ROUNDS if tuning.affine_rounds is None else [tuning.affine_rounds]
    fitting = [
        widths
        for widths in sorted(splits)
        if 2 * bucket_bytes(problem.group, widths[0] - 1) <= problem.free
    ]
    plans = product(fitting, choices)
    frugal = min(splits), choices[0]
    widths, rounds = min(plans, key=lambda each: _cost(problem, *each), default=frugal)
    windows = [
        Window(width, vector, sum(widths[:index]))
        for vector in range(problem.vectors)
        for index, width in enumerate(widths)
    ]
    windows.sort(key=lambda window: -window.width)
    sweeps = []
    for count in _sweep_lengths(problem, widths, rounds):
        sweeps.append(tuple(windows[:count]))
        del windows[:count]
    return Plan(tuple(sweeps), rounds)


def _sweep_lengths(problem: _Problem, widths: tuple[int, ...], rounds: int) -> list[int]:
    """Buckets get half of the memory where another sweep would stream many bases again. Otherwise
    it only reads the scalars again, and affine rounds have better use for the memory."""
    windows = problem.vectors * len(widths)
    streams_again = problem.streamed * windows > problem.points
    room = problem.free // (2 if streams_again else 8 if rounds else 3)
    if problem.vectors * sum(bucket_bytes(problem.group, width - 1) for width in widths) <= room:
        return [windows]
    return even_parts(windows, max(1, room // bucket_bytes(problem.group, widths[0] - 1)))


def _cost(problem: _Problem, widths: tuple[int, ...], rounds: int) -> float:
    group, points, vectors, streamed, free, threads, affine_sum = problem
    sweeps, run = _sweep_lengths(problem, widths, rounds), 1 << rounds
    keys = _HALVES * vectors * len(widths) * points
    buckets = vectors * sum(1 << width - 1 for width in widths)
    widest = bucket_bytes(group, widths[0] - 1)
    room = max(1, free - min(max(sweeps) * widest, bucket_bytes(group, 0) * buckets))
    key_bytes = 12 + group.point_bytes * (1 - 1 / run)
    chunks, resident = 0, points - streamed
    if streamed:
        chunk = min(streamed, MOST_POINTS, room / (2 * group.point_bytes + key_bytes))
        chunk *= STREAMED_SHARE if resident else 1
        room = max(1, room - int(2 * group.point_bytes * chunk))
        chunks = math.ceil(streamed / chunk) + (_SHORT_CHUNKS if streamed > 2**23 > resident else 0)
    chunks += math.ceil(resident / min(MOST_POINTS, room / key_bytes))
    passes = max(
        _HALVES * chunks * max(len(sweeps), len(set(widths))),
        keys / min(most_keys(rounds), room / key_bytes),
    )

    visits = min(keys, _HALVES * chunks * buckets)
    rests = min(keys, visits * (run - 1) / 2)
    partials = (keys - rests) / run
    additions = partials * (run - 1) * affine_sum + (partials + rests) * _MIXED_SUM
    additions += (keys - rests) / 2 * _GATHERING if rounds and threads else 0
    lists = 2 if rounds else 1
    # However little there is to do, each step takes as long as one on a full device.
    steps = passes * (rounds * _INVERSION + lists * 4 * _LAUNCH) + len(sweeps) * widths[0] * _LAUNCH
    streaming = max(0, len(sweeps) * streamed - points) * _STREAMING
    upkeep = keys * _SORT + _HALVES * chunks * buckets * (lists * _VISIT + _TURN) + buckets * _FOLD
    return additions + upkeep + steps * threads + streaming
