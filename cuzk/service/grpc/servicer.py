"""The eight RPCs."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from cuzk.errors import CuzkError, InputError, KeyFileError, ResourceError
from cuzk.filecoin.registry import spec_named
from cuzk.incidents import Trouble, report
from cuzk.jobs.submission import Submission
from cuzk.jobs.worker import Worker
from cuzk.service.grpc import lifting, wire
from cuzk.service.grpc.broker import Broker, DrainingError, UnavailableError
from cuzk.service.grpc.lanes import QueueFullError, is_post
from cuzk.service.grpc.schema import AFRESH, SERVICE, Message, message_types, pb
from cuzk.service.grpc.subscription import Subscription
from cuzk.service.kinds import KINDS
from cuzk.service.web.metrics import Load, Metrics
from cuzk.storage.ledger.ledger import UnknownJobError
from cuzk.storage.ledger.models import Status
from cuzk.storage.ledger.records import explain

_CODES = (
    (UnknownJobError, grpc.StatusCode.NOT_FOUND),
    (KeyFileError, grpc.StatusCode.FAILED_PRECONDITION),
    (InputError, grpc.StatusCode.INVALID_ARGUMENT),
    (QueueFullError, grpc.StatusCode.RESOURCE_EXHAUSTED),
    (ResourceError, grpc.StatusCode.RESOURCE_EXHAUSTED),
    (UnavailableError, grpc.StatusCode.UNAVAILABLE),
    (Exception, grpc.StatusCode.INTERNAL),
)
_DETAILS_CHARACTERS = 1000
"""An error's details travel in a header, which clients limit to a few kilobytes."""

_afresh: ContextVar[bool] = ContextVar("afresh")

log = logging.getLogger("cuzk.rpc")


