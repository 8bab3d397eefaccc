"""The gRPC server. It runs on its own event loop, so that a waiting call needs no thread."""

import asyncio
import logging
import os
import threading
import time
from collections.abc import Coroutine
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection, reflection_pb2

from cuzk.errors import CuzkError, InputError
from cuzk.filecoin.by_kind import load_statement, make_sample
from cuzk.filecoin.registry import Kind, spec_named
from cuzk.jobs.worker import Worker
from cuzk.service.access import Guard, make_way_for_socket
from cuzk.service.grpc.broker import Broker
from cuzk.service.grpc.schema import MESSAGE_LIMITS, POOL, SERVICE
from cuzk.service.grpc.servicer import Servicer
from cuzk.service.switching.first import First
from cuzk.service.switching.forwarder import Forwarder
from cuzk.service.switching.other import OtherProver
from cuzk.service.switching.shadow import Shadow
from cuzk.service.web import pages
from cuzk.service.web.metrics import Metrics
from cuzk.service.web.server import HttpServer
from cuzk.settings import Settings
from cuzk.trace import Trace

T = TypeVar("T")

_OPTIONS = [
    *MESSAGE_LIMITS,
    ("grpc.so_reuseport", 0),  # Otherwise a second service would silently share the port.
    ("grpc.keepalive_time_ms", 360_000),  # Pings find the callers that vanished without closing.
]
_LAST_REPLIES_SECONDS = 1.0
_LAST_RECORDS_SECONDS = 5.0

log = logging.getLogger("cuzk.rpc")

for _module in (health_pb2, reflection_pb2):
    POOL.AddSerializedFile(_module.DESCRIPTOR.serialized_pb)


