from collections import Counter
from itertools import groupby

import numpy as np
import pytest

from cuzk.storage.history.experiment import arms_of, parse_change, schedule, spell
from cuzk.storage.history.trials import record_trial
from tests.history.simulation import sector, seeded

UNPINNED, NARROW, SERIAL = map(parse_change, ("pinning=none", "window-bits=12", "overlap=off"))


def test_the_arms_are_the_baseline_each_change_and_all():
    wide = parse_change("window_bits=20")
    assert list(map(spell, arms_of([NARROW, wide, SERIAL, SERIAL], True))) == [
        "baseline",
        "window_bits=12",
        "window_bits=20",
        "overlap=false",
        "overlap=false window_bits=20",
    ]
    assert arms_of([NARROW], True) == [{}, NARROW]


def test_the_order_cancels_drift_and_spares_key_loads():
    arms = arms_of([UNPINNED, NARROW, SERIAL], True)
    order = [arm for visit in schedule(arms, 4, 2) for arm in visit]
    assert [key for key, _ in groupby(arm.get("pinning") for arm in order)] == [None, "none", None]
    for arm in arms:
        places = [n for n, each in enumerate(order) if each == arm]
        assert len(places) == 4 and np.mean(places) == (len(order) - 1) / 2


@pytest.mark.parametrize("count, rounds", [(1, 2), (5, 2), (7, 3), (3, 9)])
def test_every_arm_gets_its_count(count, rounds):
    arms = arms_of([UNPINNED, NARROW], True)
    tried = Counter(spell(arm) for visit in schedule(arms, count, rounds) for arm in visit)
    assert tried == dict.fromkeys(map(spell, arms), count)


def sit(ledger, sitting, arms, count, host=1.0, clash=1.0, kernels="a"):
    """Unpinned keys slow batch_add, narrow windows slow msm_h, and together they may slow ntt."""
    rng = seeded(sitting)
    for changes in arms * count:
        slow = {
            "batch_add": 1 + 2 * ("pinning" in changes),
            "msm_h": 1 + 0.5 * ("window_bits" in changes),
        }
        slow["ntt"] = host * (clash if len(changes) > 1 else 1)
        phases, end = sector(rng, 0.0, slow, partitions=2, noise=0.01)
        facts = {
            "label": "ab",
            "circuit": "porep-32g",
            "conditions": {"partitions": 2, "kernels": kernels},
        }
        record_trial(ledger, phases, 0.0, end, sitting=str(sitting), changes=changes, **facts)


@pytest.mark.parametrize("clash", [1, 2])
def test_effects_and_their_interaction(either_ledger, cuzk, clash):
    sit(either_ledger, 1, arms_of([UNPINNED, NARROW], True), 8, clash=clash)
    unpinned, narrow, both = cuzk("ab", "porep-32g", "--json")["effects"]
    assert (unpinned["causes"], narrow["causes"]) == (["batch_add"], ["msm_h"])
    for effect, seconds in (
        (unpinned["change"], 0.24),
        (narrow["change"], 0.33),
        (both["interaction"], 0.4 * (clash - 1)),
    ):
        assert effect["low"] < seconds < effect["high"] < effect["low"] + 0.25
    assert ("so they interact" in cuzk("ab", "porep-32g")) == (clash > 1)


def test_sittings_add_up_but_other_days_and_builds_do_not_leak_in(ledger, cuzk):
    sit(ledger, 1, [{}, UNPINNED], 9, kernels="older")
    sit(ledger, 2, [{}, UNPINNED], 2)
    assert cuzk("ab", "porep-32g", "--json")["effects"][0]["verdict"] == "too_few_runs"
    sit(ledger, 3, [{}, SERIAL], 5, host=3)
    sit(ledger, 4, [{}, UNPINNED], 3)
    unpinned, serial = cuzk("ab", "porep-32g", "--json")["effects"]
    assert (unpinned["verdict"], unpinned["runs"]) == ("slower", {"a": 5, "b": 5})
    assert serial["verdict"] == "same"


@pytest.mark.parametrize(
    "words, complaint",
    [
        ("", "no change has been tried"),
        ("pinning", "NAME=VALUE"),
        ("backend=cpu", "NAME=VALUE"),
        ("pinning=twice", "once"),
        ("threads=1 --baseline vram=lots", "vram=lots"),
    ],
)
def test_bad_changes_are_refused_before_any_work(ledger, cuzk, words, complaint):
    assert complaint in cuzk("ab", "porep-32g", *words.split(), code=2)
