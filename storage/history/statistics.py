"""Differences between timings, by Yuen's test (Biometrika 61, 1974).

It is Welch's test on trimmed means. A busy host makes a few runs very slow, and these would
swamp a plain mean and its variance. Unlike a rank test, it works from three runs a side.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from cuzk.storage.history.series import Seconds

FEWEST_RUNS = 3
ALPHA = 0.05
_TRIM = 0.2


@dataclass(frozen=True)
class Estimate:
    """A value and its confidence interval. With too few runs, the interval is unknown."""

    value: float
    low: float | None = None
    high: float | None = None

    @property
    def beyond_noise(self) -> bool:
        return self.low is not None and self.high is not None and not self.low <= 0 <= self.high

    def scaled(self, factor: float) -> "Estimate":
        return Estimate(*(None if x is None else x * factor for x in vars(self).values()))  # type: ignore[arg-type]


def typical(values: Seconds) -> float:
    """The mean without the fastest and the slowest fifth."""
    return float(_middle(values).mean())


def difference(a: Seconds, b: Seconds, alpha: float = ALPHA) -> Estimate:
    return contrast([(-1, a), (1, b)], alpha)


def contrast(terms: Sequence[tuple[float, Seconds]], alpha: float = ALPHA) -> Estimate:
    """Σ weight · typical(sample), over independent samples."""
    value = sum(weight * typical(sample) for weight, sample in terms)
    if min(len(sample) for _, sample in terms) < FEWEST_RUNS:
        return Estimate(value)
    variance, inverse_freedom = 0.0, 0.0
    for weight, sample in terms:
        middle = _middle(sample)
        kept = len(middle)
        winsorised = np.clip(sample, middle[0], middle[-1])
        share = weight**2 * float(winsorised.var()) * len(sample) / (kept * (kept - 1))
        variance += share
        inverse_freedom += share**2 / (kept - 1)
    if inverse_freedom == 0:
        return Estimate(value, value, value)
    margin = float(stdtrit(variance**2 / inverse_freedom, 1 - alpha / 2)) * math.sqrt(variance)
    return Estimate(value, value - margin, value + margin)


def _middle(values: Seconds) -> Seconds:
    cut = int(_TRIM * len(values))
    return np.sort(values)[cut : len(values) - cut]
