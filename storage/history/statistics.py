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
    shares = [(weight**2 * _variance(sample), sample) for weight, sample in terms]
    margin = _quantile(shares, alpha) * math.sqrt(sum(share for share, _ in shares))
    return Estimate(value, value - margin, value + margin)


def relative_change(a: Seconds, b: Seconds, alpha: float = ALPHA) -> Estimate:
    """typical(b) / typical(a) - 1, with Fieller's interval, which allows for the noise in `a` too.

    The interval holds each ratio r for which b - r·a is within its noise, so it leaves out zero
    exactly when that of `difference` does. It has no upper end if `a` is too noisy to tell from 0.
    """
    x, y = typical(a), typical(b)
    value = y / x - 1 if x else 0.0
    if not x or min(len(a), len(b)) < FEWEST_RUNS:
        return Estimate(value)
    t = _quantile([(_variance(a), a), (_variance(b), b)], alpha)
    # The ends are the roots of (y - r·x)² = t²·(Vb + r²·Va), which is p·r² - 2·x·y·r + q = 0.
    p, q = x**2 - t**2 * _variance(a), y**2 - t**2 * _variance(b)
    far = x * y + math.sqrt(max((x * y) ** 2 - p * q, 0))
    low = q / far if q > 0 else 0.0  # No time is below zero.
    return Estimate(value, low - 1, far / p - 1 if p > 0 else None)


def _variance(sample: Seconds) -> float:
    """Return the variance of the sample's trimmed mean."""
    middle = _middle(sample)
    winsorised = np.clip(sample, middle[0], middle[-1])
    return float(winsorised.var()) * len(sample) / (len(middle) * (len(middle) - 1))


def _quantile(shares: Sequence[tuple[float, Seconds]], alpha: float) -> float:
    """Return Student's t by Welch's degrees of freedom, given each sample's share of a variance."""
    inverse_freedom = sum(share**2 / (_kept(sample) - 1) for share, sample in shares)
    if inverse_freedom == 0:
        return 0.0
    freedom = sum(share for share, _ in shares) ** 2 / inverse_freedom
    return float(stdtrit(freedom, 1 - alpha / 2))


def _kept(values: Seconds) -> int:
    return len(values) - 2 * int(_TRIM * len(values))


def _middle(values: Seconds) -> Seconds:
    cut = int(_TRIM * len(values))
    return np.sort(values)[cut : len(values) - cut]
