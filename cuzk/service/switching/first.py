"""The role `first`: cuzk proves, and passes on what it cannot prove, or not in time."""

import asyncio
import logging
import time
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeVar

import grpc
from google.protobuf.message import DecodeError

from cuzk.errors import CuzkError, InputError, KeyFileError
from cuzk.filecoin.by_kind import load_statement
from cuzk.filecoin.registry import Kind
from cuzk.filecoin.request import Request
from cuzk.filecoin.statement import Statement
from cuzk.incidents import Trouble, report
from cuzk.jobs.direct import direct_run
from cuzk.jobs.worker import Worker
from cuzk.service.grpc import wire
from cuzk.service.grpc.broker import KEPT_RESULTS, Broker
from cuzk.service.grpc.lanes import LANE_OF, is_post
from cuzk.service.grpc.schema import Message, pb
from cuzk.service.grpc.servicer import Servicer
from cuzk.service.grpc.subscription import Subscription
from cuzk.service.switching.answers import Answer
from cuzk.service.switching.other import OtherProver, describe
from cuzk.service.web.metrics import Metrics
from cuzk.storage.ledger import relays
from cuzk.storage.ledger.ledger import UnknownJobError
from cuzk.storage.ledger.models import Relay, Status, Verdict
from cuzk.storage.ledger.records import JobFacts, JobState, explain

T = TypeVar("T")

_WATCH_SECONDS = 0.1

log = logging.getLogger("cuzk.first")


@dataclass(eq=False)
class _Order:
    """One caller's request, whichever prover answers it."""

    submit: Message
    c1: bytes
    """This is the field vanilla_proof, for as long as it is lifted out of `submit`."""
    kind: Kind
    detached: bool
    received_at: float = field(default_factory=time.time)
    job: Subscription | None = None
    """This is cuzk's own job, once the broker has taken the request."""
    named: asyncio.Event = field(default_factory=asyncio.Event)
    spare: JobFacts = field(init=False)
    """These facts name the job in the history if the broker never takes the request."""

    def __post_init__(self) -> None:
        self.spare = JobFacts(
            content_digest=uuid.uuid4().hex,
            kind=self.kind.value,
            miner_id=self.submit.miner_id or None,
            sector_number=self.submit.sector_number or None,
        )

    @property
    def job_id(self) -> str:
        return self.job.job_id if self.job else self.spare.job_id


