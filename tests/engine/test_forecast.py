"""What the planner does with the real circuits, and what is forecast from that."""

from dataclasses import replace
from functools import partial
from itertools import pairwise

import pytest

from cuzk.engine.measuring.forecast import forecast
from cuzk.engine.measuring.rates import DeviceRates, Rates, measure_disk
from cuzk.engine.measuring.waits import wait_percentiles
from cuzk.engine.memory.plan import Needs, Placing
from cuzk.engine.shares import LEAST_FOR_ANY_CIRCUIT
from cuzk.errors import ResourceError
from cuzk.filecoin.circuits import build_circuit
from cuzk.filecoin.registry import spec_named
from cuzk.groth16.parts import MOST_PIECE_BYTES, size_of
from cuzk.groth16.qap import qap_of
from cuzk.keys.derived import FORMS
from tests.engine.rig import OTHER, TINY, MiB, needs, proves

GiB = 1 << 30
slow = partial(pytest.param, marks=pytest.mark.slow)
WPOST = spec_named("wpost-32g")
MSM = {"g1": {15: 1e7, 22: 1.3e8, 24: 1.7e8}, "g2": {14: 3e6, 21: 4e7, 23: 5e7}}
RATES = Rates(DeviceRates(MSM, 5e10, 5e10, 1e10), host_rows=1.3e8, disk_bytes=2e9)
TEN_GIB_CARD = 8700 * MiB
"""Less the CUDA context, the margin and WinningPoSt's reserve."""


@pytest.fixture(scope="module")
def wpost():
    return needs(WPOST, on_card=True)


def foreseen(need, room, host, rates=RATES):
    return forecast(WPOST, Placing(need, need.tiers(room, host), room), rates, 16)


def seconds(*place):
    return foreseen(*place).seconds


@pytest.mark.parametrize("room", [TEN_GIB_CARD, 22 * GiB, 78 * GiB])
@pytest.mark.parametrize("host", [0, 27 * GiB, 100 * GiB])
def test_every_piece_has_one_place_within_the_budgets(wpost, room, host):
    tiers = wpost.tiers(room, host)
    assert wpost.tables + size_of(tiers.device) + wpost.least_arena <= room
    assert size_of(tiers.host) + tiers.ring_bytes <= host
    ends = dict.fromkeys(wpost.parts, 0)
    for piece in (*tiers.device, *tiers.host, *tiers.file):
        assert piece.start == ends[piece.part]
        ends[piece.part] += piece.size
    assert ends == wpost.parts


def test_less_memory_is_slower_and_a_key_in_its_file_goes_at_the_disk_s_speed(wpost):
    places = (78 * GiB, 0), (14 * GiB, 100 * GiB), (TEN_GIB_CARD, 100 * GiB), (14 * GiB, 27 * GiB)
    found = [seconds(wpost, *place) for place in places]
    assert found == sorted(set(found))
    slow = replace(RATES, disk_bytes=1e8)
    reading = sum(wpost.parts.values()) / slow.disk_bytes
    assert seconds(wpost, TEN_GIB_CARD, 0, slow) == pytest.approx(reading, rel=0.02)


