"""A track's labels, each compared with the last one before it that has enough proofs."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from cuzk.storage.history.comparison import Comparison, compare
from cuzk.storage.history.statistics import FEWEST_RUNS
from cuzk.storage.history.tracks import Track

MOST_LABELS = 8


@dataclass(frozen=True)
class Labelled:
    label: str
    positions: NDArray[np.intp]
    """The positions of the label's proofs in the track."""
    baseline: int | None = None
    """The place among the labels of the one that this is compared with."""
    comparison: Comparison | None = None
    """It leaves out the queue and key loads, as the search for regressions does."""

    @property
    def has_enough(self) -> bool:
        return len(self.positions) >= FEWEST_RUNS


def latest_labels(track: Track, threshold: float) -> list[Labelled]:
    """Return the latest labels in order of first use.

    If there are too many, those with too few proofs to compare are left out.
    """
    places: dict[str, list[int]] = {}
    for position, label in enumerate(track.recorded.labels):
        if label is not None:
            places.setdefault(label, []).append(position)
    least = 1 if len(places) <= MOST_LABELS else FEWEST_RUNS
    found: list[Labelled] = []
    for label in [name for name, each in places.items() if len(each) >= least][-MOST_LABELS:]:
        labelled = Labelled(label, np.array(places[label]))
        earlier = [place for place, each in enumerate(found) if each.has_enough]
        if earlier and labelled.has_enough:
            a, b = (track.series[each.positions] for each in (found[earlier[-1]], labelled))
            labelled = replace(labelled, baseline=earlier[-1], comparison=compare(a, b, threshold))
        found.append(labelled)
    return found
