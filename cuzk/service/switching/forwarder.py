"""The shadow role's gRPC service: each call goes to the other prover, and its answer comes back.

Nothing here parses a request, or waits for anything but the other prover.
"""

import asyncio
import logging
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from cuzk.service.grpc.schema import SERVICE, pb
from cuzk.service.switching.answers import Answer
from cuzk.service.switching.other import OtherProver, describe
from cuzk.storage.ledger.models import Verdict

MAX_UNAWAITED_BYTES = 1 << 30
UNAWAITED_SECONDS = 1800.0
"""How long a SubmitProof's request is kept for the AwaitProof that brings the other's answer."""

_REPLY_SECONDS = 0.01
"""The shadow waits this long for a reply to leave, before it starts work on the request."""
_UNHEARD = Answer(Verdict.NONE, "the caller did not wait for its answer")

log = logging.getLogger("cuzk.shadow")


@dataclass(frozen=True, eq=False)
class Call:
    """A call of Prove or SubmitProof, with its message still unparsed."""

    method: str
    message: bytes = field(repr=False)
    received_at: float = field(default_factory=time.time)
    clock: float = field(default_factory=time.monotonic)


class Forwarder(grpc.GenericRpcHandler):  # type: ignore[misc]
    def __init__(self, other: OtherProver, observe: Callable[[Call, Answer], None]) -> None:
        self._other, self._observe = other, observe
        self._mark = ("cuzk-via", uuid.uuid4().hex)
        self._unawaited: dict[Call, tuple[str, asyncio.TimerHandle]] = {}
        """Each call has its job's id at the other prover. Calls that share a request_id
        share that.
        """

    def service(self, details: Any) -> Any:
        """Handle any method of the service, even one that cuzk does not know.

        The request is taken as a stream, so that the guard can refuse it before it is read.
        """
        service, _, method = details.method.lstrip("/").partition("/")
        if service != SERVICE.full_name:
            return None

        async def handle(_: Any, context: Any) -> bytes:
            return await self._forward(method, context)

        return grpc.stream_unary_rpc_method_handler(handle)

    async def close(self) -> None:
        await asyncio.sleep(2 * _REPLY_SECONDS)
        for call in list(self._unawaited):
            self._release(call, _UNHEARD)

    async def _forward(self, method: str, context: Any) -> bytes:
        metadata = [tuple(entry) for entry in context.invocation_metadata()]
        if self._mark in metadata:
            loop = f"other_prover, {self._other.address}, leads back to this service"
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, loop)
        if (message := await context.read()) is grpc.aio.EOF:
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, "the call carried no message")
        call, answer = Call(method, message), _UNHEARD
        reply: bytes | None = None
        theirs = self._other.call(
            method, message, context.time_remaining(), [*metadata, self._mark]
        )
        try:
            reply = bytes(await theirs)
        except grpc.aio.AioRpcError as error:
            if error.code() is not grpc.StatusCode.DEADLINE_EXCEEDED:
                answer = Answer(Verdict.FAILED, describe(error))
            await context.abort(
                error.code(), error.details(), tuple(error.trailing_metadata() or ())
            )
            raise
        finally:
            theirs.cancel()
            note = partial(self._note, call, reply, answer, time.monotonic())
            asyncio.get_running_loop().call_later(_REPLY_SECONDS, note)
        if initial := tuple(await theirs.initial_metadata() or ()):
            await context.send_initial_metadata(initial)
        context.set_trailing_metadata(tuple(await theirs.trailing_metadata() or ()))
        return reply

    def _note(self, call: Call, reply: bytes | None, failure: Answer, now: float) -> None:
        try:
            if reply is None:
                if call.method in ("Prove", "SubmitProof"):
                    self._observe(call, failure)
            elif call.method == "Prove":
                result = pb.ProveResponse.FromString(reply).result
                self._observe(call, Answer.of(result, (now - call.clock) * 1000))
            elif call.method == "SubmitProof":
                self._hold(call, pb.SubmitProofResponse.FromString(reply).job_id)
            elif call.method == "AwaitProof":
                job_id = pb.AwaitProofRequest.FromString(call.message).job_id
                self._settle(job_id, pb.AwaitProofResponse.FromString(reply), now)
        except DecodeError:
            log.warning("The other prover's answer to %s cannot be read", call.method)
            if call.method != "AwaitProof":
                self._observe(call, Answer(Verdict.FAILED, "its answer cannot be read"))

    def _hold(self, call: Call, job_id: str) -> None:
        loop = asyncio.get_running_loop()
        timer = loop.call_later(UNAWAITED_SECONDS, self._release, call, _UNHEARD)
        self._unawaited[call] = job_id, timer
        while sum(len(each.message) for each in self._unawaited) > MAX_UNAWAITED_BYTES:
            self._release(next(iter(self._unawaited)), _UNHEARD)

    def _settle(self, job_id: str, result: Any, now: float) -> None:
        if result.status == pb.AwaitProofResponse.TIMEOUT:
            return
        for call in [call for call, (theirs, _) in self._unawaited.items() if theirs == job_id]:
            # The caller may have come back long after the proof was done.
            took = result.total_ms or (now - call.clock) * 1000
            self._release(call, Answer.of(result, took))

    def _release(self, call: Call, answer: Answer) -> None:
        self._unawaited.pop(call)[1].cancel()
        self._observe(call, answer)
