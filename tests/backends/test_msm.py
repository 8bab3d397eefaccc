import json
import random
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from cuzk.backends import multiples, points
from cuzk.backends.device import Buffer
from cuzk.backends.endomorphism import LAMBDA
from cuzk.backends.msm.sums import add_bits, add_products
from cuzk.backends.msm.windows import plan_windows
from cuzk.backends.points import G1, G2, Bases, PendingSum
from cuzk.backends.selftest import check_kernels
from cuzk.backends.wires import DeviceWires, WireSet
from cuzk.backends.workspace import Tuning, Workspace
from cuzk.errors import DeviceError, OutOfMemoryError
from cuzk.field import to_scalars
from tests import model
from tests.model import R

SETUP = json.loads((Path(__file__).parents[1] / "golden/params/wpost-2k.setup.json").read_text())
GENERATORS = {group: model.decode(bytes.fromhex(SETUP[group.name])) for group in (G1, G2)}

pytestmark = pytest.mark.parametrize("group", [G1, G2], ids=["g1", "g2"])


@cache
def multiple(group, log):
    """log·generator, as a key file spells it. Knowing each point's logarithm keeps sums cheap."""
    return model.encode(model.multiply(log, GENERATORS[group]), group.point_bytes)


@cache
def pool(group):
    """Points by logarithm, with their negatives and infinity."""
    points, point = {0: multiple(group, 0)}, model.INFINITY
    for log in range(1, 100):
        point = model.add(point, GENERATORS[group])
        points[log] = model.encode(point, group.point_bytes)
        points[-log] = model.encode(model.negate(point), group.point_bytes)
    return points


def decode(space, group, data):
    points, faults = space.put(np.frombuffer(data, np.uint8)), space.filled(8)
    count = len(data) // group.point_bytes
    space.device.launch(f"{group.name}.decode_points", count, points, points, faults, 0)
    return points, space.device.download(faults)().view(np.uint32).tolist()


