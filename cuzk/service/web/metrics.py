"""Prometheus metrics, under upstream's names where it has them."""

import logging
import threading
import time
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily, Metric, UnknownMetricFamily

from cuzk.errors import CuzkError
from cuzk.filecoin.registry import Kind
from cuzk.incidents import Trouble
from cuzk.jobs.jobs import Jobs
from cuzk.service.kinds import KINDS
from cuzk.storage.history.jobs import job_tasks
from cuzk.storage.history.wording import miner_name
from cuzk.storage.ledger.models import Status
from cuzk.storage.ledger.records import JobState
from cuzk.storage.ledger.stages import stage_of
from cuzk.timings import covered
from cuzk.trace import Phase

MOST_MINERS = 100
"""Any caller can name new miners, and each makes series that last. Later ones count as `other`."""
_SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2, 3, 5, 8, 12, 20, 30, 60, 120, 300, 600, 1800)

disable_created_metrics()  # type: ignore[no-untyped-call]
log = logging.getLogger("cuzk.rpc")


@dataclass(frozen=True)
class Load:
    """What the service holds at one moment."""

    status: Any
    """The reply to GetStatus."""
    lane_bytes: dict[str, int]
    unrecorded: int
    cpu_fallbacks: Mapping[str, int] = field(default_factory=dict)
    incidents: Mapping[str, int] = field(default_factory=dict)


class Metrics:
    """Thread-safe metrics. The counts start at zero with the process, and never fall."""

    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        self._ended: dict[str, Counter] = {
            Status.COMPLETED: _by_kind("proofs_completed", "Jobs completed.", None),
            Status.FAILED: _by_kind("proofs_failed", "Jobs failed.", None),
            Status.CANCELLED: _by_kind("proofs_cancelled", "Jobs cancelled.", registry),
        }
        self._test_key = _by_kind(
            "test_key_proofs", "Proofs that the network would not accept.", registry
        )
        self._rejected = _by_kind(
            "requests_rejected", "Requests that found their queue full.", registry
        )
        self._hand_overs = _by_kind("hand_overs", "Requests given to the other prover.", registry)
        self._disagreements = _by_kind(
            "shadow_disagreements", "Requests that only one prover could prove.", registry
        )
        self._retries = _by_kind("retries", "Tasks that were run again.", registry)
        self._unverified = _by_kind(
            "verification_failures", "Partitions whose proof did not verify.", registry
        )
        self._durations = Histogram(
            "cuzk_proof_duration_seconds",
            "From request to verified proof.",
            ["proof_kind"],
            buckets=_SECONDS,
            registry=registry,
        )
        self._stages = Histogram(
            "cuzk_stage_duration_seconds",
            "One task of one job, or the job's wait in the queue.",
            ["proof_kind", "stage"],
            buckets=_SECONDS,
            registry=registry,
        )
        self._by_miner = Counter(
            "cuzk_miner_proofs",
            "Jobs that have ended, by their miner.",
            ["miner", "proof_kind", "status"],
            registry=registry,
        )
        self._miners: set[int | None] = set()
        self.last_successes: dict[str, float] = {}
        """When this process last proved each kind."""
        for kind in KINDS:
            self._durations.labels(_label(kind))
        ProcessCollector(registry=registry)
        registry.register(self)
        self._counted_runs: deque[int | None] = deque(maxlen=1000)
        self._lock = threading.Lock()

    def add(self, collector: Any) -> None:
        self._registry.register(collector)

    def total(self, status: str) -> int:
        [family] = self._ended[status].collect()
        return int(sum(sample.value for sample in family.samples))

    def count_rejection(self, kind: Kind) -> None:
        self._rejected.labels(_label(kind)).inc()

    def count_hand_over(self, kind: Kind) -> None:
        self._hand_overs.labels(_label(kind)).inc()

    def count_disagreement(self, kind: Kind) -> None:
        self._disagreements.labels(_label(kind)).inc()

    def count_direct(self, state: JobState, phases: Sequence[Phase]) -> None:
        self._count_job(state)
        tasks = defaultdict(list)
        for phase in phases:
            if phase.name != "queue":
                tasks[stage_of(phase), phase.partition].append(phase)
        spans = [(stage, covered(spent)) for (stage, _), spent in tasks.items()]
        self._count_tasks(state.kind, spans, retries=state.redone)

    def count_run(self, state: JobState) -> None:
        """Count a flow's finished run once, although the worker and the broker both report it."""
        with self._lock:
            if state.run_id in self._counted_runs:
                return
            self._counted_runs.append(state.run_id)
            self._count_job(state)

    def count_attempts(self, jobs: Jobs, claimed: JobState) -> None:
        """Count the tasks of a run that this process has just ended, as the ledger has them."""
        try:
            state = jobs.ledger.state(claimed.job_id)
            attempts = job_tasks(jobs.database, claimed.job_id)
        except CuzkError as error:
            log.warning("Job %s is missing from the metrics: %s", claimed.job_id, error)
            return
        ours = [attempt for attempt in attempts if attempt["run_id"] == claimed.run_id]
        spans = [(a["stage"], a["seconds"]) for a in ours if a["status"] == Status.COMPLETED]
        self._count_tasks(state.kind, spans, retries=sum(a["attempt"] > 1 for a in ours))
        if state.finished and state.run_id == claimed.run_id:
            self.count_run(state)

    def text(self, load: Load) -> str:
        return (generate_latest(self._registry) + generate_latest(_snapshot(load))).decode()

    def collect(self) -> Iterator[Metric]:
        """Yield upstream's two names for each count: the total, and without `_total` that
        by kind.
        """
        for status in (Status.COMPLETED, Status.FAILED):
            [family] = self._ended[status].collect()
            yield CounterMetricFamily(family.name, family.documentation, self.total(status))
            by_kind = UnknownMetricFamily(family.name, family.documentation, labels=["proof_kind"])
            for sample in family.samples:
                by_kind.add_metric([sample.labels["proof_kind"]], sample.value)
            yield by_kind

    def _count_tasks(self, kind: str, spans: Iterable[tuple[str, float]], retries: int) -> None:
        self._retries.labels(_label(kind)).inc(retries)
        for stage, seconds in spans:
            self._stages.labels(_label(kind), stage).observe(seconds)

    def _count_job(self, state: JobState) -> None:
        label = _label(state.kind)
        if ended := self._ended.get(state.status):
            ended.labels(label).inc()
            self._by_miner.labels(self._miner_label(state.miner_id), label, state.status).inc()
        self._unverified.labels(label).inc(state.redone)
        if state.status == Status.COMPLETED:
            self.last_successes[state.kind] = state.finished_at or time.time()
            self._test_key.labels(label).inc(state.test_key)
            self._durations.labels(label).observe(state.timings_ms["total"] / 1000)
            self._stages.labels(label, "queue").observe(state.timings_ms["queue"] / 1000)

    def _miner_label(self, miner_id: int | None) -> str:
        if len(self._miners) < MOST_MINERS:
            self._miners.add(miner_id)
        return miner_name(miner_id) if miner_id in self._miners else "other"