class RpcServer:
    """Binds when it is made, so that a taken address is refused before any key is loaded.

    Without `takes_calls` it has no gRPC address, and serves only the pages of `metrics_listen`.
    """

    def __init__(self, settings: Settings, takes_calls: bool = True) -> None:
        self._settings = settings
        self._guard = Guard(settings.allowed_networks)
        self._broker: Broker | None = None
        self._web: HttpServer | None = None
        self._other: OtherProver | None = None
        self._shadow: Shadow | None = None
        self._health: Any = None
        self._loop = asyncio.new_event_loop()
        thread = threading.Thread(target=self._loop.run_forever, name="grpc", daemon=True)
        thread.start()
        with ExitStack() as closing:
            closing.callback(self._loop.close)
            closing.callback(thread.join)
            closing.callback(self._loop.call_soon_threadsafe, self._loop.stop)
            if settings.metrics_listen:
                self._web = HttpServer("metrics_listen", settings.metrics_listen)
                closing.callback(self._web.close)
            self.address = self._call(self._bind(settings.listen if takes_calls else ""))
            self._closing = closing.pop_all()
        self._closing.callback(lambda: self._call(self._stop()))
        if self.address and settings.other_prover:
            self._call(self._meet(settings.other_prover))
        self.metrics_address = self._web.address if self._web else None
        for address in filter(None, (self.address, self.metrics_address)):
            self._guard.announce(address)

    def start(self, worker: Worker) -> None:
        """Begin to serve. The engine must be running. Sealing waits in the ledger until
        Prefect is.
        """
        if self.address and not worker.fatal:
            _warm_winning_keys(worker)
        service = self._call(self._serve(worker))
        if self._web:
            self.pages = pages.routes(
                lambda: self._call(service.GetMetrics()), lambda: self._call(service.GetStatus())
            )
            self._web.start(pages.guarded_site(self._guard, self.pages))

    def drain(self) -> Future[None]:
        """Refuse new jobs. The future ends when the accepted jobs have, or at `drain_timeout`."""
        return asyncio.run_coroutine_threadsafe(self._drain(), self._loop)

    def close(self) -> None:
        self._closing.close()

    def _call(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _bind(self, address: str) -> str:
        self._server = grpc.aio.server(interceptors=[self._guard], options=_OPTIONS)
        if not address:
            return address
        if not address.startswith("unix://"):
            return f"{address.rpartition(':')[0]}:{self._add_port(address)}"
        path = Path(address.removeprefix("unix://"))
        make_way_for_socket(path)
        mask = os.umask(0o077)  # The socket accepts connections from the moment that it exists.
        try:
            self._add_port(address)
        finally:
            os.umask(mask)
        path.chmod(int(self._settings.socket_mode, 8))
        return address

    def _add_port(self, address: str) -> int:
        try:
            return int(self._server.add_insecure_port(address))
        except RuntimeError:
            raise InputError(
                f"cannot listen on {address}: it is in use, or not an address of this host. "
                "Name another with --listen"
            ) from None

    async def _meet(self, address: str) -> None:
        """Connect to the other prover. A shadow forwards from now on, while the rest
        still starts.
        """
        self._other = OtherProver(address)
        if self._settings.role == "shadow":
            self._shadow = Shadow(self._settings)
            self._forwarder = Forwarder(self._other, self._shadow.observe)
            await self._open(self._forwarder)

    async def _serve(self, worker: Worker) -> Servicer:
        metrics = Metrics()
        worker.on_run_end = partial(metrics.count_attempts, worker.jobs)
        self._broker = broker = Broker(worker, metrics)
        if self._other and not self._shadow:
            self._servicer: Servicer = First(worker, broker, metrics, self._other)
        else:
            self._servicer = Servicer(worker, broker, metrics)
        if self._shadow:
            self._shadow.start(worker, broker.recorder, metrics)
        else:
            await self._open(self._servicer.handlers())
        return self._servicer

    async def _open(self, handlers: Any) -> None:
        self._server.add_generic_rpc_handlers([handlers])
        self._health = health.aio.HealthServicer()
        await self._health.set(SERVICE.full_name, health_pb2.HealthCheckResponse.SERVING)
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        names = (SERVICE.full_name, health.SERVICE_NAME, reflection.SERVICE_NAME)
        reflection.enable_server_reflection(names, self._server, POOL)
        await self._server.start()

    async def _drain(self) -> None:
        if self._broker:
            self._broker.draining = True
            await self._health.enter_graceful_shutdown()
            await self._broker.drain(self._settings.drain_timeout)
        if self._other:
            await self._other.drain(self._settings.drain_timeout)

    async def _stop(self) -> None:
        if self._broker:
            self._broker.draining = True
        if not self._health:
            await self._server.start()  # A server that never started would not release its address.
        await self._server.stop(_LAST_REPLIES_SECONDS)
        if self._shadow:
            await self._forwarder.close()
            await asyncio.to_thread(self._shadow.close, _LAST_RECORDS_SECONDS)
        if self._other:
            await self._other.close()
        if self._broker:
            self._broker.close()
            self._servicer.close()
            await asyncio.to_thread(self._broker.recorder.close, _LAST_RECORDS_SECONDS)
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
        if self.address.startswith("unix://"):
            with suppress(InputError):
                make_way_for_socket(Path(self.address.removeprefix("unix://")))


def _warm_winning_keys(worker: Worker) -> None:
    """Load each WinningPoSt key that is in place, and prove a sample with it.

    A block is lost if its proof has to wait for the key. The sample reveals a slow or faulty card
    before a block depends on it.
    """
    engine = worker.engine
    at_hand = {
        key.circuit
        for key in engine.keys.list()
        if key.path.suffix == ".params" and (key.official or engine.settings.test_params)
    }
    for spec in map(spec_named, sorted(at_hand)):
        if spec.kind is Kind.WINNING:
            try:
                engine.preload(spec)
                sample, started = load_statement(make_sample(spec)), time.perf_counter()
                engine.job(sample).prove(Trace())
                log.info("a trial of %s took %.2f s", spec.name, time.perf_counter() - started)
            except CuzkError as error:
                log.warning("Cannot keep the key of %s warm: %s", spec.name, error)
