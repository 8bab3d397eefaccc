"""Rows for small cards, small hosts and mixed load, each beside the forecast that `doctor` makes.

They share one engine, which holds both keys after the disk has had room for only one at a time.
A time runs from a request's bytes to the verified proof, and WinningPoSts arrive throughout.
The keys are plain ones.
"""

import json
import random
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import asdict, replace
from functools import cache, partial
from itertools import pairwise
from statistics import median
from typing import Any
from unittest.mock import patch

from benchmarks.latency import Latencies
from benchmarks.meters import GIB
from benchmarks.rig import Figures, Rig
from cuzk.engine import Engine, Job, Priority
from cuzk.engine.measuring.rates import Rates, measure_disk
from cuzk.errors import CancelledError
from cuzk.filecoin.by_kind import load_statement, make_sample
from cuzk.filecoin.registry import CircuitSpec, Kind, spec_named
from cuzk.settings import load_settings
from cuzk.trace import Trace

_ARRIVALS = 5
_ARRIVAL_GAPS = 1.0, 3.0
_WINNING_GAP, _WINNING_GAP_IN_A_LOAD = 1.5, 0.2
_sample = cache(make_sample)


class Rack:
    def __init__(self, rig: Rig) -> None:
        self.rig = rig
        self._engine: Engine | None = None
        self._geforce = False
        self.rates: Rates | None = None
        self._jobs: list[Job] = []
        self.winning_forecast: list[float] = []
        """By percentile, beside the worst of the work forecast under these settings."""

    @property
    def engine(self) -> Engine:
        assert self._engine
        return self._engine

    def close(self) -> None:
        if self._engine:
            self._engine.close()
        self._engine = None

    def spec(self, kind: Kind) -> CircuitSpec:
        return spec_named(f"{kind}-{self.rig.size}")

    def configure(self, geforce: bool = False, **flags: Any) -> None:
        """With these settings and the defaults for the rest, perhaps on the imitated GeForce."""
        if geforce != self._geforce:
            self.close()
            self._geforce, self.rates = geforce, None
        flags |= {"home": self.rig.home, "test_params": True, "plain_key": True}
        settings = load_settings(flags).engine
        self.winning_forecast = [0.0] * 101
        if self._engine:
            self._engine.reconfigure(settings)
        else:
            self._engine = Engine(settings)
            with imitating() if geforce else nullcontext():
                self._engine.start()
        if not self.rates:
            self.rates = self.engine.measure()
            report("rates", asdict(self.rates))
        self.rig.with_key(Kind.WINNING)
        self.prove(Kind.WINNING)

    def holds(self, kind: Kind) -> bool:
        keys = self._engine.status().keys if self._engine else ()
        return any(key.circuit == self.spec(kind).name for key in keys)

    def load(self, kind: Kind) -> Figures:
        """Makes the key if it is neither held nor on the disk. That may delete the other's file."""
        spec = self.spec(kind)
        with ThreadPoolExecutor(1) as pool:
            pool.submit(_sample, spec)
            if not self.holds(kind):
                self.rig.with_key(kind, plain=True)
        with self.winning_posts(_WINNING_GAP_IN_A_LOAD) as winning:
            started = time.perf_counter()
            self.engine.preload(spec)
            seconds = time.perf_counter() - started
        key = next(key for key in self.engine.status().keys if key.circuit == spec.name)
        tiers = [size / GIB for size in (key.device_bytes, key.host_bytes, key.file_bytes)]
        figures = {"seconds": seconds, "card_host_file_gib": tiers, "winning": winning.figures()}
        return report(f"{kind} key load", figures)

    def forecast(self, kind: Kind, sealing: Kind | None = None) -> Figures:
        assert self.rates
        rates, spec = self.rates, self.spec(kind)
        if not self.engine.settings.page_cache:
            rates = replace(rates, disk_bytes=measure_disk(self.rig.key_path(spec.name)))
        found = self.engine.forecast(spec, rates, self.spec(sealing) if sealing else None)
        winning = self.engine.forecast(self.spec(Kind.WINNING), rates).seconds
        waits = zip(self.winning_forecast, found.winning_waits, strict=True)
        self.winning_forecast = [max(before, winning + wait) for before, wait in waits]
        figures = {
            "seconds": found.seconds,
            "sustained_seconds": found.sustained_seconds,
            "winning_p99_seconds": winning + found.winning_waits[99],
            "disk_gb_a_second": rates.disk_bytes / 1e9,
        }
        return report(f"{kind} forecast", figures)

    def prove(self, kind: Kind, trace: Trace | None = None) -> tuple[float, float]:
        """When it began and ended."""
        request, started = _sample(self.spec(kind)), time.perf_counter()
        job = self.engine.job(load_statement(request), Priority.of(kind))
        self._jobs.append(job)
        job.prove(trace or Trace())
        if job.redone:
            raise RuntimeError(f"a {kind} proof verified only at its second attempt")
        return started, time.perf_counter()

    def timed(self, kind: Kind, what: str) -> float:
        started, ended = self.prove(kind, trace := Trace())
        phases = dict.fromkeys((phase.name for phase in trace.phases), 0.0)
        for phase in trace.phases:
            phases[phase.name] += phase.seconds
        report(f"{kind} {what}", {"seconds": ended - started, "phases": phases})
        return ended - started

    def card_gib(self) -> float:
        """In use on the first card, by the driver's count."""
        device = self.engine.status().devices[0]
        return (device.total_bytes - device.free_bytes) / GIB

    @contextmanager
    def winning_posts(self, mean_gap: float) -> Iterator[Latencies]:
        stop, latencies, chance = threading.Event(), Latencies(), random.Random(0)

        def keep_arriving() -> None:
            while not stop.wait(chance.uniform(0, 2 * mean_gap)):
                with latencies.timing() as trace:
                    self.prove(Kind.WINNING, trace)

        with ThreadPoolExecutor(1) as pool:
            arriving = pool.submit(keep_arriving)
            try:
                yield latencies
            finally:
                stop.set()
            arriving.result()

    @contextmanager
    def sealing(self) -> Iterator[Callable[[float], list[float]]]:
        """Keeps two sectors in flight. Gives a function that waits for a sector to end after a
        moment, and says when sealing began and when each sector so far has ended."""
        stop, ends = threading.Event(), [time.perf_counter()]

        def keep_sealing(delay: float) -> None:
            with suppress(CancelledError):
                while not stop.wait(delay):
                    ends.append(self.prove(Kind.POREP)[1])
                    delay = 0

        def wait_past(moment: float) -> list[float]:
            while len(ends) < 2 or ends[-1] < moment:
                for each in running:
                    with suppress(TimeoutError):
                        each.result(0.01)
            return ends.copy()

        with ThreadPoolExecutor(2) as pool:
            running = [pool.submit(keep_sealing, delay) for delay in (0, 2)]
            try:
                yield wait_past
            finally:
                stop.set()
                while not all(each.done() for each in running):
                    while self._jobs:
                        self._jobs.pop().cancel()
                    time.sleep(0.01)


