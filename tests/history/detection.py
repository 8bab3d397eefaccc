"""Rates of detection and false alarms in seeded histories: python -m tests.history.detection

Each row has 1,000 simulated histories of 60 to 1,000 proofs. Each history has three earlier steps
of 5% to 50%, up or down, a drift of 1%, three backlogs of 5 to 60 proofs, and a phase that takes up
to three times as long in one proof of 20. Its noise is independent from proof to proof.

A history is checked as it is, and again with a step over its last 20 proofs in one of four phases,
which take 10% to 41% of the time. The step is found if that phase and no other is named, within ten
proofs of where it began. A false alarm is a check of the last 20 proofs that reports anything but a
planted rise, and a false mark is the same anywhere in the report.

    Noise   Step   Threshold   Found   False alarms   False marks
    1%      3%     2%          97.8%   0.0%           0.5%
    1%      15%    10%         99.4%   0.6%           1.6%
    5%      20%    10%         99.7%   0.4%           0.9%
"""

from collections import Counter

import numpy as np

from cuzk.storage.history.regressions import is_current
from cuzk.storage.history.series import Series, Workload
from cuzk.storage.history.slowdowns import find_slowdowns
from cuzk.storage.history.tracks import Track

SECONDS = {
    "load": 0.4,
    "synthesis": 2.5,
    "rows": 0.6,
    "ntt": 2.0,
    "msm_h": 3.3,
    "batch_add": 0.85,
    "b_g2_msm": 0.6,
    "other": 0.1,
}
"""A proof takes 8.1 s, since the device waits for only a tenth of the synthesis."""
LARGE = ("synthesis", "ntt", "msm_h", "batch_add")
TROUBLES = ("steps", "drift", "outliers", "backlogs")
WINDOW = 20


def history(rng, count, troubles=(), noise=0.01):
    """Each phase's seconds, the queue's, and where real slowdowns begin."""
    own = {name: seconds * rng.lognormal(0, noise, count) for name, seconds in SECONDS.items()}
    queue, rises = np.zeros(count), []
    if "steps" in troubles:
        for at in rng.integers(10, count - 2 * WINDOW, 3):
            factor = rng.uniform(1.05, 1.5) ** rng.choice([-1, 1])
            own[rng.choice(["ntt", "msm_h", "synthesis"])][at:] *= factor
            rises += [at] * bool(factor > 1)
    if "drift" in troubles:
        angle = 2 * np.pi * (np.arange(count) / rng.uniform(100, 1000) + rng.random())
        for seconds in own.values():
            seconds *= 1 + 0.005 * np.sin(angle)
    if "outliers" in troubles:
        for at in np.flatnonzero(rng.random(count) < 0.05):
            own[rng.choice(list(own))][at] *= rng.uniform(1.2, 3)
    if "backlogs" in troubles:
        for at in rng.integers(count, size=3):
            spell = queue[at : at + rng.integers(5, 60)]
            spell[:] = rng.uniform(5, 60, len(spell))
    return own, queue, rises


def track(own, queue):
    """A proof that waits for the device does its host work meanwhile."""
    alone, count = queue == 0, len(queue)
    critical = own | {"load": own["load"] * alone, "synthesis": own["synthesis"] / 10 * alone}
    critical["queue"] = queue
    order, labels = np.arange(count), np.full(count, None)
    series = Series(
        order, order * 60.0, labels, sum(critical.values()), own | {"queue": queue}, critical
    )
    return Track(Workload("porep-32g", 10), "alpha", True, series)


def slowdowns(own, queue, threshold):
    proofs = track(own, queue)
    return find_slowdowns(proofs.series, proofs.waits, threshold)


def trial(rng, troubles, threshold, step, noise=0.01):
    """One history is checked as it is, and again with one phase slower in its last proofs."""
    count = int(rng.integers(60, 1000))
    own, queue, rises = history(rng, count, troubles, noise)
    false = [
        group
        for group in slowdowns(own, queue, threshold)
        if not any(abs(group[0].after.start - at) < 10 for at in rises)
    ]
    phase, first = rng.choice(LARGE), count - WINDOW
    own[phase][first:] *= 1 + step
    named = {
        each.phase
        for group in slowdowns(own, queue, threshold)
        for each in group
        if is_current(group, first) and abs(group[0].after.start - first) < 10
    }
    return {
        "found": named - {None} == {phase},
        "false alarm": any(is_current(group, first) for group in false),
        "false mark": bool(false),
    }


def rates(trials, troubles, threshold=0.02, step=0.03, noise=0.01):
    counts = Counter()
    for seed in range(trials):
        counts.update(trial(np.random.default_rng(seed), troubles, threshold, step, noise))
    return {name: count / trials for name, count in counts.items()}


if __name__ == "__main__":
    rows = [(troubles, 0.02, 0.03, 0.01) for troubles in ((), *zip(TROUBLES), TROUBLES)]
    for row in *rows, (TROUBLES, 0.1, 0.15, 0.01), (TROUBLES, 0.1, 0.2, 0.05):
        print(*row, rates(1000, *row), flush=True)
