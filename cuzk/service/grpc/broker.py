"""From requests to jobs: admission, joining duplicates, waiting and cancelling.

Everything here runs on the server's event loop, so it needs no locks.
"""

import asyncio
import logging
import time
import uuid
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from cuzk.errors import CuzkError, InputError
from cuzk.filecoin.chain.aggregate_claim import AGGREGATE
from cuzk.filecoin.registry import Kind
from cuzk.incidents import Trouble, report
from cuzk.interpreter import right_of_way
from cuzk.jobs.courier import Courier, Reply
from cuzk.jobs.direct import direct_run
from cuzk.jobs.submission import Submission
from cuzk.jobs.worker import Worker
from cuzk.provenance import provenance
from cuzk.service.grpc.lanes import LANE_OF, Lane, is_post
from cuzk.service.grpc.recorder import Recorder, request_bytes
from cuzk.service.grpc.subscription import Subscription
from cuzk.service.web.metrics import Metrics
from cuzk.storage.ledger import interests
from cuzk.storage.ledger.incidents import count_here
from cuzk.storage.ledger.interests import Interest, Party
from cuzk.storage.ledger.ledger import Backlog, UnknownJobError
from cuzk.storage.ledger.models import Status
from cuzk.storage.ledger.records import JobFacts, JobState

T = TypeVar("T")

KEPT_RESULTS = 1000
"""This many finished jobs stay in memory. Older ones are looked up in the ledger."""
POST_LOOKUP_SECONDS = 0.1
"""How long a PoSt waits to hear whether the ledger has its proof."""
LEDGER_SECONDS = 2.0
FOLLOW_SECONDS = 0.25
"""The time between looks for jobs that another host has finished."""

_SMALL_BYTES = 1 << 20

log = logging.getLogger("cuzk.rpc")


class UnavailableError(CuzkError):
    """The service cannot answer now, but may later."""


class DrainingError(UnavailableError):
    """The service is stopping, and takes no more sealing."""


