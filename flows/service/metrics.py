"""Prometheus metrics, under upstream's names where it has them."""

import logging
import threading
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from prometheus_client import Histogram, ProcessCollector, generate_latest
from prometheus_client.core import Metric

from cuzk.errors import CuzkError
from cuzk.filecoin.registry import Kind
from cuzk.flows.service.kinds import KINDS
from cuzk.storage.history.jobs import job_tasks
from cuzk.storage.jobs import Jobs
from cuzk.storage.ledger.models import Status
from cuzk.storage.ledger.records import JobState
from cuzk.storage.ledger.stages import stage_of
from cuzk.timings import covered
from cuzk.trace import Phase

_SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2, 3, 5, 8, 12, 20, 30, 60, 120, 300, 600, 1800)

_Samples = Iterable[tuple[dict[str, str], float]]

log = logging.getLogger("cuzk.rpc")


@dataclass(frozen=True)
class Load:
    """What the service holds at one moment."""

    status: Any
    """The reply to GetStatus."""
    lane_bytes: dict[str, int]
    unrecorded: int
    cpu_fallbacks: Mapping[str, int] = field(default_factory=dict)


class Metrics:
    """Thread-safe. Counts start at zero with the process, and never fall."""

    def __init__(self) -> None:
        self._durations = Histogram(
            "cuzk_proof_duration_seconds",
            "From request to verified proof.",
            ["proof_kind"],
            buckets=_SECONDS,
            registry=None,
        )
        self._stages = Histogram(
            "cuzk_stage_duration_seconds",
            "One task of one job, or the job's wait in the queue.",
            ["proof_kind", "stage"],
            buckets=_SECONDS,
            registry=None,
        )
        self._process = ProcessCollector(registry=None)
        self._counts: dict[str, Counter[Kind]] = defaultdict(Counter)
        self._counted_runs: deque[int | None] = deque(maxlen=1000)
        self._lock = threading.RLock()
        for names in KINDS.values():
            self._durations.labels(names.metric)

    def total(self, event: str) -> int:
        with self._lock:
            return self._counts[event].total()

    def count_rejection(self, kind: Kind) -> None:
        self._add("rejected", kind)

    def count_direct(self, state: JobState, phases: Sequence[Phase]) -> None:
        self._count_job(state)
        tasks = defaultdict(list)
        for phase in phases:
            if phase.name != "queue":
                tasks[stage_of(phase), phase.partition].append(phase)
        spans = [(stage, covered(spent)) for (stage, _), spent in tasks.items()]
        self._count_tasks(Kind(state.kind), spans, retries=state.redone)

    def count_run(self, state: JobState) -> None:
        """Of the flow. Both the worker and the callers' side report it, whoever learns first."""
        with self._lock:
            if state.run_id in self._counted_runs:
                return
            self._counted_runs.append(state.run_id)
            self._count_job(state)

    def count_attempts(self, jobs: Jobs, claimed: JobState) -> None:
        """Read a run that this process's worker has just ended back from the ledger."""
        try:
            state = jobs.ledger.state(claimed.job_id)
            attempts = job_tasks(jobs.database, claimed.job_id)
        except CuzkError as error:
            log.warning("Job %s is missing from the metrics: %s", claimed.job_id, error)
            return
        ours = [attempt for attempt in attempts if attempt["run_id"] == claimed.run_id]
        spans = [(a["stage"], a["seconds"]) for a in ours if a["status"] == Status.COMPLETED]
        self._count_tasks(Kind(state.kind), spans, retries=sum(a["attempt"] > 1 for a in ours))
        if state.finished:
            self.count_run(state)

    def _count_tasks(self, kind: Kind, spans: Iterable[tuple[str, float]], retries: int) -> None:
        self._add("retries", kind, retries)
        for stage, seconds in spans:
            self._stages.labels(KINDS[kind].metric, str(stage)).observe(seconds)

    def text(self, load: Load) -> str:
        return generate_latest(_Collected(list(self._families(load)))).decode()

    def _count_job(self, state: JobState) -> None:
        kind = Kind(state.kind)
        self._add(state.status, kind)
        self._add("unverified", kind, state.redone)
        if state.status == Status.COMPLETED:
            label, timings = KINDS[kind].metric, state.timings_ms
            self._add("test_key", kind, int(state.test_key))
            self._durations.labels(label).observe(timings["total"] / 1000)
            self._stages.labels(label, "queue").observe(timings["queue"] / 1000)

    def _add(self, event: str, kind: Kind, count: int = 1) -> None:
        with self._lock:
            self._counts[event][kind] += count

    def _by_kind(self, event: str) -> _Samples:
        with self._lock:
            return [({"proof_kind": n.metric}, self._counts[event][k]) for k, n in KINDS.items()]

    def _families(self, load: Load) -> Iterator[Metric]:
        for event in ("completed", "failed"):
            yield _counter(f"proofs_{event}", f"Jobs {event}.", [({}, self.total(event))])
            # Untyped, since as a counter it would get the suffix _total and collide with the last.
            yield _family(f"proofs_{event}", f"Jobs {event}.", "unknown", self._by_kind(event))
        for name, event, meaning in (
            ("proofs_cancelled", Status.CANCELLED, "Jobs cancelled."),
            ("test_key_proofs", "test_key", "Proofs that the network would not accept."),
            ("requests_rejected", "rejected", "Requests that found their queue full."),
            ("retries", "retries", "Tasks that were run again."),
            ("verification_failures", "unverified", "Partitions whose proof did not verify."),
        ):
            yield _counter(name, meaning, self._by_kind(event))
        yield _counter("unrecorded_runs", "Runs missing from the ledger.", [({}, load.unrecorded)])
        fallbacks = [
            ({"proof_kind": n.metric}, load.cpu_fallbacks.get(k, 0)) for k, n in KINDS.items()
        ]
        yield _counter("cpu_fallbacks", "Jobs that went from a card to the CPU.", fallbacks)
        yield from _gauges(load)
        for histogram in (self._durations, self._stages):
            for family in histogram.collect():
                family.samples = [s for s in family.samples if not s.name.endswith("_created")]
                yield family
        yield from self._process.collect()


