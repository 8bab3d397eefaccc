"""Where a series of timings changes its level, by seeded binary segmentation.

The method is that of Kovács, Li, Bühlmann and Munk (Biometrika 110, 2023). Steps up and down
cancel in a long stretch, so the best split is sought in overlapping intervals of every scale.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import percentile_filter

from cuzk.storage.history.series import Seconds

FEWEST = 5
"""A change needs at least this many proofs on each side of it."""
_LEAST_SCORE = 5.0
"""The least step that counts, in standard errors. Among 5,000 proofs, noise reaches about 4."""
_NOISE_WINDOW = 101
_LEAST_NOISE = 1e-4
_QUARTILE_OF_DIFFERENCES = 1.627
"""The upper quartile of |x - y|, for independent standard normal x and y."""
_OUTLYING = 2.5


def change_points(seconds: Seconds) -> list[int]:
    """Return the position at which each new level begins, in order."""
    if len(seconds) < 2 * FEWEST:
        return []
    # Noise grows with the time taken, but in logarithms it stays the same.
    values = np.log(seconds + 1e-3 * seconds.mean() + 1e-9)
    noise = _local_noise(values)
    level = _running_median(values)
    calm = np.clip(values, level - _OUTLYING * noise, level + _OUTLYING * noise)
    sums, variances = (np.concatenate([[0.0], np.cumsum(x)]) for x in (calm, noise**2))
    found, stretches = [], [(0, len(values))]
    while stretches:
        start, end = stretches.pop()
        score, at = _best_split(sums, variances, start, end)
        if score > _LEAST_SCORE:
            found.append(at)
            stretches += [(start, at), (at, end)]
    return sorted(found)


def _local_noise(values: Seconds) -> Seconds:
    """Estimate the noise near each proof, since a host has quiet days and busy ones.

    It is taken from the differences between neighbours, which a step hardly affects.
    """
    jumps = np.abs(np.diff(values, prepend=values[1]))
    quartile: Seconds = percentile_filter(jumps, 75, size=min(_NOISE_WINDOW, len(jumps)))
    return np.maximum(quartile / _QUARTILE_OF_DIFFERENCES, _LEAST_NOISE)


def _running_median(values: Seconds) -> Seconds:
    """Smooth out every change that lasts for fewer than FEWEST proofs."""
    medians = np.median(sliding_window_view(values, 2 * FEWEST - 1), axis=1)
    return np.pad(medians, FEWEST - 1, "edge")


def _best_split(sums: Seconds, variances: Seconds, start: int, end: int) -> tuple[float, int]:
    """Return the best split's score and position.

    The score is the difference between the two sides' means, divided by its standard error.
    """
    best, length = (0.0, start), end - start
    while length >= 2 * FEWEST:
        count = 1 + -(-2 * (end - start - length) // length)  # Each overlaps the next by half.
        left = np.linspace(start, end - length, count).astype(int)[:, None]
        right, before = left + length, np.arange(FEWEST, length - FEWEST + 1)
        at, after = left + before, length - before
        step = (sums[right] - sums[at]) / after - (sums[at] - sums[left]) / before
        variance = (variances[right] - variances[left]) / (before * after)
        scores = np.abs(step) / np.sqrt(variance)
        best = max(best, (float(scores.max()), int(at.flat[scores.argmax()])))
        length = 2 * length // 3
    return best
