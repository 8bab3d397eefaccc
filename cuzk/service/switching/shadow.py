"""The shadow's own work: verify the other prover's proof, make cuzk's, and record both."""

import logging
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from google.protobuf.message import DecodeError

from cuzk.engine import Priority
from cuzk.errors import CancelledError, CuzkError, InputError
from cuzk.filecoin.by_kind import load_statement
from cuzk.filecoin.request import Request
from cuzk.filecoin.statement import Statement
from cuzk.incidents import Trouble, report
from cuzk.jobs.direct import direct_run
from cuzk.jobs.intake import node_job_facts, refused_facts
from cuzk.jobs.jobs import LEAST_STORED_BYTES
from cuzk.jobs.submission import Submission
from cuzk.jobs.worker import Worker
from cuzk.provenance import provenance
from cuzk.service.grpc import wire
from cuzk.service.grpc.recorder import Recorder, request_bytes
from cuzk.service.grpc.schema import Message, pb
from cuzk.service.queue_thread import QueueThread
from cuzk.service.switching.answers import Answer, stated_chain_data
from cuzk.service.switching.forwarder import Call
from cuzk.service.web.metrics import Metrics
from cuzk.settings import Settings
from cuzk.storage.errors import StorageError
from cuzk.storage.history.relays import disagreement
from cuzk.storage.ledger import relays
from cuzk.storage.ledger.leases import Lease
from cuzk.storage.ledger.models import Relay, Verdict
from cuzk.storage.ledger.records import DirectRun, JobFacts

MAX_UNREAD_CALLS, MAX_UNREAD_BYTES = 10_000, 2 << 30
_LEASE_SECONDS = 1e9
"""The lease needs no renewing, because its lock in the home shows when the process has died."""

log = logging.getLogger("cuzk.shadow")


@dataclass(frozen=True)
class _Case:
    """A request, with the other prover's answer to it already checked."""

    request: Request
    seen: dict[str, Any]
    """The columns of its `Relay` that were known as soon as the call was."""
    facts: JobFacts
    theirs: Answer