def planned(name, affine_rounds, host):
    """For each size of card from 10 to 80 GiB, under a derived key."""
    spec = spec_named(name)
    qap = qap_of(build_circuit(spec), FORMS[spec.kind])
    need = Needs(qap, ("h", *qap.queries), True, affine_rounds)
    rooms = (TEN_GIB_CARD + half * GiB // 2 for half in range(141))
    return spec, [Placing(need, need.tiers(room, host), room) for room in rooms]


@pytest.mark.parametrize("name", ["porep-32g", slow("snap-32g"), slow("wpost-32g")])
@pytest.mark.parametrize(("affine_rounds", "bus"), [(False, 2.5e10), slow(True, 5e10)])
@pytest.mark.parametrize("host", [100 * GiB, slow(27 * GiB)])
def test_more_memory_is_never_slower(name, affine_rounds, bus, host):
    rates = replace(RATES, device=replace(RATES.device, streamed_bytes=bus))
    spec, plans = planned(name, affine_rounds, host)
    times = [forecast(spec, plan, rates, 16).sustained_seconds for plan in plans]
    # A piece of 64 MiB is placed whole, and may be taken from the arena.
    assert all(more <= less * 1.001 for less, more in pairwise(times)) and times[-1] < times[0]
    for less, more in pairwise(plans):
        assert set(less.tiers.device) <= set(more.tiers.device)
        assert less.arena <= more.arena + MOST_PIECE_BYTES


@pytest.mark.parametrize(
    "name", ["porep-32g", *map(slow, ["porep-64g", "snap-64g", "wpost-32g", "wpost-64g"])]
)
def test_a_card_of_10_gib_keeps_enough_for_any_derived_key(name):
    spec = spec_named(name)
    need = Needs(qap_of(build_circuit(spec), FORMS[spec.kind]), ["h"], on_card=True)
    assert need.tables + need.least_arena <= LEAST_FOR_ANY_CIRCUIT <= TEN_GIB_CARD


@pytest.mark.slow
def test_a_snap_s_forecast_counts_only_the_rows_that_have_a_term_in_h():
    """Its rows fill 60% of the domain, and 56.2 million of them were counted to have a term."""
    spec, a_second = spec_named("snap-32g"), 1e6
    qap = qap_of(build_circuit(spec), FORMS[spec.kind])
    need = Needs(qap, ("h", *qap.queries), on_card=True)
    steady = {"g1": {10: a_second, 11: a_second}, "g2": MSM["g2"]}
    rates = replace(RATES, device=replace(RATES.device, msm=steady))
    found = forecast(spec, Placing(need, need.tiers(78 * GiB, 0), 78 * GiB), rates, 16)
    assert found.seconds * a_second / spec.partitions == pytest.approx(56.2e6, rel=0.1)


def test_a_card_of_24_gb_keeps_all_of_h_and_lets_the_bit_wires_points_stream():
    plan = planned("porep-32g", False, 100 * GiB)[1][2 * (23 - 10) - 1]
    assert {piece.part.kind for piece in plan.tiers.host} == {"bits"}
    assert size_of(piece for piece in plan.tiers.device if piece.part.kind == "bits") == 0


@pytest.mark.parametrize(("length", "queued"), [(0.011, 8), (0.05, 3), (0.1, 2)])
def test_urgent_work_waits_for_the_slices_that_are_queued(length, queued):
    waits = wait_percentiles([length] * 2000, 2 * 2000 * length)
    assert waits[49] == 0 and waits[75] == pytest.approx((queued - 0.5) * length, rel=0.03)
    assert waits[100] == pytest.approx(queued * length, rel=0.03)


def test_winning_post_waits_longest_where_the_slices_are_largest(wpost):
    rooms = TEN_GIB_CARD, 78 * GiB
    small, large = (foreseen(wpost, room, 100 * GiB) for room in rooms)
    assert 0 < small.winning_waits[50] < large.winning_waits[50] < large.winning_waits[99] < 0.5


def test_the_forecast_places_keys_as_a_load_does_and_refuses_as_a_job_does(tiny_engine):
    need, only = needs(OTHER), {"devices": (0,), "reserved_devices": {0: ("wpost",)}}
    vram = need.tables + need.least_arena + MiB // 4
    engine = tiny_engine(**only, vram=vram, pinned_budget=MiB // 4)
    found = engine.forecast(OTHER, RATES)
    engine.preload(OTHER)
    [key] = engine.status().keys
    assert found.device_bytes == key.device_bytes - need.tables > 0
    assert found.file_bytes == pytest.approx(key.file_bytes, abs=MiB // 32) and found.file_bytes
    with pytest.raises(ResourceError, match="wpost-2k cannot be proved here: it needs at least"):
        tiny_engine(**only, vram=4 * MiB).forecast(TINY, RATES)


def test_a_key_that_takes_turns_with_the_sealing_key_is_forecast_with_its_reloading(tiny_engine):
    need, only = needs(TINY), {"devices": (0,), "reserved_devices": {0: ("wpost",)}}
    size, vram = sum(need.parts.values()), need.tables + need.least_arena
    for budget, reloaded in (2 * size, 0), (size, size):
        engine = tiny_engine(**only, vram=vram, pinned_budget=budget)
        more = engine.forecast(TINY, RATES, TINY).seconds - engine.forecast(TINY, RATES).seconds
        assert more == pytest.approx(reloaded / RATES.disk_bytes)


@pytest.mark.slow
def test_measuring_gives_rates_and_leaves_the_engine_fit(tiny_engine, tiny_keys):
    engine = tiny_engine()
    rates = engine.measure()
    g1, g2 = (rates.device.msm[name] for name in ("g1", "g2"))
    assert g1[max(g1)] > g1[min(g1)] and g1[max(g1)] > g2[max(g2)]
    assert 0 < rates.least_host_seconds < engine.forecast(TINY, rates).seconds < 100 and proves(
        engine
    )
    assert measure_disk(tiny_keys / f"{OTHER.cache_name}.params") > 0


def test_only_cards_count_as_devices(tiny_engine, two_devices):
    assert tiny_engine(**two_devices).provenance()["devices"] == "2"


def test_a_change_of_vram_keeps_keys_on_the_host(tiny_engine, two_devices):
    engine = tiny_engine(**two_devices)
    engine.preload(TINY)
    engine.reconfigure(replace(engine.settings, vram=256 * MiB))
    [key] = engine.status().keys
    assert (key.device_bytes, key.host_bytes) == (0, sum(needs(TINY).parts.values()))
    assert proves(engine) and [device.ordinal for device in engine.status().devices] == [0, 0]
