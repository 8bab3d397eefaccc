"""Whether `compare` names the right phase, on simulated sectors.

With ten runs a side, 20% planted in any one of 15 phases named that phase and no other in all 75
cases. Same against same, with 3 to 20 runs and 2 to 30% noise, `slower` came at most 2.5 times in
100.
"""

import numpy as np
import pytest
from scipy import stats

from cuzk.storage.history import wording
from cuzk.storage.history.comparison import Verdict, compare
from cuzk.storage.history.statistics import contrast, difference
from cuzk.storage.ledger.models import Level
from cuzk.storage.ledger.totals import critical_path, totals
from cuzk.trace import Phase, Trace
from tests.history.simulation import SECONDS, sector, seeded, series


@pytest.mark.parametrize("name", SECONDS)
def test_a_fifth_more_in_any_phase_is_laid_at_its_door(name):
    for seed in range(5):
        rng = seeded(seed, list(SECONDS).index(name))
        found = compare(series(rng, 10), series(rng, 10, slow={name: 1.2}), 0.1)
        assert [phase.name for phase in found.phases if phase.changed] == [name]
        assert found.phases[0].change.value / found.phases[0].a == pytest.approx(0.2, abs=0.07)
        assert name in " ".join(wording.explanation(found))
        # Only a checkpoint is hidden wholly. The first synthesis and last verification are not.
        if name not in ("synthesis", "assembly", "verify"):
            assert [phase.name for phase in found.causes] == [name] * (name != "checkpoint")


@pytest.mark.parametrize("runs, noise", [(3, 0.1), (7, 0.02), (7, 0.2), (20, 0.3)])
def test_same_against_same_seldom_alarms(runs, noise):
    rng = seeded(runs)
    pool = series(rng, 1500, partitions=2, noise=noise)
    slower = named = 0
    for _ in range(400):
        chosen = pool[rng.choice(len(pool), 2 * runs, replace=False)]
        found = compare(chosen[:runs], chosen[runs:], 0.1)
        slower += found.verdict == Verdict.SLOWER
        named += any(phase.changed and phase.change.value > 0 for phase in found.phases)
    print(f"{runs} runs, noise {noise}: {slower / 4} verdicts and {named / 4} phases in 100")
    assert slower <= 20 and named <= 20


def test_a_slowdown_must_pass_both_the_noise_and_the_threshold():
    def verdict(count, factor, noise, threshold=0.1):
        rng, slow = seeded(1), dict.fromkeys(SECONDS, factor)
        a, b = series(rng, count, noise=noise), series(rng, count, noise=noise, slow=slow)
        return compare(a, b, threshold).verdict

    assert verdict(7, 1.2, 0.02) == Verdict.SLOWER
    assert verdict(7, 0.8, 0.02) == Verdict.FASTER
    assert verdict(7, 1.05, 0.002) == Verdict.SAME
    assert verdict(7, 1.05, 0.002, threshold=0.03) == Verdict.SLOWER
    assert verdict(4, 1.3, 0.4) == Verdict.UNCLEAR
    assert verdict(2, 3.0, 0.002) == Verdict.TOO_FEW


def test_hidden_work_is_told_from_the_cause():
    rng = seeded(2)
    found = compare(series(rng, 9), series(rng, 9, slow={"checkpoint": 8, "ntt": 1.6}), 0.1)
    assert found.verdict == Verdict.SLOWER
    assert (found.to_json()["causes"], found.to_json()["overlapped"]) == (["ntt"], ["checkpoint"])


def test_synthesis_that_starves_the_device_is_on_the_critical_path():
    rng = seeded(3)
    found = compare(series(rng, 7), series(rng, 7, slow={"synthesis": 10}), 0.1)
    assert found.causes[0].name == "synthesis"
    assert found.causes[0].critical == pytest.approx(found.change.value, rel=0.1)


def test_one_stalled_run_neither_makes_nor_hides_a_slowdown():
    steady = seeded(4).normal(10, 0.1, 7)
    stalled = np.append(steady[:-1], 100)
    assert not difference(steady, stalled).beyond_noise
    assert difference(stalled, steady + 2).low > 1.5


@pytest.mark.parametrize("sizes", [(3, 3), (4, 9), (7, 7), (30, 12)])
def test_intervals_are_scipys(sizes):
    a, b = (seeded(size, i).lognormal(i, 0.3, size) for i, size in enumerate(sizes))
    expected = stats.ttest_ind(b, a, equal_var=False, trim=0.2).confidence_interval()
    found = difference(a, b)
    assert (found.low, found.high) == pytest.approx(tuple(expected))


def test_times_that_never_vary_need_no_interval():
    assert contrast([(1, np.full(3, 2.0)), (-1, np.full(3, 1.0))]).low == 1


def test_each_moment_goes_to_what_the_run_waits_for():
    phases = [
        Phase("load", -1, 2),
        Phase("synthesis", 1, 4, 0),
        Phase("synthesis", 1, 1, 1),
        Phase("queue", 2, 1, 1, behind="another job"),
        Phase("queue", 3, 3, 1),
        Phase("ntt", 6, 2, 1, "cuda:0"),
        Phase("ntt", 7, 1, 0, "cuda:1"),
        Phase("b_g2_msm", 6, 3, 0, "cpu"),
        Phase("verify", 9, 0, 0),
    ]
    assert critical_path(phases, 0, 10) == [1, 2.5, 0.5, 1, 1, 1.5, 0.5, 1, 0]
    named = totals(phases, 0, 10)[Level.PHASE]
    assert (named["queue"].seconds, named["synthesis"].seconds, named["other"].seconds) == (2, 5, 1)


def test_the_critical_path_is_as_long_as_the_run():
    phases, end = sector(seeded(5), 0.0)
    named = totals(phases, 0, end + 1)[Level.PHASE]
    assert sum(total.critical_seconds for total in named.values()) == pytest.approx(end + 1)


def test_phases_are_printed_under_upstreams_names(monkeypatch, capsys):
    monkeypatch.setenv("CUZK_TIMING", "1")
    trace = Trace()
    for name, seconds, k in ("ntt", 0.25, 3), ("ntt", 9, 4), ("ntt", 0.25, 3), ("msm_h", 1, 3):
        trace.add(Phase(name, 0, seconds, k))
    assert capsys.readouterr().err.splitlines()[-2:] == [
        "CUZK_TIMING: msm_h_ms=1000.0 partition=3",
        "CUZK_TIMING: ntt_msm_h_ms=1500.0 partition=3",
    ]
