import numpy as np
import pytest

from cuzk.storage.history.regressions import past_regressions, recent_regressions
from cuzk.storage.history.series import Workload
from cuzk.storage.history.tracks import Track
from tests.history import detection
from tests.history.simulation import START, record, seeded, series


@pytest.fixture(scope="module")
def pool():
    return series(seeded(0), 200, partitions=1)


@pytest.mark.parametrize(
    "stretches, marks",
    [
        ([(3000, 1)], []),
        ([(7, 1), (7, 1.5)], [7]),
        ([(40, 1.3), (40, 1)], []),
        ([(300, 1), (300, 1.05)], []),
        ([(1500, 1), (30, 1.3), (1470, 1)], [1500]),
        ([(50, 1), (50, 1.2), (50, 1.5)], [50, 100]),
    ],
)
def test_steps_up_are_marked_where_they_begin(ledger, pool, stretches, marks):
    rng = seeded(len(stretches))
    proofs = pool[rng.integers(200, size=sum(count for count, _ in stretches))]
    factors = [factor for count, factor in stretches for _ in range(count)]
    for times in proofs.total, *proofs.seconds.values(), *proofs.critical.values():
        times *= factors
    found = past_regressions(ledger, Track(Workload("porep-32g", 1), "alpha", True, proofs), 0.1)
    assert [regression.first for regression in found] == pytest.approx(marks, abs=1)


def test_the_watch_forgets_the_distant_past(ledger, monkeypatch):
    rng = seeded(2)
    record(ledger, rng, 20, partitions=2)
    record(ledger, rng, 6, START + 7200, partitions=2, slow={"ntt": 3})
    record(ledger, rng, 6, START + 86400, partitions=2, slow={"ntt": 3})
    [found] = recent_regressions(ledger, START + 87000, 3600, 0.1)
    assert found.comparison.runs == (20, 12)
    monkeypatch.setattr("cuzk.storage.history.regressions.HISTORY_PROOFS", 6)
    assert recent_regressions(ledger, START + 87000, 3600, 0.1) == []


def test_only_like_is_watched_against_like(ledger):
    rng, later, small = seeded(1), START + 86400, {"partitions": 2}
    record(ledger, rng, 12, **small)
    record(ledger, rng, 6, later, slow={"queue": 30, "key_load": 30}, **small)
    record(ledger, rng, 6, later, slow={"ntt": 3}, provenance={"host": "older card"}, **small)
    record(ledger, rng, 6, later, slow={"ntt": 3}, facts={"circuit": "porep-64g"}, **small)
    assert recent_regressions(ledger, later + 1000, 3600, 0.1) == []

    record(ledger, rng, 6, later + 7200, slow={"ntt": 3}, **small)
    [found] = recent_regressions(ledger, later + 8000, 3600, 0.1)
    assert "porep-32g on alpha" in found.message and "critical path: ntt" in found.message
    assert recent_regressions(ledger, later + 20_000, 3600, 0.1) == []


def test_a_step_up_is_found_after_a_larger_step_down():
    for seed in range(50):
        rng = seeded(seed)
        stretches = rng.uniform(2, 3, 25), rng.normal(1.3, 0.1, 12), rng.normal(3.3, 0.3, 6)
        own = {"load": np.zeros(43), "synthesis": np.zeros(43), "ntt": np.concatenate(stretches)}
        [group] = detection.slowdowns(own, np.zeros(43), 0.1)
        assert (group[0].after.start, [each.phase for each in group]) == (37, [None, "ntt"])


def test_a_creep_is_found_though_no_step_passes_the_threshold(ledger):
    own, queue, _ = detection.history(seeded(0), 1000)
    own["msm_h"] *= np.linspace(1, 1.15, 1000)
    [found] = past_regressions(ledger, detection.track(own, queue), 0.1)
    assert found.gradual and found.slowed == ["msm_h"] and "little by little" in found.message


def test_a_small_step_in_a_phase_is_named_once_the_threshold_is_lowered(ledger):
    own, queue, _ = detection.history(seeded(0), 120, ["outliers"])
    own["batch_add"][100:] *= 1.03
    track = detection.track(own, queue)
    assert past_regressions(ledger, track, 0.1) == []
    [found] = past_regressions(ledger, track, 0.02)
    shown = found.to_json()
    assert (shown["whole"], shown["slowed"], shown["causes"]) == (False, *[["batch_add"]] * 2)
    assert "is slower: batch_add's 8" in found.message and found.growth.startswith("batch_add +")


def test_the_end_of_a_backlog_is_no_slowdown():
    own, queue, _ = detection.history(seeded(0), 100)
    queue[:50] = 30
    assert detection.slowdowns(own, queue, 0.02) == []
    own["ntt"][50:] *= 1.05
    [[found]] = detection.slowdowns(own, queue, 0.02)
    assert found.phase == "ntt"


@pytest.mark.long
def test_the_rates_of_detection_and_of_false_alarms():
    rates = detection.rates(500, detection.TROUBLES)
    assert rates["found"] >= 0.95 and rates["false alarm"] < 0.01