def load(space, group, logs, resident=True):
    points, faults = decode(space, group, b"".join(pool(group)[log] for log in logs))
    assert faults == [0, 0]
    if resident:
        return Bases(group, points)
    host = space.device.allocate_host(points.size, pinned=True)
    space.device.transfer(host, points, space.device.mark()).wait()
    low, high = (group.point_bytes * (len(logs) * tenths // 10) for tenths in (1, 4))
    return Bases(group, points.part(0, low), [host.part(low, high - low), host.part(high)])


def check_msm(space, group, scalars, logs, resident=True, room=None):
    total = PendingSum(group)
    bases, vector = load(space, group, logs, resident), space.put(to_scalars(scalars))
    if room:
        space.take(space.free - room)
    add_products(space, bases, [vector], [total])
    expected = sum(scalar * log for scalar, log in zip(scalars, logs, strict=True))
    assert group.to_file(total.result()) == multiple(group, expected % R)


def random_terms(count):
    chance = random.Random(count)
    logs = [chance.randrange(-99, 100) for _ in range(count)]
    return [chance.randrange(R) for _ in logs], logs


def as_mask(flags):
    padded = np.pad(np.asarray(flags, bool), (0, -len(flags) % 32))
    return np.packbits(padded, bitorder="little").view(np.uint32)


def on_device(space, flags):
    wires = WireSet(as_mask(flags))
    return DeviceWires(wires, space.put(wires.table()))


def test_the_logarithms_stand_for_the_model_s_sum(group):
    points = [model.decode(pool(group)[log]) for log in (3, -7)]
    total = model.msm([R - 2, 2**200], points)
    assert model.encode(total, group.point_bytes) == multiple(group, (-6 - 7 * 2**200) % R)


# Each half of a + b·λ changes its sign near one of these.
AROUND_THE_HALVES = [
    (a + b * LAMBDA + nudge) % R
    for a in (0, LAMBDA // 2)
    for b in (0, 1, 2**64, 2**127 - 1, 2**127, LAMBDA, LAMBDA + 1)
    for nudge in (-(2**97), -1, 0, 1, 2**97)
]
EDGE_CASES = {
    "empty": ([], []),
    "infinity": ([5, 6, 7], [0, 0, 0]),
    "infinity beside a point": ([5, 5, 5, 5], [0, 1, 2, 0]),
    "P+P": ([9, 9], [4, 4]),
    "P-P": ([9, 9], [4, -4]),
    "P-P by scalars": ([9, R - 9], [4, 4]),
    "zeros": ([0] * 5, [1, 2, 3, 4, 5]),
    "ones": ([1] * 5, [1, 2, 3, 4, 5]),
    "r-1": ([R - 1] * 3, [1, 2, 4]),
    "equal buckets": ([1, 2, 3, 4], [6, 6, 6, 6]),
    "opposite buckets": ([1, 2, 3, 4], [6, -6, -6, 6]),
    "every run of ones": ([2**k - 1 for k in range(255)], [k % 99 for k in range(255)]),
    "every bit": ([2**k for k in range(255)], [k % 99 for k in range(255)]),
    "halves at their limits": (AROUND_THE_HALVES, random_terms(len(AROUND_THE_HALVES))[1]),
    "all scalars equal": ([R // 3] * 4099, random_terms(4099)[1]),
    "all terms equal": ([R // 7] * 1025, [3] * 1025),
}


@pytest.mark.parametrize("rounds", [0, 2])
@pytest.mark.parametrize("case", EDGE_CASES)
def test_edge_cases(space, group, case, rounds):
    space.tuning = Tuning(affine_rounds=rounds)
    check_msm(space, group, *EDGE_CASES[case])


@pytest.mark.parametrize("count", [1, 2, 31, 33, 1001, 15001])
def test_random_scalars(space, group, count):
    check_msm(space, group, *random_terms(count))


@pytest.mark.parametrize(
    "tuning",
    [Tuning(4, 1), Tuning(5, 6, 2), Tuning(7, 3), Tuning(11, 2, 3), Tuning(4, 0), Tuning(13, 0, 2)],
    ids=repr,
)
def test_no_tuning_changes_the_sum(space, group, tuning):
    space.tuning = tuning
    check_msm(space, group, *random_terms(777))


@pytest.mark.parametrize("resident", [True, False], ids=["resident", "streamed"])
def test_little_memory_means_more_chunks(space, group, resident):
    check_msm(space, group, *random_terms(3001), resident, room=group.point_bytes << 10)
    assert len(space._slices) > 1


@pytest.mark.parametrize("rounds", [0, 3])
def test_urgent_work_may_come_within_a_long_pass(space, group, rounds, monkeypatch):
    space.tuning, terms, slices = Tuning(window_bits=7, affine_rounds=rounds), random_terms(777), []
    space.between_slices = lambda: slices.append(1)
    check_msm(space, group, *terms)
    in_short_passes = len(slices)
    monkeypatch.setattr("cuzk.backends.msm.buckets._PRODUCTS_A_SLICE", 10_000)
    slices.clear()
    check_msm(space, group, *terms)
    assert len(slices) >= in_short_passes + 3 > 2 * rounds + 3


@pytest.mark.parametrize("tile_words", [200, 600, 1500])
def test_a_bin_that_overflows_shared_memory_is_listed_whole(space, group, tile_words, monkeypatch):
    """The buckets from the first that does not fit are written straight to their places."""
    scalars, logs = random_terms(2000)
    scalars[:700] = [R // 3] * 700
    space.device.resident_threads("sorting.list_pass")  # A card sets the kernel's size once.
    monkeypatch.setattr(type(space.device), "tile_bytes", 4 * tile_words)
    space.tuning = Tuning(window_bits=7, affine_rounds=1)
    check_msm(space, group, scalars, logs)


@pytest.mark.parametrize(("bytes_a_product", "affine"), [(122, True), (29, False)])
def test_affine_rounds_are_for_cards_with_fast_memory(group, bytes_a_product, affine):
    """An H100's and an RTX 4090's."""
    card = SimpleNamespace(
        lanes=32, bytes_a_product=bytes_a_product, resident_threads=lambda kernel: 50688
    )
    roomy = Workspace(card, Buffer(0, 20 << 30, None))
    _, rounds = plan_windows(roomy, Bases(group, Buffer(0, group.point_bytes << 27, None)), 1)
    assert (rounds > 0) == affine


@pytest.mark.parametrize("resident", [True, False], ids=["resident", "streamed"])
@pytest.mark.parametrize("tuning", [Tuning(), Tuning(7, 2)], ids=["planned", "several sweeps"])
def test_vectors_share_their_bases(space, group, resident, tuning, monkeypatch):
    monkeypatch.setattr(points, "_FEWEST_FIRST_POINTS", 20)
    scalars, logs = random_terms(700)
    vectors = [scalars, [0] * 700, scalars[::-1]]
    bases, totals = load(space, group, logs, resident), [PendingSum(group) for _ in vectors]
    uploaded = [space.put(to_scalars(vector)) for vector in vectors]
    space.tuning = tuning
    space.take(space.free - (group.point_bytes << 13))
    assert not tuning.window_bits or len(plan_windows(space, bases, 3).sweeps) > 1
    add_products(space, bases, uploaded, totals)
    for total, vector in zip(totals, vectors, strict=True):
        expected = sum(scalar * log for scalar, log in zip(vector, logs, strict=True))
        assert group.to_file(total.result()) == multiple(group, expected % R)


def test_a_small_card_streams_a_sector_s_bases_once_with_wide_windows(group):
    card = SimpleNamespace(lanes=32, bytes_a_product=29, resident_threads=lambda kernel: 50688)
    bases = Bases(group, points.NO_POINTS, [Buffer(0, group.point_bytes << 27, None)])
    [sweep], _ = plan_windows(Workspace(card, Buffer(0, 4 << 30, None)), bases, 1)
    assert len(sweep) <= 7


def test_no_memory_is_an_error(space, group):
    with pytest.raises(OutOfMemoryError, match="an MSM needs"):
        check_msm(space, group, *random_terms(5), room=4096)


def test_picked_scalars(space, group):
    chance = np.random.default_rng(1)
    field = chance.random(2000) < 0.4
    query = field & (chance.random(2000) < 0.6)
    scalars, logs = random_terms(int(field.sum()))
    chosen = np.flatnonzero(query[field])
    total, bases = PendingSum(group), load(space, group, [logs[i] for i in chosen])
    pick = partial(on_device(space, query).pick, space, among=on_device(space, field))
    vector = space.put(to_scalars(scalars))
    space.take(space.free - 640 * group.point_bytes)
    add_products(space, bases, [vector], [total], pick)
    expected = sum(scalars[i] * logs[i] for i in chosen)
    assert group.to_file(total.result()) == multiple(group, expected % R)


@pytest.mark.parametrize(
    ("wires", "masks", "resident"), [(0, 1, True), (1, 1, True), (70, 10, True), (30011, 3, False)]
)
def test_bits(space, group, wires, masks, resident):
    chance = np.random.default_rng(wires)
    query = chance.random(wires) < 0.8
    logs = chance.integers(-99, 100, wires)
    values = [chance.random(wires) < share for share in np.linspace(1, 0, masks)]
    totals = [PendingSum(group) for _ in values]
    bases, members = load(space, group, logs[query], resident), on_device(space, query)
    space.take(space.free - 2**14 * group.point_bytes)
    add_bits(space, bases, members, [as_mask(value) for value in values], totals)
    for total, value in zip(totals, values, strict=True):
        assert group.to_file(total.result()) == multiple(group, int(logs[query & value].sum()))


def test_multiples(space, group):
    scalars = [0, 1, 2, 255, 256, R - 1, *random_terms(3)[0]]
    base = group.from_file(multiple(group, 1))
    table = multiples.Multiples(space, group, base, len(scalars))
    pieces = table.encoded(space.put(to_scalars(scalars)), len(scalars))
    found = b"".join(space.device.download(piece)().tobytes() for piece in pieces)
    assert found == b"".join(multiple(group, scalar) for scalar in scalars)


@pytest.mark.parametrize("damage", ["flipped bit", "zeros", "compressed", "junk", "above p"])
def test_a_damaged_point_is_found(space, group, damage):
    good = pool(group)[5]
    bad = {
        "flipped bit": good[:-1] + bytes([good[-1] ^ 1]),
        "zeros": bytes(len(good)),
        "compressed": bytes([good[0] | 0x80]) + good[1:],
        "junk": pool(group)[0][:-1] + b"\1",
        "above p": good[:-48] + (int.from_bytes(good[-48:]) + model.P).to_bytes(48),
    }[damage]
    assert decode(space, group, good * 3 + bad + good)[1] == [1, 3]


def test_known_answers_catch_a_wrong_kernel(space, ntt, group, monkeypatch):
    check_kernels(space, ntt)
    launch = space.device.launch

    def skipping(kernel, *arguments):
        if kernel != f"{group.name}.fold_buckets":
            launch(kernel, *arguments)

    monkeypatch.setattr(space.device, "launch", skipping)
    with pytest.raises(DeviceError, match=f"wrong answers in its {group.name.upper()} kernels"):
        check_kernels(space, ntt)
