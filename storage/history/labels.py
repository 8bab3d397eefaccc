"""A track's labels, each compared with the one before it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cuzk.storage.history.comparison import Comparison, compare
from cuzk.storage.history.tracks import Track

MOST_LABELS = 8


@dataclass(frozen=True)
class Labelled:
    label: str
    positions: NDArray[np.intp]
    """The positions of the label's proofs in the track."""
    against_previous: Comparison | None
    """The comparison as `cuzk compare` makes it, which includes the time in the queue."""


def latest_labels(track: Track, threshold: float) -> list[Labelled]:
    """Return the latest labels in order of first use.

    If there are too many, those with a single proof are left out.
    """
    places: dict[str, list[int]] = {}
    for position, label in enumerate(track.recorded.labels):
        if label is not None:
            places.setdefault(label, []).append(position)
    least = 1 if len(places) <= MOST_LABELS else 2
    found: list[Labelled] = []
    for label in [name for name, each in places.items() if len(each) >= least][-MOST_LABELS:]:
        positions, comparison = np.array(places[label]), None
        if found:
            sides = track.recorded[found[-1].positions], track.recorded[positions]
            comparison = compare(*sides, threshold)
        found.append(Labelled(label, positions, comparison))
    return found
