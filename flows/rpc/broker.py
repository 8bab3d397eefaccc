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
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from cuzk.errors import CuzkError, InputError
from cuzk.filecoin.registry import Kind
from flows.host import Host
from flows.provenance import provenance
from flows.rpc.follower import Follower
from flows.rpc.lanes import LANE_OF, Lane
from flows.rpc.metrics import Metrics
from flows.rpc.recorder import Recorder, request_bytes
from flows.rpc.ticket import Ticket
from flows.rpc.work import Work
from storage.ledger import UnknownJobError
from storage.models import Status
from storage.records import DirectRun, JobFacts, JobState

T = TypeVar("T")

KEPT_RESULTS = 1000
"""Finished jobs that stay in memory. Older ones are in the ledger."""
POST_LOOKUP_SECONDS = 0.1
"""How long a PoSt waits to hear whether the ledger has its proof."""
LEDGER_SECONDS = 2.0

_SMALL_BYTES = 1 << 20

log = logging.getLogger("cuzk.rpc")


class UnavailableError(CuzkError):
    """The service cannot answer now, but may later."""


class Broker:
    def __init__(self, host: Host, metrics: Metrics) -> None:
        self.lanes = {name: Lane(name, host.settings) for name in dict.fromkeys(LANE_OF.values())}
        self.recorder = Recorder(host.jobs)
        self.draining = False
        self._host, self._metrics = host, metrics
        self._provenance = provenance(host.engine, host.settings)
        self._follower = Follower(host.jobs)
        self._readers = ThreadPoolExecutor(4, "ledger")
        self._tickets: dict[str, Ticket] = {}
        self._admissions: dict[str, asyncio.Future[Ticket]] = {}
        """By the digest of the request as it was spelled, until its job ends."""
        self._loading: Counter[tuple[Kind, bool]] = Counter()
        self._tasks: set[asyncio.Task[Any]] = set()

    async def submit(self, work: Work, request_id: str) -> Ticket:
        """The work goes on even if the caller hangs up meanwhile."""
        request, size = work.request, request_bytes(work.request)
        if size > _SMALL_BYTES:
            await asyncio.to_thread(lambda: request.digest)
        if self.draining:
            raise UnavailableError("cuzk is shutting down")
        spelling = uuid.uuid4().hex if work.afresh else request.digest
        admission = self._admissions.get(spelling)
        if admission is None or (admission.done() and not admission.result().serves_repeats):
            lane = self.lanes[LANE_OF[request.kind]]
            lane.enter(size)
            admission = self._admissions[spelling] = asyncio.Future()
            self._spawn(self._see_through(work, lane, spelling, admission))
        ticket = await asyncio.shield(admission)
        ticket.answer_to(request_id)
        await ticket.accepted.wait()
        return ticket

    def refuse(self, kind: Kind, request_id: str, error: InputError) -> Ticket:
        """A failed job, for fields too malformed to make a request that could be saved."""
        facts, now = JobFacts(content_digest=uuid.uuid4().hex, kind=kind.value), time.time()
        state = DirectRun(received_at=now, finished_at=now, error=error).state(facts)
        ticket = self._register(Ticket(facts.job_id, kind))
        ticket.answer_to(request_id)
        self._metrics.count_direct(state, ())
        self._finish(ticket, state)
        return ticket

    async def find(self, name: str) -> Ticket:
        """By the job's id, or by a request_id that only one recent job came with."""
        if name in self._tickets:
            return await self._latest(self._tickets[name])
        named = [ticket for ticket in self._tickets.values() if name in ticket.request_ids]
        if len(named) > 1:
            raise InputError(
                f"{len(named)} jobs came with the request_id {name!r:.100}; "
                "use the job_id that SubmitProof returned"
            )
        if named:
            return await self._latest(named[0])
        state = await self._look_up(name, LEDGER_SECONDS)
        if state is None:
            raise UnknownJobError(f"there is no job {name!r:.100}")
        return self._tickets.get(name) or self._adopt(state)

    async def wait(self, ticket: Ticket, timeout: float | None = None) -> JobState:
        ticket.waiters += 1
        self._mind(ticket)
        try:
            return await asyncio.wait_for(asyncio.shield(ticket.outcome), timeout)
        finally:
            ticket.waiters -= 1
            self._mind(ticket)

    async def cancel(self, ticket: Ticket) -> bool:
        """Whether there was anything to stop."""
        await ticket.accepted.wait()
        if ticket.outcome.done():
            return False
        ticket.cancelled = True
        if ticket.work:
            ticket.work.cancel()
            return True
        try:
            await self._read(partial(self._host.jobs.ledger.cancel, ticket.job_id), None)
        except UnavailableError:
            ticket.cancelled = False
            raise
        self._host.jobs.notify()
        return True

    async def unfinished(self) -> Counter[tuple[Kind, bool]]:
        """Jobs by their kind and whether they are running, however they were submitted."""
        with suppress(UnavailableError):
            await self._read(self._follower.refresh, LEDGER_SECONDS / 4)
        jobs = {
            state.job_id: (Kind(state.kind), state.status == Status.RUNNING)
            for state in self._follower.unfinished
        }
        for ticket in self._tickets.values():
            if not ticket.outcome.done():
                jobs.setdefault(ticket.job_id, (ticket.kind, ticket.work is not None))
        return Counter(jobs.values()) + self._loading

    async def drain(self, timeout: float) -> None:
        """Every PoSt is waited for. Sealing may be left, since the ledger keeps it."""
        deadline = time.monotonic() + timeout
        while any(
            lane.jobs and (lane.is_direct or time.monotonic() < deadline)
            for lane in self.lanes.values()
        ):
            await asyncio.sleep(0.05)

    def close(self) -> None:
        """The flow's jobs stay in the ledger, for the next process to finish."""
        self.draining = True
        for ticket in self._tickets.values():
            if ticket.work:
                ticket.work.cancel()
        for task in self._tasks:
            task.cancel()
        for lane in self.lanes.values():
            lane.close()
        self._readers.shutdown(wait=False, cancel_futures=True)
        self._follower.close()

    async def _see_through(
        self, work: Work, lane: Lane, spelling: str, admission: asyncio.Future[Ticket]
    ) -> None:
        size = request_bytes(work.request)
        try:
            ticket, is_new = await self._identify(work, lane)
            admission.set_result(ticket)
            if is_new:
                await self._start(ticket, work, lane)
            del work  # A queued job's input is on disk.
            if is_new and not ticket.outcome.done():
                await self._follow(ticket)
            await asyncio.shield(ticket.outcome)
        finally:
            admission.cancel()
            lane.leave(size)
            if self._admissions.get(spelling) is admission:
                del self._admissions[spelling]

    async def _identify(self, work: Work, lane: Lane) -> tuple[Ticket, bool]:
        kind, position = work.request.kind, lane.jobs - 1
        self._loading[kind, False] += 1
        try:
            await lane.parse(work.load)
        finally:
            self._loading[kind, False] -= 1
        job_id = uuid.uuid4().hex if work.afresh else work.facts.job_id
        while (known := self._tickets.get(job_id)) is not None:
            if known.serves_repeats:
                return known, False
            if known.outcome.done():
                break
            await asyncio.shield(known.outcome)  # It is being cancelled; start again after that.
        return self._register(Ticket(job_id, kind, position)), True

    async def _start(self, ticket: Ticket, work: Work, lane: Lane) -> None:
        """Returns when the job is over, or in the flow's queue."""
        if work.error is None and (lane.is_direct or work.afresh):
            if not work.afresh and (stored := await self._stored_proof(ticket.job_id)):
                return self._finish(ticket, stored)
            ticket.work = work
            self._accept(ticket)
            await lane.run(work.prove)
        elif work.error is None and (queued := await lane.run(work.enqueue)):
            # A job that was queued some other way is not ours to abandon.
            ticket.detached |= queued.received_at != work.received_at
            return self._finish(ticket, queued) if queued.finished else self._accept(ticket)
        run = work.run(self._provenance)
        state = run.state(work.facts)
        self._metrics.count_direct(state, run.phases)
        self.recorder.add(work.request, work.facts, run)
        self._finish(ticket, state)

    async def _stored_proof(self, job_id: str) -> JobState | None:
        with suppress(UnavailableError):
            stored = await self._look_up(job_id, POST_LOOKUP_SECONDS)
            return stored if stored and stored.status == Status.COMPLETED else None
        return None

    async def _follow(self, ticket: Ticket) -> None:
        state = await asyncio.wrap_future(self._follower.follow(ticket.job_id))
        self._metrics.count_run(state)
        self._finish(ticket, state)

    async def _latest(self, ticket: Ticket) -> Ticket:
        """A job that ended badly may since have been retried or replayed."""
        if ticket.outcome.done() and not ticket.serves_repeats:
            with suppress(UnavailableError):
                state = await self._look_up(ticket.job_id, LEDGER_SECONDS)
                if self._tickets.get(ticket.job_id) is not ticket:
                    return self._tickets.get(ticket.job_id, ticket)
                if state and state.received_at > ticket.outcome.result().received_at:
                    return self._adopt(state)
        return ticket

    def _adopt(self, state: JobState) -> Ticket:
        """Take up a job from before a restart, or from another source."""
        ticket = self._register(Ticket(state.job_id, Kind(state.kind), detached=True))
        ticket.accepted.set()
        if state.finished:
            ticket.outcome.set_result(state)
        else:
            self._spawn(self._follow(ticket))
        return ticket

    def _register(self, ticket: Ticket) -> Ticket:
        self._tickets.pop(ticket.job_id, None)
        finished = [job_id for job_id, old in self._tickets.items() if old.outcome.done()]
        for job_id in finished[: max(0, len(finished) + 1 - KEPT_RESULTS)]:
            del self._tickets[job_id]
        self._tickets[ticket.job_id] = ticket
        return ticket

    def _accept(self, ticket: Ticket) -> None:
        ticket.accepted.set()
        self._mind(ticket)

    def _finish(self, ticket: Ticket, state: JobState) -> None:
        ticket.work = None
        ticket.outcome.set_result(state)
        self._accept(ticket)
        if state.status == Status.FAILED:
            log.error("Job %s (%s) failed: %.2000s", state.job_id, state.title, state.error)
        else:
            key = " with a test key" if state.test_key else ""
            log.info("Job %s (%s) %s%s", state.job_id, state.title, state.status, key)

    def _mind(self, ticket: Ticket) -> None:
        """Run the clock of abandonment for as long as nobody waits."""
        if ticket.abandonment:
            ticket.abandonment.cancel()
            ticket.abandonment = None
        patience = self._host.settings.abandon_after
        if patience and not ticket.waiters and not ticket.outcome.done():
            loop = asyncio.get_running_loop()
            ticket.abandonment = loop.call_later(patience, self._abandon, ticket)

    def _abandon(self, ticket: Ticket) -> None:
        if not ticket.detached:
            log.warning("Nobody waits for job %s any more (abandon_after)", ticket.job_id)
            self._spawn(self.cancel(ticket))

    async def _look_up(self, job_id: str, timeout: float) -> JobState | None:
        if not job_id.isalnum():  # PostgreSQL would take a NUL in it for an error.
            return None
        return await self._read(partial(self._host.jobs.ledger.find, job_id), timeout)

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