def imitating() -> AbstractContextManager[object]:
    from benchmarks.geforce import ImitatedGeForce  # It needs CuPy.

    return patch("cuzk.backends.cuda.card.CudaDevice", ImitatedGeForce)


def rates(rack: Rack, **flags: Any) -> Figures:
    """What the forecasts rest on."""
    rack.configure(**flags)
    assert rack.rates
    return asdict(rack.rates)


def alone(rack: Rack, kind: Kind, **flags: Any) -> Figures:
    rack.configure(**flags)
    load, forecast = rack.load(kind), rack.forecast(kind)
    with rack.winning_posts(_WINNING_GAP) as winning:
        seconds = [rack.timed(kind, "alone") for _ in range(rack.rig.count)]
    return {
        "seconds": seconds,
        "median_seconds": median(seconds),
        "winning": winning.figures(rack.winning_forecast),
        "forecast": forecast,
        "card_gib": rack.card_gib(),
        "key_load": load,
    }


def mixed(rack: Rack, geforce: bool = False, **flags: Any) -> Figures:
    """WindowPoSts during sustained sealing. A sector's time runs from the end of the one before."""
    kinds, chance = (Kind.POREP, Kind.WPOST), random.Random(0)
    loads = {}
    if geforce or not all(map(rack.holds, kinds)):
        rack.close()  # The host's memory is divided at the start, and both keys need all of it.
        if (derived := rack.rig.derived_path(rack.spec(Kind.POREP).name)).parent.is_symlink():
            derived.unlink(missing_ok=True)
        # Another process makes the keys, on the rest of the card.
        rack.configure(geforce, vram="23GiB")
        loads = {kind: rack.load(kind) for kind in kinds}
    rack.configure(geforce, **flags)
    loads = {kind: rack.load(kind) for kind in kinds} | loads
    forecasts = {"porep": rack.forecast(Kind.POREP), "wpost": rack.forecast(Kind.WPOST, Kind.POREP)}

    arrivals = []
    with rack.sealing() as wait_past, rack.winning_posts(_WINNING_GAP) as winning:
        began, first = wait_past(0)[:2]
        report("porep alone", {"seconds": first - began})
        for _ in range(_ARRIVALS):
            time.sleep(chance.uniform(*_ARRIVAL_GAPS))
            seconds = rack.timed(Kind.WPOST, "during sealing")
            arrivals.append((time.perf_counter(), seconds))
        ends, card_gib = wait_past(time.perf_counter())[1:], rack.card_gib()
    post_alone = rack.timed(Kind.WPOST, "alone")

    sectors = []
    for start, end in pairwise(ends):
        if count := sum(start < ended <= end for ended, _ in arrivals):
            excess = (end - start - (first - began)) / count - post_alone
            sectors.append({"seconds": end - start, "window_posts": count, "excess_each": excess})
    return {
        "wpost_seconds": [seconds for _, seconds in arrivals],
        "wpost_alone_seconds": post_alone,
        "sector_alone_seconds": first - began,
        "interrupted_sectors": sectors,
        "winning": winning.figures(rack.winning_forecast),
        "forecast": forecasts,
        "card_gib": card_gib,
        "key_loads": loads,
    }


def report(what: str, figures: Figures) -> Figures:
    """At once, in case the run is cut short."""
    rounded = json.loads(json.dumps(figures), parse_float=lambda text: round(float(text), 3))
    print(f"  {time.strftime('%T')} {what}", json.dumps(rounded), flush=True)
    return figures


_SMALL_HOST: Figures = {"vram": "16GiB", "total_budget": "32GiB", "page_cache": False}
# In this order, each key is made once, and PoRep's is deleted only after it was last read.
RACK_ROWS: dict[str, Callable[[Rack], Figures]] = {
    "rates": rates,
    "rates-geforce": partial(rates, geforce=True),
    "porep-small-host": partial(alone, kind=Kind.POREP, **_SMALL_HOST),
    "mixed-23g": partial(mixed, vram="23GiB"),
    "mixed": mixed,
    "wpost-10g": partial(alone, kind=Kind.WPOST, vram="10GiB"),
    "wpost-small-host": partial(alone, kind=Kind.WPOST, **_SMALL_HOST),
    "mixed-geforce": partial(mixed, geforce=True, vram="23GiB"),
}