class First(Servicer):
    def __init__(
        self, worker: Worker, broker: Broker, metrics: Metrics, other: OtherProver
    ) -> None:
        super().__init__(worker, broker, metrics)
        self._other = other
        settings = worker.settings
        self._patience = {
            Kind.WINNING: settings.winning_post_patience,
            Kind.WPOST: settings.window_post_patience,
        }
        self._checkers = {lane: ThreadPoolExecutor(2, "first") for lane in LANE_OF.values()}
        self._submitted: dict[str, asyncio.Task[Message]] = {}

    def close(self) -> None:
        super().close()
        for threads in self._checkers.values():
            threads.shutdown(wait=False, cancel_futures=True)

    async def Prove(self, message: Message, c1: bytes = b"") -> Message:
        if not message.HasField("submit"):
            return await super().Prove(message)
        order = _Order(message.submit, c1, wire.kind_of(message.submit), detached=False)
        return pb.ProveResponse(result=await self._answer(order))

    async def SubmitProof(self, message: Message, c1: bytes = b"") -> Message:
        order = _Order(message, c1, wire.kind_of(message), detached=True)
        answer = asyncio.create_task(self._answer(order))
        answer.add_done_callback(lambda _: order.named.set())
        await order.named.wait()
        finished = [name for name, each in self._submitted.items() if each.done()]
        for name in finished[: max(0, len(finished) - KEPT_RESULTS)]:
            del self._submitted[name]
        self._submitted[order.job_id] = answer
        position = order.job.position if order.job and not order.job.outcome.done() else 0
        return pb.SubmitProofResponse(job_id=order.job_id, queue_position=position)

    async def AwaitProof(self, message: Message) -> Message:
        job_id = await self._job_id(message.job_id)
        if (answer := self._submitted.get(job_id)) is None:
            return await super().AwaitProof(message)
        await asyncio.wait([answer], timeout=message.timeout_ms / 1000 or None)
        if not answer.done():
            return wire.timeout_of(job_id, message.timeout_ms)
        if answer.cancelled():
            return pb.AwaitProofResponse(job_id=job_id, status="CANCELLED")
        return answer.result()

    async def CancelProof(self, message: Message) -> Message:
        response = await super().CancelProof(message)
        answer = self._submitted.get(await self._job_id(message.job_id))
        if answer and not response.was_running:
            response.was_running = answer.cancel()
        return response

    async def _job_id(self, name: str) -> str:
        try:
            return name if name in self._submitted else (await self._broker.find(name)).job_id
        except UnknownJobError:
            return name

    async def _answer(self, order: _Order) -> Message:
        ours = asyncio.create_task(self._prove_ourselves(order))
        try:
            patience = self._patience.get(order.kind) or None
            await self._wait({ours}, patience)
            if (state := _final(ours)) is not None:
                return wire.result_of(state)
            late = f"it was not done after {patience or 0:g} s"
            return await self._hand_over(order, ours, self._trouble(ours) or late)
        finally:
            ours.cancel()  # This cancels only the wait, since the job may have other callers.

    async def _prove_ourselves(self, order: _Order) -> JobState:
        if self._worker.fatal:
            raise CuzkError(str(self._worker.fatal))
        order.job = await self._submit(order.submit, order.c1)
        order.job.detached |= order.detached
        order.named.set()
        return await self._broker.wait(order.job)

    async def _wait(self, tasks: set[asyncio.Task[T]], timeout: float | None = None) -> None:
        """Wait for one of the tasks, but stop if the card is lost, since they might then
        never end.
        """
        deadline = time.monotonic() + (timeout or float("inf"))
        while not self._worker.fatal and (left := deadline - time.monotonic()) > 0:
            done, _ = await asyncio.wait(tasks, timeout=min(left, _WATCH_SECONDS))
            if done:
                return

    def _trouble(self, ours: asyncio.Task[JobState]) -> str | None:
        """Return why cuzk will make no proof, or None if it still may."""
        if not ours.done():
            return str(self._worker.fatal) if self._worker.fatal else None
        return explain(error) if (error := ours.exception()) else ours.result().error

    async def _hand_over(self, order: _Order, ours: asyncio.Task[JobState], reason: str) -> Message:
        if order.c1:
            order.submit.vanilla_proof, order.c1 = order.c1, b""
        checking = asyncio.create_task(self._in_thread(order, partial(self._check, order.submit)))
        # A PoSt goes over even if cuzk finds fault with it, since that check may be what is wrong.
        may_refuse = not is_post(order.kind)
        if may_refuse and self._trouble(ours) and isinstance(refusal := await checking, InputError):
            return self._refusal(order, refusal)
        order.named.set()
        job_id, has_run = order.job_id, order.job is not None
        log.warning("Job %s goes to the other prover: %.2000s", job_id, reason)
        report(
            Trouble.FALLBACK, f"{order.kind} job {job_id}", f"it goes to the other prover: {reason}"
        )
        self._metrics.count_hand_over(order.kind)
        theirs = asyncio.create_task(self._ask(order, checking))
        answer = Answer(Verdict.NONE, "its answer was not waited for")
        try:
            while not theirs.done() and _final(ours) is None:
                running = [each for each in (ours, theirs) if not each.done()]
                await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
            if theirs.done():
                answer, result = theirs.result()
                if may_refuse and isinstance(refusal := await checking, InputError):
                    return self._refusal(order, refusal)
                if answer.verdict in (Verdict.VALID, Verdict.UNVERIFIED):
                    result.job_id = job_id
                    return result
                await self._wait({ours})
            if (state := _final(ours)) is not None:
                return wire.result_of(state)
            ours_said = self._trouble(ours) or reason
            both = f"{ours_said}. The other prover failed too: {answer.error}"
            if is_post(order.kind):
                failure = direct_run(CuzkError(both), order.received_at)
                self._broker.count_failure(failure.state(order.spare))
            return pb.AwaitProofResponse(
                job_id=job_id, status="FAILED", error_message=both.encode(errors="replace")
            )
        finally:
            theirs.cancel()
            self._record(order, job_id if has_run else None, reason, _final(ours), answer)

    async def _ask(
        self, order: _Order, checking: asyncio.Task[Statement | InputError]
    ) -> tuple[Answer, Message]:
        message, started = pb.ProveRequest(submit=order.submit), time.monotonic()
        # Upstream gives one proof to all callers that share an id, and the partitions of a deadline
        # do share one.
        message.submit.request_id += f"-{order.spare.job_id[:8]}"
        try:
            reply = await self._other.call("Prove", message.SerializeToString())
            result = pb.ProveResponse.FromString(reply).result
        except grpc.aio.AioRpcError as error:
            return Answer(Verdict.FAILED, describe(error)), None
        except DecodeError:
            return Answer(Verdict.FAILED, "its answer cannot be read"), None
        answer = Answer.of(result, (time.monotonic() - started) * 1000)
        checked = await asyncio.shield(checking)
        statement = checked if isinstance(checked, Statement) else None
        answer = await self._in_thread(
            order, partial(answer.verified, self._engine.keys, statement)
        )
        result.ClearField("error_message")
        if answer.error:
            log.warning("The other prover, on job %s: %.2000s", order.job_id, answer.error)
        return answer, result

    def _check(self, submit: Message) -> Statement | InputError:
        try:
            return load_statement(wire.request_of(submit), self._engine.settings.threads)
        except InputError as error:
            # A new error drops the frames, which hold the parsed input.
            return InputError(str(error))

    def _refusal(self, order: _Order, error: InputError) -> Message:
        order.job = self._broker.refuse(order.kind, order.submit.request_id, error)
        return wire.result_of(order.job.outcome.result())

    async def _in_thread(self, order: _Order, step: Callable[[], T]) -> T:
        return await asyncio.wrap_future(self._checkers[LANE_OF[order.kind]].submit(step))

    def _record(
        self, order: _Order, job_id: str | None, reason: str, ours: JobState | None, theirs: Answer
    ) -> None:
        jobs, recorder = self._worker.jobs, self._broker.recorder
        if job_id is None:
            job_id, run = order.spare.job_id, direct_run(CuzkError(reason), order.received_at)
            run = replace(run, handed_over=is_post(order.kind))
            empty = Request(order.kind, ())
            recorder.defer(job_id, partial(jobs.record_direct, empty, order.spare, run, save=False))
        relay = Relay(
            id=uuid.uuid4().hex,
            role="first",
            kind=order.kind.value,
            request_id=order.submit.request_id[:256],
            job_id=job_id,
            received_at=order.received_at,
            ours=Verdict.VALID if ours and ours.proof else Verdict.FAILED,
            ours_error=reason,
            **theirs.columns(),
        )
        recorder.defer(job_id, partial(relays.add, jobs.database, relay))


def _final(ours: asyncio.Task[JobState]) -> JobState | None:
    """Return how cuzk's job ended, if the other prover could do no better.

    That is so after a proof, a refusal of a sector's bad input, or a cancellation.
    """
    if not ours.done() or ours.exception():
        return None
    state = ours.result()
    bad_request = state.bad_input and state.cause != KeyFileError.__name__
    is_refused = bad_request and not is_post(state.kind)
    return state if state.status != Status.FAILED or is_refused else None