class Broker:
    def __init__(self, worker: Worker, metrics: Metrics) -> None:
        self.lanes = {name: Lane(name, worker.settings) for name in dict.fromkeys(LANE_OF.values())}
        self.recorder = Recorder(worker.jobs)
        self.draining = False
        self._hands_over = worker.settings.role == "first"
        self._worker, self._metrics = worker, metrics
        self._provenance = provenance(worker.engine, worker.settings)
        self._readers = ThreadPoolExecutor(4, "ledger")
        self._jobs: dict[str, Subscription] = {}
        self._admissions: dict[str, asyncio.Future[Subscription]] = {}
        """The unfinished jobs by their requests' digests, so that a repeat is not parsed."""
        self._loading: Counter[tuple[Kind, bool]] = Counter()
        self._backlog = Backlog({}, set())
        self._incidents: dict[str, int] = {}
        self._tasks: set[asyncio.Task[Any]] = set()
        self._loop = asyncio.get_running_loop()
        self._results: dict[str, asyncio.Future[JobState]] = {}
        """Where the courier leaves each queued job's result, by the id of its interest."""
        self._owner = worker.lease.worker_id
        self._courier = Courier(
            worker.jobs, Party.GRPC, self._tell, owner=self._owner, pause=FOLLOW_SECONDS
        )
        self._courier.start()

    async def submit(self, submission: Submission, request_id: str) -> Subscription:
        """Admit a request and return its job. The work goes on even if the caller hangs up."""
        request, size = submission.request, request_bytes(submission.request)
        if size > _SMALL_BYTES:
            await asyncio.to_thread(lambda: request.digest)
        lane = self.lanes[LANE_OF[request.kind]]
        spelling = uuid.uuid4().hex if submission.afresh else request.digest
        # Curio gives a Snap only three tries, with no wait between them.
        if request.kind is Kind.SNAP and not (self._hands_over or self._admitted(spelling)):
            await lane.wait_for_room(size, give_up=lambda: self.draining)
        if self.draining and not lane.is_direct:
            raise DrainingError("cuzk is shutting down")
        if (admission := self._admitted(spelling)) is None:
            lane.enter(size)
            admission = self._admissions[spelling] = asyncio.Future()
            self._spawn(self._handle(submission, lane, spelling, admission))
        job = await asyncio.shield(admission)
        job.answer_to(request_id)
        await job.accepted.wait()
        return job

    def refuse(self, kind: Kind, request_id: str, error: InputError) -> Subscription:
        """Return a failed job for a message whose fields are too malformed to make a request."""
        facts = JobFacts(content_digest=uuid.uuid4().hex, kind=kind.value)
        state = direct_run(error, time.time()).state(facts)
        job = self._register(Subscription(facts.job_id, kind))
        job.answer_to(request_id)
        if not self.goes_to_other_prover(state):
            self.count_failure(state)
        self._finish(job, state)
        return job

    def goes_to_other_prover(self, state: JobState) -> bool:
        """Whether this is a failed PoSt that the other prover may still make good."""
        return self._hands_over and state.status == Status.FAILED and is_post(state.kind)

    def count_failure(self, state: JobState) -> None:
        """Tell of a failure that the ledger will not."""
        self._metrics.count_direct(state, ())
        trouble = Trouble.POST_FAILED if is_post(state.kind) else Trouble.JOB_FAILED
        report(trouble, state.subject, state.error)

    async def find(self, name: str) -> Subscription:
        """Find a job by its id, or by a request_id that only one recent job came with."""
        if name in self._jobs:
            return await self._latest(self._jobs[name])
        named = [job for job in self._jobs.values() if name in job.request_ids]
        if len(named) > 1:
            raise InputError(
                f"{len(named)} jobs came with the request_id {name!r:.100}; "
                "use the job_id that SubmitProof returned"
            )
        if named:
            return await self._latest(named[0])
        state = await self._look_up(name, LEDGER_SECONDS)
        # The protocol has no kind of proof for an aggregate.
        if state is None or state.kind == AGGREGATE:
            raise UnknownJobError(f"there is no job {name!r:.100}")
        return self._jobs.get(name) or self._adopt(state)

    async def wait(self, job: Subscription, timeout: float | None = None) -> JobState:
        if job.left:
            job = await self._latest(job)
        job.waiters += 1
        self._time_patience(job)
        try:
            return await asyncio.wait_for(asyncio.shield(job.outcome), timeout)
        finally:
            job.waiters -= 1
            self._time_patience(job)

    async def cancel(self, job: Subscription) -> bool:
        """Stop the job for everyone who wants it. Return whether there was anything to stop."""
        await job.accepted.wait()
        if job.outcome.done():
            return False
        job.cancelled = True
        if job.submission:
            job.submission.cancel()
            return True
        try:
            await self._read(partial(self._worker.jobs.ledger.cancel, job.job_id), None)
        except UnavailableError:
            job.cancelled = False
            raise
        self._worker.jobs.notify()
        return True

    async def unfinished(self) -> Counter[tuple[Kind, bool]]:
        """Count all unfinished jobs, by their kind and by whether they are running."""
        ours = [job for job in self._jobs.values() if not job.outcome.done()]
        counts = self._loading.copy()
        with suppress(UnavailableError):  # If the ledger is away, its last answer stands.
            counting = partial(self._worker.jobs.ledger.backlog, [job.job_id for job in ours])
            self._backlog = await self._read(counting, LEDGER_SECONDS / 4)
        for (kind, status), count in self._backlog.counts.items():
            counts[Kind(kind), status == Status.RUNNING] += count
        for job in ours:
            if not (job.outcome.done() or job.job_id in self._backlog.includes):
                counts[job.kind, job.submission is not None] += 1
        return counts

    async def incidents(self) -> dict[str, int]:
        """Count the incidents of each kind, as of the last time that the ledger answered."""
        with suppress(UnavailableError):
            counting = partial(count_here, self._worker.jobs.database)
            self._incidents = await self._read(counting, LEDGER_SECONDS / 4)
        return self._incidents

    async def wait_until_idle(self, posts: bool, timeout: float) -> None:
        """Wait up to `timeout` seconds for a moment with no PoSt in hand, or with no sealing."""
        deadline = time.monotonic() + timeout
        lanes = [lane for lane in self.lanes.values() if lane.is_direct == posts]
        while any(lane.jobs for lane in lanes) and time.monotonic() < deadline:
            await asyncio.sleep(0.02)

    def close(self) -> None:
        """Stop the direct jobs. Queued jobs stay in the ledger, for the next process to finish."""
        self.draining = True
        for job in self._jobs.values():
            if job.submission:
                job.submission.cancel()
        for task in self._tasks:
            task.cancel()
        for lane in self.lanes.values():
            lane.close()
        self._readers.shutdown(wait=False, cancel_futures=True)
        self._courier.close(timeout=0)

    def _admitted(self, spelling: str) -> asyncio.Future[Subscription] | None:
        """Return the admission that a repeat of these bytes can join."""
        admission = self._admissions.get(spelling)
        if admission and admission.done() and not admission.result().serves_repeats:
            return None
        return admission

    async def _handle(
        self,
        submission: Submission,
        lane: Lane,
        spelling: str,
        admission: asyncio.Future[Subscription],
    ) -> None:
        size = request_bytes(submission.request)
        try:
            with right_of_way() if submission.request.kind is Kind.WINNING else nullcontext():
                job, is_new = await self._identify(submission, lane)
                admission.set_result(job)
                if is_new:
                    await self._start(job, submission, lane)
            del submission  # A queued job's input is on disk, so its memory can be freed.
            if is_new and not job.outcome.done():
                await self._follow(job)
            await asyncio.wait([job.outcome])
        finally:
            admission.cancel()
            lane.leave(size)
            if self._admissions.get(spelling) is admission:
                del self._admissions[spelling]

    async def _identify(self, submission: Submission, lane: Lane) -> tuple[Subscription, bool]:
        kind, position = submission.request.kind, lane.jobs - 1
        self._loading[kind, False] += 1
        try:
            await lane.parse(submission.load)
        finally:
            self._loading[kind, False] -= 1
        job_id = uuid.uuid4().hex if submission.afresh else submission.facts.job_id
        while (known := self._jobs.get(job_id)) is not None:
            if known.serves_repeats:
                self._time_patience(known)
                return known, False
            if known.outcome.done():
                break
            # The job is being cancelled, and starts again once that is over.
            await asyncio.wait([known.outcome])
        return self._register(Subscription(job_id, kind, position)), True

    async def _start(self, job: Subscription, submission: Submission, lane: Lane) -> None:
        """Prove the job directly or queue it. Return once it is over or in the ledger."""
        if submission.error is None and (lane.is_direct or submission.afresh):
            if not submission.afresh and (stored := await self._stored_proof(job.job_id)):
                return self._finish(job, stored)
            job.submission = submission
            self._accept(job)
            await lane.run(submission.prove)
        elif submission.error is None:
            interest = self._new_interest(job)
            queued = await lane.run(partial(submission.enqueue, interest))
            if queued and not queued.finished:
                return self._accept(job)
            del self._results[interest.id]
            if queued:
                return self._finish(job, queued)
        run = submission.run(self._provenance)
        state = run.state(submission.facts)
        if self.goes_to_other_prover(state):
            run = replace(run, handed_over=True)
        else:
            self._metrics.count_direct(state, run.phases)
        self.recorder.add(submission.request, submission.facts, run)
        self._finish(job, state)

    async def _stored_proof(self, job_id: str) -> JobState | None:
        with suppress(UnavailableError):
            stored = await self._look_up(job_id, POST_LOOKUP_SECONDS)
            return stored if stored and stored.status == Status.COMPLETED else None
        return None

    def _new_interest(self, job: Subscription) -> Interest:
        """Make room for the result before the ledger has the interest, so that none is missed."""
        job.interest = Interest(Party.GRPC, owner=self._owner)
        self._results[job.interest.id] = asyncio.Future()
        return job.interest

    def _tell(self, interest: Interest, state: JobState | None) -> Reply:
        """Pass a result to the event loop. Only this method runs on the courier's thread."""

        def resolve() -> None:
            if state and (result := self._results.get(interest.id)) and not result.done():
                result.set_result(state)

        with suppress(RuntimeError):  # The loop is closed, and so its callers are gone.
            self._loop.call_soon_threadsafe(resolve)
        return Reply.DONE

    async def _follow(self, job: Subscription) -> None:
        """Wait until the courier has the job's result, or until its callers have left."""
        assert job.interest is not None
        result = self._results[job.interest.id]
        await asyncio.wait([result, job.outcome], return_when=asyncio.FIRST_COMPLETED)
        del self._results[job.interest.id]
        if not job.left:
            self._metrics.count_run(result.result())
            self._finish(job, result.result())

    async def _latest(self, job: Subscription) -> Subscription:
        """Look in the ledger for a job that was retried, or that went on after its callers left."""
        if not job.outcome.done() or job.serves_repeats:
            return job
        try:
            state = await self._look_up(job.job_id, LEDGER_SECONDS)
        except UnavailableError:
            if job.left:
                raise
            return job
        if (latest := self._jobs.get(job.job_id, job)) is not job:
            return latest
        if state and (job.left or state.received_at > job.outcome.result().received_at):
            latest = self._adopt(state)
            latest.request_ids = job.request_ids
        return latest

    def _adopt(self, state: JobState) -> Subscription:
        """Take up a job from before a restart, or from another source."""
        job = self._register(Subscription(state.job_id, Kind(state.kind), detached=True))
        job.accepted.set()
        if state.finished:
            job.outcome.set_result(state)
        else:
            self._spawn(self._join(job))
        return job

    async def _join(self, job: Subscription) -> None:
        """Record the callers' interest in an adopted job, however long the ledger is away."""
        database = self._worker.jobs.database
        record = partial(interests.record, database, self._new_interest(job), job.job_id)
        while True:
            try:
                await self._read(record, None)
                return await self._follow(job)
            except UnavailableError:
                await asyncio.sleep(LEDGER_SECONDS)

    def _register(self, job: Subscription) -> Subscription:
        self._jobs.pop(job.job_id, None)
        finished = [job_id for job_id, old in self._jobs.items() if old.outcome.done()]
        for job_id in finished[: max(0, len(finished) + 1 - KEPT_RESULTS)]:
            del self._jobs[job_id]
        self._jobs[job.job_id] = job
        return job

    def _accept(self, job: Subscription) -> None:
        job.accepted.set()
        self._time_patience(job)

    def _finish(self, job: Subscription, state: JobState) -> None:
        job.submission = None
        job.outcome.set_result(state)
        self._accept(job)
        if state.status == Status.FAILED:
            log.error("Job %s (%s) failed: %.2000s", state.job_id, state.title, state.error)
        else:
            key = " with a test key" if state.test_key else ""
            log.info("Job %s (%s) %s%s", state.job_id, state.title, state.status, key)

    def _time_patience(self, job: Subscription) -> None:
        """Give callers that have hung up `abandon_after` seconds to come back."""
        if job.patience:
            job.patience.cancel()
            job.patience = None
        seconds = self._worker.settings.abandon_after
        if seconds and job.accepted.is_set() and not job.waiters and not job.outcome.done():
            job.patience = self._loop.call_later(seconds, self._give_up_on_callers, job)

    def _give_up_on_callers(self, job: Subscription) -> None:
        if job.detached:
            return
        log.warning("No caller waits for job %s any more (abandon_after)", job.job_id)
        if job.interest is None:  # A job on the direct path can have no other party.
            self._spawn(self.cancel(job))
            return
        job.left = True
        job.outcome.cancel()
        self._spawn(self._withdraw(job.interest, job.job_id))

    async def _withdraw(self, interest: Interest, job_id: str) -> None:
        jobs = self._worker.jobs
        try:
            if await self._read(partial(interests.withdraw, jobs.database, interest, job_id), None):
                log.info("Job %s is cancelled, since nobody else wants it", job_id)
        except UnavailableError as error:
            log.warning("Job %s goes on, since %s", job_id, error)

    async def _look_up(self, job_id: str, timeout: float) -> JobState | None:
        if not job_id.isalnum():  # PostgreSQL would answer a NUL in the id with an error.
            return None
        return await self._read(partial(self._worker.jobs.ledger.find, job_id), timeout)

    async def _read(self, query: Callable[[], T], timeout: float | None) -> T:
        answer: Awaitable[T] = asyncio.wrap_future(self._readers.submit(query))
        try:
            return await asyncio.wait_for(answer, timeout)
        except Exception as error:
            raise UnavailableError(
                f"the ledger does not answer: {str(error) or 'timed out'}"
            ) from None

    def _spawn(self, coroutine: Coroutine[Any, Any, Any]) -> None:
        task = asyncio.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
