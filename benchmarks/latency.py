"""How long a WinningPoSt takes while the card is busy with other proofs."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from statistics import median

import numpy as np

from benchmarks.rig import Figures, Rig
from cuzk.engine import Engine, EngineSettings, Job
from cuzk.errors import CancelledError
from cuzk.filecoin.registry import spec_named
from cuzk.filecoin.statement import load_statement, make_sample
from cuzk.trace import Trace

_TRIES = 50
_MEAN_GAP_SECONDS = 0.15


def winning_during(rig: Rig, kind: str) -> Figures:
    """From the request's bytes to the verified proof. Two other proofs are always in flight."""
    winning, other = spec_named(rig.with_key("winning")), spec_named(rig.with_key(kind))
    requests = [make_sample(winning, seed) for seed in range(_TRIES + 1)]
    stop, chance = threading.Event(), random.Random(0)
    jobs: list[Job] = []

    def keep_busy(seed: int) -> None:
        request = make_sample(other, seed)
        with suppress(CancelledError):
            while not stop.is_set():
                jobs.append(job := engine.job(load_statement(request)))
                job.prove(Trace())

    def prove(index: int) -> float:
        started = time.perf_counter()
        engine.job(load_statement(requests[index])).prove(Trace())
        return time.perf_counter() - started

    with Engine(EngineSettings(home=rig.home, test_params=True)) as engine:
        engine.preload(other)
        prove(_TRIES)
        with ThreadPoolExecutor(2) as pool:
            background = [pool.submit(keep_busy, seed) for seed in range(2)]
            try:
                while not (engine.status().devices[0].job or background[0].done()):
                    time.sleep(0.01)
                seconds = []
                for index in range(_TRIES):
                    time.sleep(chance.expovariate(1 / _MEAN_GAP_SECONDS))
                    seconds.append(prove(index))
            finally:
                stop.set()
                for job in jobs:
                    job.cancel()
            for each in background:
                each.result()
    p99 = float(np.percentile(seconds, 99))
    return {"median_seconds": median(seconds), "p99_seconds": p99, "most_seconds": max(seconds)}
