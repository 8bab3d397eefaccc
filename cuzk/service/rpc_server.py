"""The gRPC server and its HTTP pages. It has an event loop, so a waiting call needs no thread."""

import asyncio
import logging
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection, reflection_pb2

from cuzk.errors import InputError
from cuzk.filecoin.registry import Kind
from cuzk.jobs.worker import Worker
from cuzk.service.access import Guard, make_way_for_socket
from cuzk.service.grpc.broker import Broker
from cuzk.service.grpc.schema import MESSAGE_LIMITS, POOL, SERVICE
from cuzk.service.grpc.servicer import Servicer
from cuzk.service.http_server import HttpServer
from cuzk.service.overview.keeper import Keeper
from cuzk.service.switching.first import First
from cuzk.service.switching.forwarder import Forwarder
from cuzk.service.switching.other import OtherProver
from cuzk.service.switching.shadow import Shadow
from cuzk.service.tls import ServerTls, check_tls, towards_other_prover
from cuzk.service.web import pages
from cuzk.service.web.metrics import Metrics
from cuzk.service.web.report import Report
from cuzk.service.web.standing import Standing
from cuzk.service.web.status_page import status_page
from cuzk.settings import Settings

T = TypeVar("T")

_OPTIONS = [
    *MESSAGE_LIMITS,
    ("grpc.so_reuseport", 0),  # Otherwise a second service would silently share the port.
    ("grpc.keepalive_time_ms", 360_000),  # Pings find the callers that vanished without closing.
]
_LAST_REPLIES_SECONDS = 1.0
_LAST_POSTS_SECONDS = 120.0
_LAST_RELAYS_SECONDS = 20.0
_LAST_RECORDS_SECONDS = 5.0

log = logging.getLogger("cuzk.rpc")

for _module in (health_pb2, reflection_pb2):
    POOL.AddSerializedFile(_module.DESCRIPTOR.serialized_pb)


