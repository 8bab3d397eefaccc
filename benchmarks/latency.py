"""How long PoSt waits while the card is busy with other proofs."""

import random
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import cycle
from statistics import median

import numpy as np

from benchmarks.rig import Figures, Rig
from cuzk.engine import Engine, EngineSettings, Job
from cuzk.errors import CancelledError
from cuzk.filecoin.registry import CircuitSpec, spec_named
from cuzk.filecoin.request import Request
from cuzk.filecoin.statement import load_statement, make_sample
from cuzk.trace import Trace

_WINNING_TRIES, _WINDOW_TRIES = 50, 20
_MEAN_GAP_SECONDS = 0.15


def post_during(rig: Rig, kind: str) -> Figures:
    """WinningPoSt from the request's bytes to the verified proof, while the other proofs' key is
    loaded and then while two of them are in flight. During sealing, also WindowPoSt's wait."""
    winning, other = spec_named(rig.with_key("winning")), spec_named(rig.with_key(kind))
    window = spec_named(rig.with_key("wpost", "2k"))  # The wait does not depend on its size.
    requests = [make_sample(winning, seed) for seed in range(_WINNING_TRIES)]
    chance = random.Random(0)

    def arrive(request: Request) -> tuple[float, Trace]:
        time.sleep(chance.expovariate(1 / _MEAN_GAP_SECONDS))
        started, trace = time.perf_counter(), Trace()
        engine.job(load_statement(request)).prove(trace)
        return time.perf_counter() - started, trace

    with Engine(EngineSettings(home=rig.home, test_params=True)) as engine:
        arrive(requests[0])
        with ThreadPoolExecutor(1) as pool:
            loading, while_loading = pool.submit(engine.preload, other), []
            for request in cycle(requests):
                while_loading.append(arrive(request)[0])
                if loading.done():
                    break
        loading.result()
        with _busy(engine, other):
            seconds = [arrive(request)[0] for request in requests]
            tries = range(_WINDOW_TRIES if kind != "wpost" else 0)
            traces = [arrive(make_sample(window, seed))[1] for seed in tries]
    waits = [next(p.seconds for p in trace.phases if p.name == "queue") for trace in traces]
    return {
        "median_seconds": median(seconds),
        "p99_seconds": float(np.percentile(seconds, 99)),
        "most_seconds": max(seconds),
        "seconds_during_key_load": while_loading,
        "window_post_waits": waits,
    }


@contextmanager
def _busy(engine: Engine, spec: CircuitSpec) -> Iterator[None]:
    stop = threading.Event()
    jobs: list[Job] = []

    def keep_proving(seed: int) -> None:
        request = make_sample(spec, seed)
        with suppress(CancelledError):
            while not stop.is_set():
                jobs.append(job := engine.job(load_statement(request)))
                job.prove(Trace())

    with ThreadPoolExecutor(2) as pool:
        background = [pool.submit(keep_proving, seed) for seed in range(2)]
        try:
            while not (engine.status().devices[0].job or background[0].done()):
                time.sleep(0.01)
            yield
        finally:
            stop.set()
            for job in jobs:
                job.cancel()
        for each in background:
            each.result()
