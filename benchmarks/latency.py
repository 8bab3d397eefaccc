"""How long PoSt waits while the card is busy with other proofs."""

import random
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import cycle
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.rig import Figures, Rig
from cuzk.engine import Engine, EngineSettings, Job
from cuzk.errors import CancelledError
from cuzk.filecoin.by_kind import load_statement, make_sample
from cuzk.filecoin.registry import CircuitSpec, spec_named
from cuzk.filecoin.request import Request
from cuzk.trace import Trace

_WINNING_TRIES, _WINDOW_TRIES = 50, 20
_MEAN_GAP_SECONDS = 0.15
_LATE_SECONDS, _LOOK_SECONDS = 0.15, 0.02
_IDLE_FILES = {"threading.py", "thread.py", "queue.py"}


class Latencies:
    """Times requests one after another, and keeps what explains the slowest."""

    def __init__(self) -> None:
        self.seconds: list[float] = []
        self._slowest: Figures = {}
        self._began = time.time()

    @contextmanager
    def timing(self) -> Iterator[Trace]:
        trace, done, started = Trace(), threading.Event(), time.time()
        with ThreadPoolExecutor(1) as pool:
            looks = pool.submit(_look_at_threads, done)
            try:
                yield trace
                seconds = time.time() - started
            finally:
                done.set()
        if seconds > max(self.seconds, default=0):
            phases = sorted((p.started - started, p.seconds, p.name) for p in trace.phases)
            self._slowest = {
                "arrived": started - self._began,
                "phases": [f"{name} {at:.3f}+{took:.3f}" for at, took, name in phases],
                **looks.result(),
            }
        self.seconds.append(seconds)

    def figures(self, forecast: Sequence[float] = ()) -> Figures:
        """Beside a forecast by percentile. Of n tries, the slowest is expected at n / (n + 1), so
        the p99 of a few is lower than that of many."""
        if not (tries := len(self.seconds)):
            return {"tries": 0}
        names, found = ("median", "p99", "most"), np.percentile(self.seconds, [50, 99, 100])
        figures = {"tries": tries, **dict(zip(names, found.tolist(), strict=True))}
        if forecast:
            expected = forecast[50], forecast[99], forecast[100 * tries // (tries + 1)]
            figures["forecast"] = dict(zip(names, expected, strict=True))
        return figures | {"slowest": self._slowest}


def _look_at_threads(done: threading.Event) -> Figures:
    """Once a request is late: where the other threads are, and the longest that this one slept
    too long, which is a hold of the GIL or a lack of cores."""
    seen: Counter[str] = Counter()
    stall, pause = 0.0, _LATE_SECONDS
    while True:
        due = time.perf_counter() + pause
        ended = done.wait(pause)
        stall, pause = max(stall, time.perf_counter() - due), _LOOK_SECONDS
        if ended:
            return {"longest_stall": stall, "threads": dict(seen.most_common(6))}
        names = {thread.ident: thread.name for thread in threading.enumerate()}
        for ident, frame in sys._current_frames().items():
            file = Path(frame.f_code.co_filename).name
            if ident != threading.get_ident() and file not in _IDLE_FILES:
                seen[f"{names.get(ident)} {file}:{frame.f_lineno} {frame.f_code.co_name}"] += 1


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
