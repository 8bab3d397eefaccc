"""How long urgent work waits for a device, by the rule of `Workspace.end_slice`."""

from collections import deque
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from cuzk.backends.workspace import QUEUED_SECONDS

_ARRIVALS = 10_000


def wait_percentiles(slices: Sequence[float], period: float) -> list[float]:
    """From the 0th to the 100th, for work that arrives at any moment of a period in which the
    device runs slices of these lengths. For the rest of it nothing is queued.

    An arrival is noticed when the host next stops waiting, and runs behind all that is queued then.
    """
    ends = list(accumulate(slices, initial=0.0))
    queued, now = deque[float](), 0.0
    noticed = []
    for end in ends:
        queued.append(end)
        while end - queued[0] >= QUEUED_SECONDS:
            now = queued.popleft()
        noticed.append(now)
    moments = np.linspace(0, max(period, ends[-1]), _ARRIVALS)
    behind = np.take(ends, np.searchsorted(noticed, moments, side="right"), mode="clip")
    return list(map(float, np.percentile(np.maximum(behind - moments, 0), range(101))))
