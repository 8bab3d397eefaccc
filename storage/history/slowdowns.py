"""Which of a series' changes of level are slowdowns, in whole proofs or in one phase."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from cuzk.storage.history.change_points import FEWEST, change_points
from cuzk.storage.history.series import Seconds, Series
from cuzk.storage.history.statistics import difference, typical

NEIGHBOURS = 100
"""A slowdown is measured on at most this many proofs on each side of it."""
_LEAST_SHARE = 0.09
"""A phase is watched if it takes a tenth of a proof's time, give or take the noise."""
_ALPHA = 0.02
"""The significance level at which a step is confirmed. The search has allowed for chance."""


@dataclass(frozen=True)
class Slowdown:
    phase: str | None
    """The phase that slowed, or None if whole proofs did."""
    before: slice
    after: slice
    end: int
    """The position at which the times came back down, or else the end of the series."""
    seconds: float

    @property
    def gradual(self) -> bool:
        return bool(self.before.stop < self.after.start)


def find_slowdowns(series: Series, waits: Seconds, threshold: float) -> list[list[Slowdown]]:
    """Return groups of slowdowns that began together, oldest first.

    Each group is led by the slowdown of whole proofs if there is one, or else by the largest.
    """
    found = [
        slowdown
        for slowdown in _rises(None, series.total, threshold)
        if not _was_only_hidden(series, waits, slowdown, threshold)
    ]
    in_phases = [
        slowdown
        for name, own in series.seconds.items()
        if (own >= _LEAST_SHARE * series.total).sum() >= FEWEST
        for slowdown in _rises(name, own, threshold)
        if typical(own[slowdown.after]) >= _LEAST_SHARE * typical(series.total[slowdown.after])
    ]
    groups = [[slowdown] for slowdown in found]
    for slowdown in sorted(in_phases, key=lambda each: -each.seconds):
        near = [(abs(g[0].after.start - slowdown.after.start), n) for n, g in enumerate(groups)]
        distance, nearest = min(near, default=(len(series), 0))
        if distance < 2 * FEWEST:
            groups[nearest].append(slowdown)
        else:
            groups.append([slowdown])
    return sorted(groups, key=lambda group: group[0].after.start)


def _rises(phase: str | None, seconds: Seconds, threshold: float) -> Iterator[Slowdown]:
    """Compare each level with the one before, and with the lowest since the last slowdown."""
    levels = list(pairwise([0, *change_points(seconds), len(seconds)]))
    heads = [slice(start, min(end, start + NEIGHBOURS)) for start, end in levels]
    tails = [slice(max(start, end - NEIGHBOURS), end) for start, end in levels]
    lowest = tails[0]
    for n in range(1, len(levels)):
        for before in tails[n - 1], lowest:
            base = typical(seconds[before])
            change = difference(seconds[before], seconds[heads[n]], _ALPHA)
            # The lowest of many levels is partly luck, so the whole interval must pass the
            # threshold.
            least = change.value if before is tails[n - 1] else change.low
            if change.beyond_noise and (least or 0) > threshold * base:
                halfway = base + change.value / 2
                back = (h.start for h in heads[n + 1 :] if typical(seconds[h]) < halfway)
                yield Slowdown(phase, before, heads[n], next(back, len(seconds)), change.value)
                lowest = tails[n]
                break
        lowest = min(lowest, tails[n], key=lambda part: typical(seconds[part]))


def _was_only_hidden(series: Series, waits: Seconds, slowdown: Slowdown, threshold: float) -> bool:
    """Whether the slowdown is only the end of a backlog.

    In a backlog, the host's work is hidden in the proof's wait, and afterwards it shows again. A
    phase's own seconds do not depend on this, so they still reveal a real slowdown.
    """
    uncovered = max(0.0, typical(waits[slowdown.before]) - typical(waits[slowdown.after]))
    return slowdown.seconds - uncovered <= threshold * typical(series.total[slowdown.before])