def _gauges(load: Load) -> Iterator[Metric]:
    status = load.status
    for name, meaning, value in (
        ("uptime_seconds", "Since the service started.", status.uptime_seconds),
        ("queue_depth", "Jobs waiting.", sum(queue.pending for queue in status.queues)),
        ("running_jobs", "Jobs in progress.", sum(queue.in_progress for queue in status.queues)),
        ("gpu_workers", "GPUs in use.", len(status.gpus)),
        ("pinned_memory_bytes", "Host memory pinned for keys.", status.pinned_memory_bytes),
        ("pinned_memory_limit_bytes", "Its budget.", status.pinned_memory_limit_bytes),
    ):
        yield _family(name, meaning, "gauge", [({}, value)])
    labels = {names.status: names.metric for names in KINDS.values()}
    jobs = [
        ({"proof_kind": labels[queue.proof_kind], "state": state}, getattr(queue, state))
        for queue in status.queues
        for state in ("pending", "in_progress")
    ]
    yield _family("jobs", "Unfinished jobs.", "gauge", jobs)
    lanes = [({"lane": name}, size) for name, size in load.lane_bytes.items()]
    yield _family("queue_bytes", "The size of unfinished jobs' requests.", "gauge", lanes)
    keys = [({"circuit": key.circuit_id}, key.size_bytes) for key in status.loaded_srs]
    yield _family("key_bytes", "Keys in memory.", "gauge", keys)
    for name in ("vram_total_bytes", "vram_free_bytes"):
        cards = {str(gpu.ordinal): getattr(gpu, name) for gpu in status.gpus}
        samples = [({"gpu": ordinal}, size) for ordinal, size in cards.items()]
        yield _family(name, "Device memory.", "gauge", samples)


def _counter(name: str, meaning: str, samples: _Samples) -> Metric:
    return _family(name, meaning, "counter", samples)


def _family(name: str, meaning: str, kind: str, samples: _Samples) -> Metric:
    family = Metric(f"cuzk_{name}", meaning, kind)
    for labels, value in samples:
        family.add_sample(family.name + ("_total" if kind == "counter" else ""), labels, value)
    return family


@dataclass(frozen=True)
class _Collected:
    families: list[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families
