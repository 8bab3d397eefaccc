"""The blocking steps of one request from a node, whether it came by gRPC or from Lotus."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from cuzk.engine import Job, Priority
from cuzk.errors import CuzkError, DeviceLostError, InputError
from cuzk.filecoin.registry import Kind
from cuzk.filecoin.request import Request
from cuzk.filecoin.statement import Statement
from cuzk.jobs.direct import direct_run
from cuzk.jobs.intake import load_provable, node_job_facts, refused_facts
from cuzk.jobs.worker import Worker
from cuzk.storage.ledger.interests import Interest
from cuzk.storage.ledger.records import DirectRun, JobFacts, JobState
from cuzk.trace import Phase, Trace

log = logging.getLogger("cuzk.rpc")


class Submission:
    """Takes one request to its job. No step raises: a failure is kept in `error`."""

    facts: JobFacts
    _statement: Statement

    def __init__(
        self, worker: Worker, request: Request, priority: Priority | None, afresh: bool
    ) -> None:
        self.request, self.received_at = request, time.time()
        self._clock = time.monotonic()
        self.afresh = afresh
        """A benchmark sets this to have its request proved directly, even if it has a proof."""
        self.error: Exception | None = None
        self._worker, self._priority = worker, priority
        self._trace = Trace()
        self._job: Job | None = None
        self._proof = b""

    def load(self) -> None:
        """Check the input and find its key, which together name the job."""
        self._trace.add(Phase.since("queue", self._clock))
        self.facts = refused_facts(self.request)
        with self._recording_error():
            engine = self._worker.engine
            statement = load_provable(self.request, engine.settings.threads, self._trace)
            if statement.spec.kind is Kind.WPOST and statement.partitions > 1:
                raise InputError(
                    f"a WindowPoSt request is one partition of at most {statement.spec.sectors} "
                    f"sectors, and this one has {len(self.request.payloads)}"
                )
            facts = node_job_facts(statement, engine.find_key(statement.spec))
            job = engine.job(statement, self._priority, f"{facts.circuit} {facts.job_id}")
            self._statement, self._job, self.facts = statement, job, facts

    def enqueue(self, interest: Interest) -> JobState | None:
        """Queue the job in the ledger, together with its caller's interest in it."""
        with self._recording_error():
            return self._worker.submit(
                self.request,
                self._statement,
                self._trace.phases,
                priority=self._priority,
                received_at=self.received_at,
                interest=interest,
            )
        return None

    def prove(self) -> None:
        """Prove on the direct path, which needs neither Prefect nor the ledger nor the disk."""
        assert self._job is not None
        with self._recording_error():
            self._proof = self._job.prove(self._trace)

    def cancel(self) -> None:
        if self._job is not None:
            self._job.cancel()

    def run(self, provenance: dict[str, Any]) -> DirectRun:
        """Describe a request that was refused, or was proved on the direct path."""
        outcome, trace = self.error or self._proof, self._trace
        return direct_run(
            outcome, self.received_at, work=self._job, trace=trace, provenance=provenance
        )

    @contextmanager
    def _recording_error(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if isinstance(error, DeviceLostError):
                self._worker.fatal = error
            elif not isinstance(error, CuzkError):
                log.exception("Unexpected failure in job %s", self.facts.job_id)
            # The traceback's frames would keep the input in memory.
            self.error = error.with_traceback(None)
