"""The AVX-512 kernels leave the same bytes as the portable ones. The other tests check whichever
kind this processor runs against the model, so with these they check both."""

import random
from itertools import chain

import numpy as np
import pytest

from cuzk.backends import _cpu
from cuzk.backends.cpu import CpuDevice
from cuzk.backends.device import as_words
from cuzk.backends.ntt import TWIDDLE_BYTES, Transforms, combine
from cuzk.backends.points import G1, G2
from cuzk.backends.workspace import Tuning, Workspace
from cuzk.field import to_scalars
from tests.backends.test_msm import EDGE_CASES, check_msm, decode, on_device, pool, random_terms
from tests.backends.test_ntt import scalars
from tests.model import P, R

pytestmark = pytest.mark.skipif(not _cpu.vector_kernels(), reason="needs AVX-512 IFMA")
groups = pytest.mark.parametrize("group", [G1, G2], ids=["g1", "g2"])

NEGATED = 2**31
# Around each place where a limb, a carry or the estimate of a quotient changes.
EDGES = [0, 1, 2, P - 1, P - 2, P // 2, P // 2 + 1, P >> 336 << 336, (P >> 336 << 336) - 1]
EDGES += [2 ** (48 * limb) - less for limb in range(1, 8) for less in (0, 1)]


class BothWays(CpuDevice):
    """Runs each vector kernel's portable form too, from the same memory."""

    def __init__(self, size):
        super().__init__(1)
        self.arena, self.compared = self.allocate(size), set()
        self.arena.owner[:] = 0x5A

    def launch(self, kernel, items, *arguments):
        if kernel not in _cpu.vector_kernels():
            return super().launch(kernel, items, *arguments)
        memory = self.arena.owner
        before = memory.copy()
        _cpu.launch(kernel, items, as_words(arguments), 1, 1, portable=True)
        expected, memory[:] = memory.copy(), before
        super().launch(kernel, items, *arguments)
        assert np.array_equal(memory, expected), kernel
        self.compared.add(kernel.partition(".")[2])


@pytest.fixture
def space():
    device = BothWays(2 << 20)
    return Workspace(device, device.arena)


def put_numbers(space, numbers):
    return space.put(np.frombuffer(b"".join(x.to_bytes(48, "little") for x in numbers), np.uint8))


def coordinates(chance, count):
    """The formulas do not need points to be on the curve, so any numbers can be tried."""
    return [chance.choice([chance.randrange(P), chance.choice(EDGES)]) for _ in range(count)]


@groups
@pytest.mark.parametrize("case", ["P+P", "P-P", "equal buckets", "opposite buckets", "random"])
def test_sums_of_products(space, group, case):
    space.tuning = Tuning(affine_rounds=2)
    check_msm(space, group, *EDGE_CASES.get(case, random_terms(150)))
    assert space.device.compared >= {"decode_points", "add_listed_pairs", "fold_buckets"}


@groups
@pytest.mark.parametrize("sums", [0, 1, 7, 8, 9, 3100])
def test_pairs_of_edge_values(space, group, sums):
    """Of so few points, many pairs are equal or opposite. 3100 sums take several batches."""
    chance, parts = random.Random(sums), group.point_bytes // 96
    xs = [[0] * parts] + [[*coordinates(chance, parts - 1), x] for x in EDGES[1:]]
    points = [x + coordinates(chance, parts) for x in xs]
    choices = [*range(len(points)), *range(NEGATED, NEGATED + len(points))]
    entries = space.put(np.array(chance.choices(choices, k=2 * sums), np.uint32))
    bases = put_numbers(space, [number for point in points for number in point])
    first, second = (space.take(group.point_bytes * sums) for _ in range(2))
    length = space.put(np.array([2 * sums], np.uint32))
    launch = space.device.launch
    launch(f"{group.name}.add_listed_pairs", 1, 1, length, 1, 0, first, bases, entries)
    launch(f"{group.name}.add_pairs", 3, 3, length, 2, 0, second, first)
    assert space.device.compared == {"add_listed_pairs", "add_pairs"}


@groups
@pytest.mark.parametrize("threads", [1, 5, 900])
@pytest.mark.parametrize("sizes", [[0], [700], [0, 0, 1, 2, 3, 9]], ids=["empty", "full", "mixed"])
def test_stretches_of_edge_values(space, group, threads, sizes):
    """Of so few points, many equal or cancel the sum before them."""
    chance, parts, size = random.Random(threads), group.point_bytes // 48, 2 * group.point_bytes
    counts = chance.choices(sizes, k=200 if len(sizes) > 1 else 1)
    points = [[0] * parts] + [coordinates(chance, parts) for _ in range(5)]
    chosen = chance.choices(range(len(points)), k=sum(counts))
    entries = space.put(np.array([i | chance.choice([0, NEGATED]) for i in chosen], np.uint32))
    starts = space.put(np.cumsum([0, *counts], dtype=np.uint32))
    for kernel, *source in (
        ("add_listed_stretches", put_numbers(space, chain(*points)), entries),
        ("add_stretches", put_numbers(space, chain(*(points[i] for i in chosen)))),
    ):
        outputs = space.filled(size * len(counts)), space.take((size + 16) * threads)
        shape = 0, threads, starts, len(counts), 0
        space.device.launch(f"{group.name}.{kernel}", threads, *shape, *outputs, *source)
    assert space.device.compared == {"add_listed_stretches", "add_stretches"}


@groups
def test_buckets_of_edge_values(space, group):
    chance, windows, bits = random.Random(1), 3, 7
    sums = [coordinates(chance, group.point_bytes // 24) for _ in range(40)]
    buckets = put_numbers(space, [x for _ in range(windows << bits) for x in chance.choice(sums)])
    for half_bits in reversed(range(bits)):
        additions = windows * (bits - half_bits) << half_bits
        space.device.launch(f"{group.name}.fold_buckets", additions, buckets, bits, half_bits)
    assert space.device.compared == {"fold_buckets"}


def damaged_points(group, count):
    """Good points and infinity, with one in four damaged; and which those are."""
    chance, points = random.Random(count), list(pool(group).values())[:9]
    data, bad = bytearray(b"".join(chance.choices(points, k=count))), range(2, count, 4)
    for index in bad:
        at = index * group.point_bytes + 48 * chance.randrange(group.point_bytes // 48)
        number = int.from_bytes(data[at : at + 48])
        wrong = chance.choice([number + P, number ^ 1 << chance.randrange(384), 2**384 - 1])
        data[at : at + 48] = wrong.to_bytes(48)
    return bytes(data), bad


@groups
@pytest.mark.parametrize("count", [3, 8, 1001])
def test_damaged_points(space, group, count):
    data, bad = damaged_points(group, count)
    assert decode(space, group, data)[1] == [len(bad), bad[0]]


@groups
def test_chosen_points(space, group):
    kinds = np.random.default_rng(1).integers(0, 3, 700)
    data, bad = damaged_points(group, np.count_nonzero(kinds).item())
    encoded, faults = space.put(np.frombuffer(data, np.uint8)), space.filled(8)
    tables = on_device(space, kinds == 1).table, on_device(space, kinds == 2).table
    kernel = f"{group.name}.decode_chosen_points"
    for order in tables, tables[::-1]:
        space.device.launch(kernel, 700, encoded, space.take(len(data)), faults, *order, 0)
    assert space.device.download(faults)().view(np.uint32)[0] == len(bad)


@pytest.fixture(scope="module")
def transforms():
    device = CpuDevice(1)
    return Transforms(Workspace(device, device.allocate(1 << 20)), device.allocate(TWIDDLE_BYTES))


@pytest.mark.parametrize("bits", [0, 1, 2, 3, 6, 9, 10, 12, 13])
@pytest.mark.parametrize("values", ["mixed", "zeros", "largest"])
def test_transforms(space, transforms, bits, values):
    """Equal values make exact multiples of r, whose quotients are the hardest to estimate."""
    numbers = {"mixed": scalars(2**bits, bits), "zeros": [0], "largest": [R - 1]}[values]
    x, y = (space.put(to_scalars(numbers * (2**bits // len(numbers)))) for _ in range(2))
    transforms.interpolate_product_on_coset(space, x, y)
    transforms.evaluate_on_coset(space, x)
    transforms.differentiate(space, y)
    combine(space, x, R - 1, y, 2**254)
    assert space.device.compared == {"split_pass", "merge_pass", "weigh_pass", "combine"}