class Servicer:
    """Each method is named after its RPC."""

    def __init__(self, worker: Worker, broker: Broker, metrics: Metrics) -> None:
        self._worker, self._engine = worker, worker.engine
        self._broker, self._metrics = broker, metrics
        self._key_threads = ThreadPoolExecutor(8, "keys")
        self._on_gpus = self._engine.provenance()["backend"] == "cuda"
        self._started = time.monotonic()
        self.stopping = asyncio.Event()
        """This is set once the server takes no more calls."""

    def handlers(self) -> Any:
        """Requests are taken as streams, which is the same on the wire.

        That way the guard can refuse a caller before its 256 MiB have been read.
        """
        return grpc.method_handlers_generic_handler(
            SERVICE.full_name,
            {
                method.name: grpc.stream_unary_rpc_method_handler(self._handler(method))
                for method in SERVICE.methods
            },
        )

    def close(self) -> None:
        self._key_threads.shutdown(wait=False, cancel_futures=True)

    async def Prove(self, message: Message, c1: bytes = b"") -> Message:
        if not message.HasField("submit"):
            raise InputError("the request has no submit field")
        job = await self._submit(message.submit, c1)
        del message, c1  # The wait may be long, and the input is large.
        return pb.ProveResponse(result=wire.result_of(await self._broker.wait(job)))

    async def SubmitProof(self, message: Message, c1: bytes = b"") -> Message:
        job = await self._submit(message, c1)
        job.detached = True
        position = 0 if job.outcome.done() else job.position
        return pb.SubmitProofResponse(job_id=job.job_id, queue_position=position)

    async def AwaitProof(self, message: Message) -> Message:
        job = await self._broker.find(message.job_id)
        try:
            return wire.result_of(await self._broker.wait(job, message.timeout_ms / 1000 or None))
        except TimeoutError:
            return wire.timeout_of(job.job_id, message.timeout_ms)

    async def CancelProof(self, message: Message) -> Message:
        try:
            job = await self._broker.find(message.job_id)
        except UnknownJobError:
            return pb.CancelProofResponse(was_running=False)
        return pb.CancelProofResponse(was_running=await self._broker.cancel(job))

    async def GetStatus(self, _: Message = None) -> Message:
        counts = await self._broker.unfinished()
        response = wire.status_of(await asyncio.to_thread(self._engine.status), self._on_gpus)
        for kind, names in KINDS.items():
            response.queues.add(
                proof_kind=names.status, pending=counts[kind, False], in_progress=counts[kind, True]
            )
        response.total_proofs_completed = self._metrics.total(Status.COMPLETED)
        response.total_proofs_failed = self._metrics.total(Status.FAILED)
        response.uptime_seconds = int(time.monotonic() - self._started)
        return response

    async def GetMetrics(self, _: Message = None) -> Message:
        lane_bytes = {name: lane.bytes for name, lane in self._broker.lanes.items()}
        fallbacks = (await asyncio.to_thread(self._engine.status)).cpu_fallbacks
        status, incidents = await self.GetStatus(), await self._broker.incidents()
        load = Load(status, lane_bytes, self._broker.recorder.dropped, fallbacks, incidents)
        text = await asyncio.to_thread(self._metrics.text, load)  # It may wait for the ledger.
        return pb.GetMetricsResponse(prometheus_text=text)

    async def PreloadSRS(self, message: Message) -> Message:
        spec, started = spec_named(message.circuit_id), time.monotonic()
        loading = self._key_threads.submit(self._engine.preload, spec)
        already_loaded = await asyncio.wrap_future(loading)
        milliseconds = round((time.monotonic() - started) * 1000)
        return pb.PreloadSrsResponse(already_loaded=already_loaded, load_time_ms=milliseconds)

    async def EvictSRS(self, message: Message) -> Message:
        evicting = self._key_threads.submit(self._engine.evict, spec_named(message.circuit_id))
        freed = await asyncio.wrap_future(evicting)
        return pb.EvictSrsResponse(was_loaded=freed > 0, freed_bytes=freed)

    async def _submit(self, submit: Message, c1: bytes) -> Subscription:
        kind = wire.kind_of(submit)
        try:
            request = wire.request_of(submit, c1)
        except InputError as error:
            return self._broker.refuse(kind, submit.request_id, error)
        try:
            submission = Submission(self._worker, request, wire.priority_of(submit), _afresh.get())
            return await self._broker.submit(submission, submit.request_id)
        except QueueFullError as error:
            log.warning("Refused the request %.100r: %s", submit.request_id, error)
            self._metrics.count_rejection(kind)
            if is_post(kind) and self._worker.settings.role != "first":
                report(Trouble.POST_FAILED, f"{kind} over gRPC", f"it was refused: {error}")
            else:
                report(Trouble.REQUEST_REFUSED, f"{kind} over gRPC", error, lasts=60)
            raise

    def _handler(self, method: Any) -> Callable[[Any, Any], Awaitable[bytes]]:
        request_type, _ = message_types(method)
        serve = getattr(self, method.name)
        may_have_a_c1 = request_type in (pb.ProveRequest, pb.SubmitProofRequest)

        async def read(context: Any) -> tuple[Any, ...]:
            data = await context.read()
            if data is grpc.aio.EOF:
                raise InputError("the call carried no message")
            try:
                if may_have_a_c1 and len(data) > lifting.LEAST_BYTES:
                    return await asyncio.to_thread(lifting.lift_c1, data, request_type)
                return (request_type.FromString(data),)
            except DecodeError:
                raise InputError(f"the message is not a {method.input_type.name}") from None

        async def handle(_: Any, context: Any) -> bytes:
            _afresh.set(AFRESH in [tuple(entry) for entry in context.invocation_metadata()])
            try:
                return bytes((await serve(*await read(context))).SerializeToString())
            except Exception as error:
                if not isinstance(error, CuzkError):
                    log.exception("Unexpected failure in %s", method.name)
                code = next(code for kind, code in _CODES if isinstance(error, kind))
                details = explain(error)[:_DETAILS_CHARACTERS]
                is_held = isinstance(error, DrainingError)
            if is_held:  # A prompt refusal would use up all of a Snap's tries during one drain.
                await self.stopping.wait()
            await context.abort(code, details)
            raise AssertionError("abort always raises")

        return handle
