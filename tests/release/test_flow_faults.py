import numpy as np

from cuzk.backends.points import PendingSum
from tests.engine.rig import request


def test_a_sum_that_is_off_the_curve_is_redone(tiny_prover, prefect_url, monkeypatch):
    def include(total, points, *weights, real=PendingSum.include):
        flipped = flips and flips.pop()
        real(total, (lambda: points() ^ np.uint8(1)) if flipped else points, *weights)

    monkeypatch.setenv("PREFECT_API_URL", prefect_url)
    prover, flips = tiny_prover(), [1]
    monkeypatch.setattr(PendingSum, "include", include)
    state = prover.prove(request())
    assert (state.status, state.redone) == ("completed", 1)
