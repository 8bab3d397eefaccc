"""The resident process of `cuzk serve` and `cuzk worker`."""

import logging
import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout

from cuzk.engine import Engine
from cuzk.errors import CuzkError, DeviceLostError, InputError
from cuzk.filecoin.registry import spec_named
from cuzk.flows.runtime.server import START_SECONDS, PrefectServer
from cuzk.flows.runtime.server_password import password_file
from cuzk.host import freeze_garbage_collection
from cuzk.incidents import Trouble, report
from cuzk.jobs.inbox import outbox_of
from cuzk.jobs.intake import sector_decoder
from cuzk.jobs.jobs import Jobs
from cuzk.jobs.service_socket import Receiver
from cuzk.jobs.worker import Worker
from cuzk.keys.scrub import Scrubber
from cuzk.service.layers import Layer
from cuzk.service.overview.host import host_facts
from cuzk.service.readiness import Readiness
from cuzk.service.reloading import merge
from cuzk.service.rpc_server import RpcServer
from cuzk.service.switching.roles import check_role, open_engine
from cuzk.service.tls import check_tls, read_certificates
from cuzk.service.watch import Watch
from cuzk.service.without_prefect import WithoutPrefect
from cuzk.settings import Settings
from cuzk.storage.errors import StorageError
from cuzk.storage.home import make_home

if TYPE_CHECKING:
    from cuzk.flows.runtime.poller import Poller
    from cuzk.service.lotus.link import LotusLink

PREFECT_PATIENCE_SECONDS = 120.0
"""Sealing goes on without Prefect once its server has been silent for this long."""
_FAR_PREFECT_SECONDS = 30.0
_LAST_FLOWS_SECONDS = 30.0
_HOST_FACTS_SECONDS = 5.0

log = logging.getLogger("cuzk.service")


