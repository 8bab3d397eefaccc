"""Finding slowdowns in a history that nobody labelled."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from cuzk.storage.history import wording
from cuzk.storage.history.comparison import Comparison, Verdict, compare, provenance_differences
from cuzk.storage.history.selection import Selection
from cuzk.storage.history.series import Seconds, Series, nth_latest, read_series, split_by_track
from cuzk.storage.history.statistics import ALPHA, difference
from cuzk.storage.ledger.database import Database

CIRCUMSTANCES = ("queue", "key_load", "pin_abc")
"""A backlog or a cold start is no regression, so these are left out."""
FEWEST = 5
"""Proofs on each side of a change."""
HISTORY_SECONDS = 30 * 86400
HISTORY_PROOFS = 5000
"""The check runs inside the prover, so its work is bounded."""
_LONGEST_PROOF_SECONDS = 3600
_WATCH_ALPHA = 0.001
"""A check runs thousands of times a year."""
_NEIGHBOURS = 100


@dataclass(frozen=True)
class Track:
    """Proofs that should take equally long."""

    circuit: str
    host: str
    direct: bool
    series: Series

    @property
    def title(self) -> str:
        path = "direct" if self.direct else "through the flow"
        return wording.printable(f"{self.circuit} on {self.host}, {path}")


@dataclass(frozen=True)
class Regression:
    track: Track
    first: int
    """The position in the track of the first proof on the slow side."""
    comparison: Comparison

    @property
    def message(self) -> str:
        differences = wording.provenance_lines(self.comparison.provenance)
        return " ".join(
            [
                f"{self.track.title}, is slower: {wording.figures(self.comparison)}.",
                *wording.explanation(self.comparison),
                *[f"What differs: {'; '.join(differences)}."] * bool(differences),
            ]
        )

    def to_json(self) -> dict[str, Any]:
        track = self.track
        since = float(track.series.received_at[self.first])
        where = {"circuit": track.circuit, "host": track.host, "direct": track.direct}
        return where | {"since": since} | self.comparison.to_json()


def read_tracks(database: Database, selection: Selection) -> Iterator[Track]:
    for track in split_by_track(database, selection):
        for circuit, series in read_series(database, track).items():
            yield Track(circuit, str(track.host), bool(track.direct), series.without(CIRCUMSTANCES))


def recent_regressions(
    database: Database, now: float, window: float, threshold: float
) -> list[Regression]:
    """Compare the proofs of the last `window` seconds, or the last few, with those before."""
    found: list[Regression] = []
    start = now - window
    for active in split_by_track(database, Selection(since=start - _LONGEST_PROOF_SECONDS)):
        earlier = replace(active, since=start - HISTORY_SECONDS, until=start)
        since = nth_latest(database, earlier, HISTORY_PROOFS) or earlier.since
        for track in read_tracks(database, replace(active, since=since)):
            series = track.series
            recent = int((series.received_at + series.total >= start).sum())
            first = len(series) - max(recent, FEWEST)
            if recent and first >= FEWEST:
                edges = 0, first, len(series)
                found += _regression(database, track, edges, threshold, _WATCH_ALPHA)
    return found


def past_regressions(database: Database, track: Track, threshold: float) -> list[Regression]:
    """Each lasting step up in the track, against the stretch before it."""
    times = track.series.total
    alpha = ALPHA / len(times)  # The step could have been sought at any proof.
    edges = [0, *_steps(times, 0, len(times), alpha), len(times)]
    return [
        regression
        for (start, first), (_, end) in pairwise(pairwise(edges))
        for regression in _regression(database, track, _near(start, first, end), threshold, alpha)
    ]


def _regression(
    database: Database, track: Track, edges: tuple[int, int, int], threshold: float, alpha: float
) -> Iterator[Regression]:
    start, first, end = edges
    a, b = track.series[start:first], track.series[first:end]
    comparison = compare(a, b, threshold)
    if comparison.verdict == Verdict.SLOWER and difference(a.total, b.total, alpha).beyond_noise:
        differences = provenance_differences(database, a, b)
        yield Regression(track, first, replace(comparison, provenance=differences))


def _near(start: int, at: int, end: int) -> tuple[int, int, int]:
    return max(start, at - _NEIGHBOURS), at, min(end, at + _NEIGHBOURS)


def _steps(times: Seconds, start: int, end: int, alpha: float) -> list[int]:
    """Where the level changes, by binary segmentation."""
    found, stretches = [], [(start, end)]
    while stretches:
        start, end = stretches.pop()
        if end - start < 2 * FEWEST:
            continue
        at = start + _likeliest_step(times[start:end])
        left, _, right = _near(start, at, end)
        if difference(times[left:at], times[at:right], alpha).beyond_noise:
            found.append(at)
            stretches += [(start, at), (at, end)]
        elif end - start > 2 * _NEIGHBOURS:
            # A short slow spell hides in a long stretch. The halves overlap, lest it straddle them.
            middle = (start + end) // 2
            stretches += [(start, middle + 2 * FEWEST), (middle - 2 * FEWEST, end)]
    steps: list[int] = []
    for at in sorted(found):
        if not steps or at - steps[-1] >= FEWEST:
            steps.append(at)
    return steps


def _likeliest_step(times: Seconds) -> int:
    """The split that leaves the least variance, once lone outliers are pulled in."""
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(times, 2, "reflect"), 5)
    smooth = np.median(windows, axis=1)
    calm = np.clip(times, smooth.min(), smooth.max())
    n = len(calm)
    sizes = np.arange(FEWEST, n - FEWEST + 1)
    excess = np.cumsum(calm - calm.mean())[sizes - 1]
    return int(sizes[np.argmax(excess**2 / (sizes * (n - sizes)))])