class RpcServer:
    """Binds when it is made, so that a taken address is refused before any key is loaded."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        check_tls(settings)
        self.tls = ServerTls(settings) if settings.tls_client_ca else None
        credentials = towards_other_prover(settings)
        self._guard = Guard(settings.allowed_networks, certified=bool(self.tls))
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
            self.address = self._call(self._bind(settings.listen))
            closing.callback(lambda: self._call(self._stop()))
            if settings.metrics_listen:
                self._web = _bind_pages(settings, settings.metrics_listen)
                closing.callback(self._web.close)
            self._closing = closing.pop_all()
        if settings.other_prover:
            self._call(self._meet(settings.other_prover, credentials))
        self.metrics_address = self._web.address if self._web else None
        self._web_tls = self.tls if self._web and not self._web.is_on_loopback else None
        self.web_url = self._web and f"http{'s' if self._web_tls else ''}://{self._web.address}"
        for address in filter(None, (self.address, self.metrics_address)):
            self._guard.announce(address)

    def start(
        self,
        worker: Worker,
        why_not_ready: Callable[[Kind | None], list[str]],
        own_facts: Callable[[], dict[str, Any]],
    ) -> None:
        """Begin to serve. The engine must be running, but the ledger need not be."""
        metrics, keeper = Metrics(), Keeper(worker.jobs)
        metrics.add(Standing(worker.engine, metrics, keeper, why_not_ready))
        service = self._call(self._serve(worker, metrics))
        if self._web:
            self.pages = pages.routes(
                lambda: self._call(service.GetMetrics()),
                lambda: self._call(service.GetStatus()),
                why_not_ready,
                lambda: status_page(keeper, own_facts, why_not_ready(None)),
                Report(self._settings).page,
            )
            site = pages.guarded_site(self._guard, self.pages, self._web.is_on_loopback)
            self._web.start(site, self._web_tls.for_http() if self._web_tls else None)

    def reconfigure(self, settings: Settings) -> None:
        self._settings, self._guard.allowed = settings, tuple(settings.allowed_networks)

    def show_health(self, is_ready: bool) -> None:
        if self._health and not self._loop.is_closed():
            self._call(self._set_health(is_ready))

    def other_prover_fault(self, probe: bool) -> str | None:
        return self._call(self._other.fault(probe)) if self._other else None

    def drain(self) -> Future[None]:
        """Take no more sealing. The future ends when what was taken has, or at `drain_timeout`."""
        return asyncio.run_coroutine_threadsafe(self._drain(), self._loop)

    def answer_last_posts(self) -> Future[None]:
        """Stop taking calls at a moment when no PoSt is in hand, and answer any that slips in."""
        return asyncio.run_coroutine_threadsafe(self._answer_last_posts(), self._loop)

    def close(self) -> None:
        self._closing.close()

    def _call(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _bind(self, address: str) -> str:
        self._server = grpc.aio.server(interceptors=[self._guard], options=_OPTIONS)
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
            if self.tls and not address.startswith("unix://"):
                return int(self._server.add_secure_port(address, self.tls.for_grpc()))
            return int(self._server.add_insecure_port(address))
        except RuntimeError:
            raise InputError(
                f"cannot listen on {address}: it is in use, or not an address of this host. "
                "Name another with --listen"
            ) from None

    async def _meet(self, address: str, credentials: Any) -> None:
        """Connect to the other prover. A shadow forwards from now on, while the rest
        still starts.
        """
        self._other = OtherProver(address, credentials)
        if self._settings.role == "shadow":
            self._shadow = Shadow(self._settings)
            self._forwarder = Forwarder(self._other, self._shadow.observe)
            await self._open(self._forwarder)

    async def _serve(self, worker: Worker, metrics: Metrics) -> Servicer:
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
        await self._set_health(is_ready=self._shadow is not None)
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        names = (SERVICE.full_name, health.SERVICE_NAME, reflection.SERVICE_NAME)
        reflection.enable_server_reflection(names, self._server, POOL)
        await self._server.start()

    async def _set_health(self, is_ready: bool) -> None:
        states = health_pb2.HealthCheckResponse
        for name in (health.OVERALL_HEALTH, SERVICE.full_name):
            await self._health.set(name, states.SERVING if is_ready else states.NOT_SERVING)

    async def _drain(self) -> None:
        assert self._broker is not None
        self._broker.draining = True
        await self._health.enter_graceful_shutdown()
        waits = [self._broker.wait_until_idle(False, self._settings.drain_timeout)]
        if self._other:
            waits.append(self._other.drain(self._settings.drain_timeout))
        await asyncio.gather(*waits)

    async def _answer_last_posts(self) -> None:
        assert self._broker is not None
        await self._broker.wait_until_idle(True, _LAST_POSTS_SECONDS)
        if self._other:
            await self._other.drain(min(self._settings.drain_timeout, _LAST_RELAYS_SECONDS))
        # This only closes the port and tells the callers to go elsewhere. `_stop` ends their calls.
        closing = asyncio.create_task(self._server.stop(2 * _LAST_POSTS_SECONDS))
        await asyncio.wait([closing], timeout=_LAST_REPLIES_SECONDS / 4)
        self._servicer.stopping.set()
        await self._broker.wait_until_idle(True, _LAST_POSTS_SECONDS)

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


def _bind_pages(settings: Settings, address: str) -> HttpServer:
    """Only the default address gives way to whoever has it, or may want it."""
    if "metrics_listen" in settings.sources:
        return HttpServer("metrics_listen", address)
    host, _, port = address.rpartition(":")
    if not any(
        (each or "").endswith(f":{port}") for each in (settings.other_prover, settings.lotus_listen)
    ):
        with suppress(InputError):
            return HttpServer("metrics_listen", address)
    return HttpServer("metrics_listen", f"{host}:0")
