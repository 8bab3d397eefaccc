"""The cards' sensors, each run's energy, and what the history makes of them."""

import os
import sys
import time
from contextlib import closing
from types import SimpleNamespace

import psutil
import pynvml
import pytest

from cuzk.card_health import monitor, sensors
from cuzk.card_health.monitor import Monitor, card_usage, health_of
from cuzk.card_health.usage import Stretch, usage_of
from cuzk.errors import DeviceError
from cuzk.storage.history.regressions import recent_regressions
from cuzk.trace import Phase
from tests.history.sensors import MadeUpCard
from tests.history.simulation import record, seeded
from tests.servers import until

BUS = "00000000:3b:00.0"


def test_a_run_is_charged_for_its_own_time_on_the_card_and_only_once():
    history = [Stretch(10, 100, 2000, False, ()), Stretch(20, 600, 1000, True, ("miner",))]
    phases = [Phase("ntt", 8, 4), Phase("upload", 9, 2), Phase("msm_h", 19, 2)]
    *figures, neighbours = usage_of([(history, phases)])
    assert (figures, neighbours) == (pytest.approx([2600, 4 / 6, 8000 / 6]), ["miner"])
    assert usage_of([(history, phases[:1]), (history, [Phase("ntt", 0, 1)])]).joules == 1500
    assert usage_of([(history, [])]) is usage_of([([], phases)]) is None


@pytest.mark.parametrize("is_geforce", [False, True])
def test_a_monitor_reads_what_the_card_supports(monkeypatch, is_geforce):
    card = MadeUpCard(monkeypatch)
    card.reasons = pynvml.nvmlClocksThrottleReasonHwThermalSlowdown
    card.pids.append(os.getppid())
    if is_geforce:
        card.errors, card.has_a_counter = None, False
    with closing(Monitor(1, BUS)) as watching:
        until(lambda: len(watching.history) > 20)
        health, start = health_of(1), watching.history[0].end
    parent = {"name": psutil.Process().parent().name(), "pid": os.getppid()}
    assert (health["celsius"], health["watts"], health["neighbours"]) == (64, 400, [parent])
    assert health["throttling"] == ("temperature",)
    assert health["uncorrected_errors"] == (None if is_geforce else 0)
    seconds = watching.history[-1].end - start
    phases = [Phase("ntt", start, seconds, device=name) for name in ("cuda:1'", "cuda:0", "cpu")]
    assert card_usage(phases) == (
        pytest.approx(400 * seconds, 0.3),
        1,
        pytest.approx(1980),
        [parent["name"]],
    )
    assert card_usage(phases[1:]) is None


@pytest.mark.parametrize("lacking", ["package", "card"])
def test_without_nvml_nothing_is_recorded(monkeypatch, lacking):
    MadeUpCard(monkeypatch)
    if lacking == "package":
        monkeypatch.setitem(sys.modules, "pynvml", None)
    Monitor(0, "00000000:ff:00.0").close()
    assert health_of(0) == {} and card_usage([Phase("ntt", 0, 1, device="cuda:0")]) is None


def test_in_a_container_this_process_is_not_its_own_neighbour(monkeypatch):
    monkeypatch.setattr(sensors, "_others_using_cuda", list)
    assert sensors.neighbours_among([]) == sensors.neighbours_among([2**30]) == ()
    [other] = sensors.neighbours_among([2**30, 2**30 + 1])
    assert "outside this container" in other.name
    monkeypatch.setattr(sensors, "_others_using_cuda", lambda: [os.getppid()])
    assert [each.pid for each in sensors.neighbours_among([])] == [os.getppid()]


def record_on(stretch, monkeypatch, *arguments, **options):
    monkeypatch.setattr(monitor, "_monitors", {0: SimpleNamespace(history=[stretch])})
    return record(*arguments, partitions=2, **options)


def test_a_slowdown_is_set_beside_the_clock_and_a_new_neighbour(either_ledger, cuzk, monkeypatch):
    usual, rng, now = Stretch(0, 600, 1980, False, ("upstream",)), seeded(1), time.time()
    hot = Stretch(0, 600, 1400, True, ("upstream", "eth\nminer"))
    record_on(usual, monkeypatch, either_ledger, rng, 10, now - 80_000, "before")
    record_on(hot, monkeypatch, either_ledger, rng, 6, now - 1000, "after", slow={"msm_h": 2})
    [regression] = recent_regressions(either_ledger, now, 3600, 0.1)
    for text in cuzk("compare", "before", "after", code=1), regression.message:
        assert "1980 MHz became 1400. Its throttled share rose from 0% to 100%." in text
        assert "100% of the slower proofs: eth\\nminer." in text and "upstream" not in text
    assert "card" not in cuzk("compare", "after", "before")
    [found] = cuzk("compare", "before", "after", "--json", code=1)["circuits"]
    assert found["card"]["b"]["joules"] > found["card"]["a"]["joules"] > 0


def test_summary_and_history_give_energy_and_miners(either_ledger, cuzk, monkeypatch):
    ledger, rng, start = either_ledger, seeded(2), time.time() - 3000
    record(ledger, rng, 1, start, facts={"miner_id": 7}, partitions=2)
    assert cuzk("summary", "--json")["watt_hours_a_sector"] is None
    ids = record_on(Stretch(0, 3600, 1980, False, ()), monkeypatch, ledger, rng, 3, start)
    record(ledger, rng, 1, start, facts={"miner_id": 8}, error=DeviceError("Xid 79"))

    jobs = [cuzk("history", job, "--json") for job in ids]
    on_card = [sum(phase["device_seconds"] for phase in job["phase_totals"]) for job in jobs]
    assert [job["runs"][0]["joules"] / 3600 for job in jobs] == pytest.approx(on_card, 1e-4)
    summary = cuzk("summary", "--json")
    assert summary["watt_hours_a_sector"] == pytest.approx(sum(on_card) / 3, 1e-4)
    counts = {row["miner_id"]: (row["sectors"], row["failed"]) for row in summary["miners"]}
    assert counts == {1000: (3, 0), 7: (1, 0), 8: (0, 1)}
    assert "Wh a sector" in (text := cuzk("summary")) and "- f01000: 3" in text
    alone = cuzk("summary", "--miner", "f07", "--json")
    assert (alone["miner_id"], alone["proofs"], alone["failed"]) == (7, 1, 0)
    rows = cuzk("history", "--by", "miner", "--json")
    assert [(r["miner_id"], r["proofs"], r["failed"]) for r in rows] == [
        (7, 1, 0),
        (8, 0, 1),
        (1000, 3, 0),
    ]
    assert "porep-32g" in cuzk("history", "--by", "miner")