class Shadow:
    """Queues calls from the moment that it is made, and works on them once it is started."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._stopping = settings, False
        self._current: Submission | None = None
        self._lease: Lease | None = None
        self._unread = QueueThread("shadow-note", MAX_UNREAD_CALLS, MAX_UNREAD_BYTES)
        self._unchecked = QueueThread("shadow-check", MAX_UNREAD_CALLS, MAX_UNREAD_BYTES)
        limits = settings.max_queued_jobs, settings.max_queued_bytes
        self._unproved = QueueThread("shadow-prove", *limits)

    def observe(self, call: Call, answer: Answer) -> None:
        if not self._unread.offer(partial(self._note, call, answer), len(call.message)):
            log.error("A request is missing from the shadow: too many wait to be read")

    def start(self, worker: Worker, recorder: Recorder, metrics: Metrics) -> None:
        self._worker, self._recorder, self._metrics = worker, recorder, metrics
        self._provenance = provenance(worker.engine, self._settings)
        self._unread.start()
        self._unchecked.start()
        self._unproved.start()

    def close(self, timeout: float) -> None:
        """Stop proving. The requests that are not yet proved are saved for a replay."""
        self._stopping = True
        self._unread.close(timeout)
        self._unchecked.close(timeout)
        if current := self._current:
            current.cancel()
        self._unproved.close(timeout)
        if self._lease:
            self._recorder.defer("the shadow's lease", self._lease.release)

    def _note(self, call: Call, answer: Answer) -> None:
        """Enter the call in the ledger before any slow work, so that a kill cannot hide it."""
        try:
            if call.method == "Prove":
                submit = pb.ProveRequest.FromString(call.message).submit
            else:
                submit = pb.SubmitProofRequest.FromString(call.message)
            kind = wire.kind_of(submit)
        except (DecodeError, InputError) as error:
            log.warning("A call that asks for no kind of proof is left out: %s", error)
            return
        seen: dict[str, Any] = {"id": uuid.uuid4().hex, "role": "shadow", "kind": kind.value}
        seen |= {"request_id": submit.request_id[:256], "received_at": call.received_at}
        database = self._worker.jobs.database
        with suppress(StorageError, OSError):  # The recorder enters it later, with its result.
            waiting = {"job_id": "", "ours": Verdict.NONE, "worker_id": self._hold_lease()}
            relays.add(database, Relay(**seen, **waiting, **answer.columns()))
        if not self._unchecked.offer(partial(self._check, submit, seen, answer), len(call.message)):
            log.error("A request is not compared: too many wait to be checked")
            relays.amend(database, seen["id"], worker_id=None)

    def _hold_lease(self) -> str:
        """Return the id of a lease that ends only with this shadow.

        The worker's own lease will not do, since a worker with no card gives that up.
        """
        if self._lease is None:
            lease = Lease(self._worker.jobs.database, self._settings.engine.home, _LEASE_SECONDS)
            lease.renew()
            self._lease = lease
        return self._lease.worker_id

    def _check(self, submit: Message, seen: dict[str, Any], answer: Answer) -> None:
        request, keys, refusal = Request(wire.kind_of(submit), ()), self._worker.engine.keys, None
        try:
            request = wire.request_of(submit)
            statement = load_statement(request, self._settings.engine.threads)
            facts, theirs = self._facts(request, statement), answer.verified(keys, statement)
        except InputError as error:
            # A new error drops the frames, which hold the parsed input.
            refusal = InputError(str(error))
            facts, theirs = (
                refused_facts(request),
                answer.verified(keys, stated_chain_data(request)),
            )
        case = _Case(request, seen, facts, theirs)
        if refusal:
            self._record(case, direct_run(refusal, time.time()))
        elif not self._unproved.offer(partial(self._prove, case), request_bytes(request)):
            self._save(case, "the shadow has fallen behind")

    def _facts(self, request: Request, statement: Statement) -> JobFacts:
        with suppress(CuzkError):
            key = self._worker.engine.keys.find_verifying_key(statement.spec)
            return node_job_facts(statement, key)
        return refused_facts(request)

    def _prove(self, case: _Case) -> None:
        if self._worker.fatal:
            return self._save(case, str(self._worker.fatal))
        submission = Submission(self._worker, case.request, Priority.LOW, afresh=True)
        if not self._stopping:
            submission.load()
            self._current = None if submission.error else submission
        if self._current and not self._stopping:
            submission.prove()
        self._current = None
        run = submission.run(self._provenance)
        if self._stopping and run.proof is None:
            return self._save(case, "the service stopped")
        self._metrics.count_direct(run.state(submission.facts), run.phases)
        self._record(replace(case, facts=submission.facts), run)

    def _save(self, case: _Case, reason: str) -> None:
        left = CancelledError(f"left for `cuzk replay`: {reason}")
        self._record(case, direct_run(left, time.time()))

    def _record(self, case: _Case, run: DirectRun) -> None:
        relay = Relay(
            **case.seen,
            job_id=case.facts.job_id,
            worker_id=None,
            **relays.our_columns(run.state(case.facts)),
            **case.theirs.columns(),
        )
        if difference := disagreement(relay):
            log.warning("The provers disagree on job %s: %.2000s", relay.job_id, difference)
            report(Trouble.DISAGREEMENT, f"{relay.kind} job {relay.job_id}", difference)
            self._metrics.count_disagreement(case.request.kind)
        agreed = relay.ours == Verdict.VALID and relay.theirs in (Verdict.VALID, Verdict.NONE)
        request = replace(case.request, payloads=()) if agreed else case.request
        write = partial(self._write, request, case.facts, replace(run, label="shadow"), relay)
        self._recorder.defer(relay.job_id, write, request_bytes(request))

    def _write(self, request: Request, facts: JobFacts, run: DirectRun, relay: Relay) -> None:
        """Record the run and the relay. The request itself is saved only if `store_budget` has
        room.
        """
        from cuzk.storage.pruning import prune  # It imports Zarr, which PoSt does without.

        jobs, settings = self._worker.jobs, self._settings
        room = settings.store_budget - max(request_bytes(request), LEAST_STORED_BYTES)
        save = bool(request.payloads) and room >= 0
        try:
            if save:
                save = prune(jobs.database, jobs.store, settings.keep_for, room).kept_bytes <= room
            jobs.record_direct(request, facts, run, save=save)
        except (StorageError, OSError) as error:
            log.warning("The request of job %s is not saved: %s", facts.job_id, error)
            jobs.record_direct(request, facts, run, save=False)
        relays.add(jobs.database, relay)