class Service:
    """Starts in layers, and stops in the reverse order, so that PoSt is first and last.

    With `head`, it also does what a fleet needs only once: schedules, the inbox and alerts.
    """

    worker: Worker
    readiness: Readiness
    _rpc: RpcServer

    def __init__(self, settings: Settings, head: bool) -> None:
        self.settings, self._head = settings, head
        self._closing = ExitStack()
        """This closes what a PoSt needs."""
        self._closing_first = ExitStack()
        """This closes all the rest, while PoSt is still served."""
        self._lotus: LotusLink | None = None
        self._watch: Watch | None = None
        self._prefect: PrefectServer | None = None
        self._poller: Poller | None = None
        self._addresses: dict[str, str] = {"ui": ""}
        self._host_facts: dict[str, Any] = {}
        self._offering = threading.Lock()
        self._has_started = self._only_relaying = False
        self._relays = bool(settings.other_prover)
        """If so, the process outlives its engine: callers reach the other prover through it."""

    def start(self) -> dict[str, str]:
        """Try each layer once, and return the addresses. Call `close` even if this raises."""
        check_role(self.settings)
        self._lock_home()
        folders = self._make_folders()
        try:
            self._start_post()
        finally:
            if self._watch:  # Its threads open the ledger, which would slow the first PoSt.
                self._watch.start()
        self._launch_children()
        assert self._watch is not None
        self._watch.every(_HOST_FACTS_SECONDS, "cards", self._note_host_facts)
        self._start_storage()
        self._load_keys()
        self._start_sealing()
        freeze_garbage_collection()
        self._addresses |= folders
        if file := password_file(self.settings.engine.home):
            self._addresses["ui_password_file"] = str(file)
        self._has_started = True
        self._offer()
        return self._addresses

    def run(self, stop: threading.Event, on_tick: Callable[[], None] = lambda: None) -> None:
        """Serve until `stop`, then finish the jobs in hand. Raises if the process must end now."""
        while not stop.wait(0.2):
            self._check()
            on_tick()
        self.readiness.phase = "it is draining"
        if self._lotus:
            self._lotus.drain()
        answered = self._rpc.drain()
        log.info("draining: finishing the jobs in hand, and taking only PoSt")
        self._offer()
        self._wait_until(answered.done)
        self.worker.draining = True
        self._wait_until(lambda: bool(self.worker.fatal) or not self.worker.holds_runs)
        # A flow that proves nothing may wait for good, as on a webhook that never answers.
        end = time.monotonic() + _LAST_FLOWS_SECONDS
        self._wait_until(self._has_no_flow_runs, lambda: time.monotonic() > end)
        self._wait_until(lambda: bool(self.worker.fatal) or not self.worker.holds_runs)
        self._closing_first.close()
        self._wait_until(self._rpc.answer_last_posts().done)

    def reload(self, wanted: Settings) -> None:
        """Take over those of the settings that can change. If this raises, nothing has changed."""
        assert self._watch is not None
        check_tls(wanted)
        settings, changed, left = merge(self.settings, wanted)
        alerts = self._watch.alerts_for(settings)
        if self._rpc.tls:
            self._rpc.tls.certificates = read_certificates(settings, "tls_client_ca")
        if any(name.startswith("notify") for name in changed):
            self._watch.use(alerts)
        self._rpc.reconfigure(settings)
        self.settings = self.worker.settings = self.worker.jobs.settings = settings
        log.info("reloaded the settings; changed: %s", ", ".join(changed) or "none")
        if left:
            log.warning("These settings change only with a restart: %s", ", ".join(left))

    def announce_failure(self, error: CuzkError) -> None:
        """Send the alert at once, since the service may never be started again."""
        if self._watch:
            # A supervisor may meet the same failure every few seconds, so repeats make one
            # incident.
            subject = f"the service on {socket.gethostname()}, for a {type(error).__name__}"
            report(
                Trouble.CRASH, subject, f"it is stopping: {error}", lasts=self.settings.notify_gap
            )
            self._watch.close()

    def close(self) -> None:
        with self._closing:
            self._closing_first.close()

    def _start_post(self) -> None:
        """Open gRPC and the engine. Nothing here waits for the ledger, the store or Prefect."""
        settings, closing, closing_first = self.settings, self._closing, self._closing_first
        self._rpc = RpcServer(settings)
        closing.callback(self._rpc.close)
        if self._head and settings.lotus_miner:
            from cuzk.service.lotus.link import LotusLink

            self._lotus = LotusLink(settings)
            closing.callback(self._lotus.close)
        jobs = Jobs(settings, lazy=True)
        closing.callback(jobs.close)
        self._watch = Watch(jobs, self._head)
        closing_first.callback(self._watch.close)
        closing_first.callback(self._close_prefect)
        engine, unable = open_engine(settings) if self._relays else (Engine(settings.engine), None)
        closing.enter_context(engine)
        self.worker = Worker(engine, jobs, lazy=True)
        self.worker.fatal = unable
        closing.callback(self._close_worker)
        self.readiness = Readiness(self.worker, self._rpc, self._offer)
        closing_first.callback(self.readiness.close)
        self.worker.lease.offer = self._facts()
        for name in settings.preload if self._needs_preloads else ():
            engine.keys.locate(spec_named(name), ".params")  # Before any caller is let in.
        engine.start()
        if not unable:
            self.readiness.load_winning_keys()
        freeze_garbage_collection()
        self._rpc.start(self.worker, self.readiness.reasons, self._own_facts)
        closing.callback(self._rpc.close)  # Before the engine and the ledger that it uses.
        log.info("PoSt is served at %s", self._rpc.address)
        self._addresses["grpc"] = self._rpc.address
        if self._rpc.web_url:
            self._addresses["page"] = f"{self._rpc.web_url}/"
            self._addresses["metrics"] = f"{self._rpc.web_url}/metrics"

    def _launch_children(self) -> None:
        """These processes start while the keys are loaded."""
        if self.readiness.can_win:
            sector_decoder.start()
            self._closing.callback(sector_decoder.close)
        try:
            self._launch_prefect()
        except InputError:
            raise
        except Exception as error:
            log.debug("Prefect's layer will meet this again: %s", error)

    def _start_storage(self) -> None:
        jobs = self.worker.jobs

        def open_ledger() -> None:
            self.worker.lease.renew()
            jobs.recover()  # Otherwise the last crash would go untold until the keys are loaded.

        def open_store() -> None:
            jobs.store.check()
            log.info("the ledger is %s, and the store %s", jobs.database.name, jobs.store.name)

        self._start_layer(Layer("the ledger", Trouble.LEDGER_FAILED, open_ledger, 10))
        self._start_layer(Layer("the store", Trouble.LEDGER_FAILED, open_store, 60))

    def _load_keys(self) -> None:
        """PoSt is served meanwhile, and goes first."""
        for name in () if self.worker.fatal else self.settings.preload:
            self._preload(name)
        self.readiness.start()
        scrubber = Scrubber(self.worker.engine.keys)
        scrubber.start(self.settings.scrub_every)
        self._closing_first.callback(scrubber.close)
        self.readiness.phase = None
        self._rpc.show_health(not self.readiness.reasons())

    def _start_sealing(self) -> None:
        prefect = Layer("Prefect's server", Trouble.CRASH, self._start_prefect, 300)

        def prefect_is_away() -> bool:
            if self._poller:
                return time.monotonic() - self._poller.heard_at > PREFECT_PATIENCE_SECONDS
            return prefect.fault is not None

        self._start_layer(prefect)
        without_prefect = WithoutPrefect(self.worker, self._head, prefect_is_away)
        without_prefect.start()
        self._closing_first.callback(without_prefect.close)
        if not self.worker.fatal:
            self._closing_first.callback(Receiver(self.worker).close)
        if self._lotus:
            self._lotus.start(self.worker, self._offer)
            self._closing_first.callback(self._lotus.close)
            self._addresses["lotus"] = self._lotus.address

    def _start_layer(self, layer: Layer) -> None:
        self._closing_first.callback(layer.close)
        layer.start()

    def _launch_prefect(self) -> PrefectServer:
        if self._prefect is None:
            self._prefect = PrefectServer(self.settings, resident=True)
            self._addresses["ui"] = self._prefect.ui_url
        return self._prefect

    def _start_prefect(self) -> None:
        assert self._watch is not None
        try:
            server = self._launch_prefect()
            if not self.worker.fatal:
                self._start_polling()
        except Exception:
            self._close_prefect()
            raise
        self._watch.emit_to(server)

    def _close_prefect(self) -> None:
        server, self._prefect = self._prefect, None
        if server:
            server.close()

    def _close_worker(self) -> None:
        try:
            self.worker.close()
        except CuzkError as error:
            log.warning("The lease is left to run out: %s", error)

    def _has_no_flow_runs(self) -> bool:
        return self._poller is None or self._poller.wait(0)

    def _wait_until(self, *conditions: Callable[[], bool]) -> None:
        while not any(condition() for condition in conditions):
            self._check()
            time.sleep(0.05)

    def _check(self) -> None:
        if self.worker.fatal is not None and not self._relays:
            raise self.worker.fatal
        if self.worker.fatal is not None and not self._only_relaying:
            log.warning("Only the other prover proves, until cuzk restarts: %s", self.worker.fatal)
            report(
                Trouble.CRASH, "the engine", f"only the other prover proves: {self.worker.fatal}"
            )
            self._only_relaying = True
            self.worker.retire()

    @property
    def _needs_preloads(self) -> bool:
        """Whether a key that cannot be preloaded stops the service.

        Upstream ignores srs.preload, so a file that works there may name keys that are absent.
        """
        source = self.settings.sources.get("preload", "")
        return not (self._relays or source.endswith(": srs.preload"))

    def _preload(self, name: str) -> None:
        log.info("loading the key of %s", name)
        try:
            self.worker.engine.preload(spec_named(name))
            self.readiness.by_default.append(name)
        except CuzkError as error:
            if self._needs_preloads or (isinstance(error, DeviceLostError) and not self._relays):
                raise
            log.warning("Serving without the key of %s: %s", name, error)
            report(Trouble.KEY_MISSING, name, error)

    def _lock_home(self) -> None:
        home = self.settings.engine.home
        make_home(home)
        try:
            self._closing.enter_context(FileLock(home / "serve.lock", 0, thread_local=False))
        except Timeout:
            raise InputError(
                f"cuzk is already serving from {home}; stop it, or give this one another CUZK_HOME"
            ) from None

    def _offer(self) -> None:
        """Tell gRPC's health service and the ledger whether the service is ready."""
        self._rpc.show_health(not self.readiness.reasons())
        with self._offering:
            self.worker.lease.offer = self._facts()
        with suppress(StorageError):  # The next renewal of the lease carries the offer too.
            self.worker.lease.renew()

    def _note_host_facts(self) -> None:
        """The next renewal of the lease carries them to the fleet's other hosts."""
        self._host_facts = {} if self.worker.fatal else host_facts(self.worker.engine)
        with self._offering:
            self.worker.lease.offer = self._facts()

    def _own_facts(self) -> dict[str, Any]:
        """Describe this service as `Jobs.services` would, even if it has no lease."""
        unable = self._addresses | {"ready": True, "faults": self.readiness.faults()}
        required = [spec.name for spec in self.readiness.required]
        return (self._facts() or unable) | {"host": socket.gethostname(), "required": required}

    def _facts(self) -> dict[str, Any] | None:
        if self.worker.fatal:
            return None
        engine = self.settings.engine
        facts = {
            **self._addresses,
            **self._host_facts,
            "ready": self._has_started and self.readiness.phase is None,
            "faults": self.readiness.faults(),
            "params": engine.params and str(engine.params),
            "test_params": engine.test_params,
        }
        # These are no part of readiness, since a broken link must not turn PoSts away.
        links = {"lotus_links": self._lotus.states if self._lotus else []}
        return facts | links if self._head and self._has_started else facts

    def _make_folders(self) -> dict[str, str]:
        inbox, outbox = self.settings.inbox, outbox_of(self.settings)
        if not self._head or inbox is None:
            return {}
        if outbox.resolve() == inbox.resolve():
            raise InputError("the outbox cannot be the inbox: proofs would be taken for inputs")
        for name, folder in (("inbox", inbox), ("outbox", outbox)):
            with suppress(OSError):
                folder.mkdir(parents=True, exist_ok=True)
            if not (folder.is_dir() and os.access(folder, os.W_OK)):
                raise InputError(f"the {name}, {folder}, is not a folder that cuzk can write to")
        return {"inbox": str(inbox), "outbox": str(outbox)}

    def _reschedule(self) -> None:
        from cuzk.flows.runtime.client import connect
        from cuzk.flows.runtime.deployments import clear_chores

        with connect(self._launch_prefect()) as client:
            clear_chores(client, self.settings.work_pool, ["SCHEDULED"])

    def _start_polling(self) -> None:
        from cuzk.flows.runtime.poller import Poller

        server = self._launch_prefect()
        server.wait(START_SECONDS if server.is_child else _FAR_PREFECT_SECONDS)
        poller = Poller(self.worker, server, self._head)
        poller.start()
        self._poller = poller
        if self._head:
            server.on_clock_step = self._reschedule
