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
from cuzk.jobs.intake import job_facts, load_provable, refused_facts
from cuzk.jobs.worker import Worker
from cuzk.storage.ledger.records import DirectRun, JobFacts, JobState, noting_key
from cuzk.trace import Phase, Trace

log = logging.getLogger("cuzk.rpc")


class Submission:
    """No step raises: a failure is kept in `error`."""

    facts: JobFacts
    _statement: Statement
    _job: Job

    def __init__(
        self, worker: Worker, request: Request, priority: Priority | None, afresh: bool
    ) -> None:
        self.request, self.received_at = request, time.time()
        self._clock = time.monotonic()
        self.afresh = afresh
        """A benchmark's request: proved on the direct path, whatever else is known or running."""
        self.error: Exception | None = None
        self._worker, self._priority = worker, priority
        self._trace = Trace()
        self._proof: bytes | None = None
        self._partition_proofs: bytes | None = None
        self._redone = 0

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
            facts = job_facts(statement, engine.find_key(statement.spec))
            job = engine.job(statement, self._priority, f"{facts.circuit} {facts.job_id}")
            self._statement, self._job, self.facts = statement, job, facts

    def enqueue(self) -> JobState | None:
        """Hand the job to the flow."""
        with self._recording_error():
            return self._worker.submit(
                self.request,
                self._statement,
                self._trace.phases,
                priority=self._priority,
                received_at=self.received_at,
            )
        return None

    def prove(self) -> None:
        """The direct path, which needs neither Prefect nor the ledger nor the disk."""
        with self._recording_error():
            self._proof = self._job.prove(self._trace)
        self._redone, self._partition_proofs = self._job.redone, self._job.partition_proofs

    def cancel(self) -> None:
        self._job.cancel()

    def run(self, provenance: dict[str, Any]) -> DirectRun:
        return DirectRun(
            received_at=self.received_at,
            finished_at=time.time(),
            phases=self._trace.phases,
            proof=self._proof,
            partition_proofs=self._partition_proofs,
            error=self.error,
            redone=self._redone,
            provenance=noting_key(provenance, bool(self._proof) and self._job.derived_key),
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
            self.error = error.with_traceback(None)  # Its frames hold the input.