def _label(kind: str) -> str:
    return KINDS[Kind(kind)].metric


def _by_kind(name: str, meaning: str, registry: CollectorRegistry | None) -> Counter:
    """Make a counter with every kind at zero, so that Prometheus's rate sees the first event."""
    counter = Counter(f"cuzk_{name}", meaning, ["proof_kind"], registry=registry)
    for kind in KINDS:
        counter.labels(_label(kind))
    return counter


def _snapshot(load: Load) -> CollectorRegistry:
    """Return the metrics whose values are kept elsewhere, and only read here."""
    registry, status = CollectorRegistry(), load.status

    def gauge(name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"cuzk_{name}", meaning, labels, registry=registry)

    unrecorded = Counter("cuzk_unrecorded_runs", "Runs missing from the ledger.", registry=registry)
    unrecorded.inc(load.unrecorded)
    fallbacks = _by_kind("cpu_fallbacks", "Jobs that went from a card to the CPU.", registry)
    for kind, count in load.cpu_fallbacks.items():
        fallbacks.labels(_label(kind)).inc(count)
    incidents = Counter("cuzk_incidents", "Recorded by this host.", ["kind"], registry=registry)
    for trouble in Trouble:
        incidents.labels(trouble.value).inc(load.incidents.get(trouble, 0))

    gauge("uptime_seconds", "Since the service started.").set(status.uptime_seconds)
    gauge("queue_depth", "Jobs waiting.").set(sum(queue.pending for queue in status.queues))
    gauge("running_jobs", "Jobs in progress.").set(sum(each.in_progress for each in status.queues))
    gauge("gpu_workers", "GPUs in use.").set(len(status.gpus))
    gauge("pinned_memory_bytes", "Host memory pinned for keys.").set(status.pinned_memory_bytes)
    gauge("pinned_memory_limit_bytes", "Its budget.").set(status.pinned_memory_limit_bytes)
    jobs = gauge("jobs", "Unfinished jobs.", "proof_kind", "state")
    labels = {names.status: names.metric for names in KINDS.values()}
    for queue in status.queues:
        for state in ("pending", "in_progress"):
            jobs.labels(labels[queue.proof_kind], state).set(getattr(queue, state))
    lanes = gauge("queue_bytes", "The size of unfinished jobs' requests.", "lane")
    for lane, size in load.lane_bytes.items():
        lanes.labels(lane).set(size)
    keys = gauge("key_bytes", "Keys in memory.", "circuit")
    for key in status.loaded_srs:
        keys.labels(key.circuit_id).set(key.size_bytes)
    for name in ("vram_total_bytes", "vram_free_bytes"):
        memory = gauge(name, "Device memory.", "gpu")
        for gpu in status.gpus:
            memory.labels(gpu.ordinal).set(getattr(gpu, name))
    return registry
