"""The metrics of how the service stands: its build, readiness, forecast and cards."""

from collections.abc import Callable, Iterator
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from cuzk.card_health.monitor import health_of
from cuzk.card_health.sensors import THROTTLING
from cuzk.engine import Engine
from cuzk.filecoin.registry import Kind
from cuzk.service.kinds import KINDS
from cuzk.service.overview.keeper import Keeper
from cuzk.service.web.metrics import Metrics
from cuzk.version import version

_CARD_GAUGES = (
    ("temperature_celsius", "The card's temperature.", "celsius", 1),
    ("power_watts", "The power that the card draws.", "watts", 1),
    ("power_limit_watts", "Its limit.", "limit_watts", 1),
    ("clock_hertz", "The clock of the card's multiprocessors.", "clock_mhz", 1e6),
    ("memory_clock_hertz", "The clock of its memory.", "memory_clock_mhz", 1e6),
)


class Standing:
    """A collector for Prometheus. What is not known has no sample."""

    def __init__(
        self,
        engine: Engine,
        metrics: Metrics,
        keeper: Keeper,
        why_not_ready: Callable[[Kind | None], list[str]],
    ) -> None:
        self._engine, self._metrics, self._keeper = engine, metrics, keeper
        self._why_not_ready = why_not_ready

    def collect(self) -> Iterator[Metric]:
        made_by = self._engine.provenance()
        labels = {"version": version()} | {k: made_by.get(k, "") for k in ("backend", "kernels")}
        build = _gauge("build_info", "Always 1. Its labels say what runs.", *labels)
        build.add_metric(list(labels.values()), 1)
        ready = _gauge("ready", "1 while /ready answers 200.")
        ready.add_metric([], not self._why_not_ready(None))
        posts = _gauge("post_ready", "1 while this kind of PoSt can be proved.", "proof_kind")
        for kind in Kind.WINNING, Kind.WPOST:
            posts.add_metric([KINDS[kind].metric], not self._why_not_ready(kind))
        yield from (build, ready, posts, *self._from_the_ledger())
        ordinals = {device.ordinal for device in self._engine.status().devices}
        yield from _of_cards({str(ordinal): health_of(ordinal) for ordinal in ordinals})

    def _from_the_ledger(self) -> Iterator[Metric]:
        overview, fault = self._keeper.latest()
        eta = _gauge("backlog_eta_seconds", "The forecast for all unfinished jobs.")
        late = _gauge("late_jobs", "Unfinished jobs that are forecast to miss their deadlines.")
        if overview and not fault:
            late.add_metric([], sum(each.late for each in overview.backlog.jobs))
            if (seconds := overview.backlog.eta_seconds) is not None:
                eta.add_metric([], seconds)
        last = _gauge("last_success_timestamp_seconds", "The latest proof.", "proof_kind")
        moments = (self._keeper.earlier_successes or {}) | self._metrics.last_successes
        for kind in (each for each in KINDS if each in moments):
            last.add_metric([KINDS[kind].metric], moments[kind])
        yield from (eta, late, last)


def _of_cards(cards: dict[str, dict[str, Any]]) -> Iterator[Metric]:
    def known(name: str) -> Iterator[tuple[str, Any]]:
        return ((gpu, card[name]) for gpu, card in cards.items() if card.get(name) is not None)

    for name, meaning, field, scale in _CARD_GAUGES:
        gauge = _gauge(f"gpu_{name}", meaning, "gpu")
        for gpu, value in known(field):
            gauge.add_metric([gpu], value * scale)
        yield gauge
    throttled = _gauge("gpu_throttled", "1 while this reason lowers the clock.", "gpu", "reason")
    for gpu, reasons in known("throttling"):
        for reason in THROTTLING:
            throttled.add_metric([gpu, reason], reason in reasons)
    others = _gauge("gpu_other_processes", "Other processes that compute on the card.", "gpu")
    for gpu, processes in known("neighbours"):
        others.add_metric([gpu], len(processes))
    since = "since the driver was loaded."
    energy = CounterMetricFamily("cuzk_gpu_energy_joules", f"Energy used {since}", labels=["gpu"])
    for gpu, joules in known("joules"):
        energy.add_metric([gpu], joules)
    errors = CounterMetricFamily(
        "cuzk_gpu_memory_errors", f"ECC errors {since}", labels=["gpu", "kind"]
    )
    for kind in "corrected", "uncorrected":
        for gpu, count in known(f"{kind}_errors"):
            errors.add_metric([gpu, kind], count)
    yield from (throttled, others, energy, errors)


def _gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"cuzk_{name}", meaning, labels=labels)
