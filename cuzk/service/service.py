"""The resident process of `cuzk serve` and `cuzk worker`."""

import logging
import os
import socket
import threading
from concurrent.futures import wait
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout

from cuzk.engine import Engine
from cuzk.errors import CuzkError, DeviceLostError, InputError
from cuzk.filecoin.registry import spec_named
from cuzk.flows.runtime.server import PrefectServer
from cuzk.flows.runtime.server_password import password_file
from cuzk.host import freeze_garbage_collection
from cuzk.incidents import Trouble, report
from cuzk.jobs.inbox import outbox_of
from cuzk.jobs.jobs import Jobs
from cuzk.jobs.service_socket import Receiver
from cuzk.jobs.worker import Worker
from cuzk.keys.scrub import Scrubber
from cuzk.service.lotus.link import LotusLink
from cuzk.service.rpc_server import RpcServer
from cuzk.service.switching.roles import check_role, open_engine
from cuzk.service.watch import Watch
from cuzk.settings import Settings
from cuzk.storage.home import make_home

if TYPE_CHECKING:
    from cuzk.flows.runtime.poller import Poller

log = logging.getLogger("cuzk.service")


class Service:
    """A worker that stays running.

    The `head` also does what a fleet needs only once: the schedules, the inbox and gRPC.
    """

    worker: Worker

    def __init__(self, settings: Settings, head: bool) -> None:
        self.settings, self._head = settings, head
        self._closing = ExitStack()
        self._rpc: RpcServer | None = None
        self._lotus: LotusLink | None = None
        self._watch: Watch | None = None
        self._poller: Poller | None = None
        self._only_relaying = False
        self._relays = head and bool(settings.other_prover)
        """Whether to go on without the engine, so that callers can still reach the other prover."""

    def start(self) -> dict[str, Any]:
        """Return the service's addresses once it is ready. Call `close` even if this raises."""
        settings, closing = self.settings, self._closing
        if self._head:
            check_role(settings)
        self._lock_home()
        folders = self._make_folders()
        if self._head or settings.metrics_listen:
            self._rpc = RpcServer(settings, takes_calls=self._head)
            closing.callback(self._rpc.close)
        if self._head and settings.lotus_miner:
            self._lotus = LotusLink(settings)
            closing.callback(self._lotus.close)
        jobs = Jobs(settings)
        closing.callback(jobs.close)
        self._watch = Watch(jobs, self._head)
        self._watch.start()
        closing.callback(self._watch.close)
        self._prefect = PrefectServer(settings, resident=True)
        closing.callback(self._prefect.close)
        engine, unable = open_engine(settings) if self._relays else (Engine(settings.engine), None)
        closing.enter_context(engine)
        self.worker = Worker(engine, jobs)
        self.worker.fatal = unable
        closing.callback(self.worker.close)
        addresses = {"ui": self._prefect.ui_url}
        self._offer(addresses | {"ready": False})

        log.info("the ledger is %s, and the store %s", jobs.database.name, jobs.store.name)
        preloads = () if unable else settings.preload
        for name in preloads if self._needs_preloads else ():
            # A missing key is refused before any caller is let in.
            engine.keys.locate(spec_named(name), ".params")
        engine.start()
        freeze_garbage_collection()
        if self._rpc:
            self._rpc.start(self.worker)
            # Callbacks run in reverse, so gRPC closes before the engine and the ledger that it
            # uses.
            closing.callback(self._rpc.close)
            if self._head:
                addresses["grpc"] = self._rpc.address
            if self._rpc.metrics_address:
                addresses["metrics"] = f"http://{self._rpc.metrics_address}/metrics"
        for name in preloads:  # PoSt is served meanwhile, and goes ahead of these loads.
            self._preload(name)
        scrubber = Scrubber(engine.keys)
        scrubber.start(settings.scrub_every)
        closing.callback(scrubber.close)
        if not unable:
            self._start_polling()
            closing.callback(Receiver(self.worker).close)
        self._watch.emit_to(self._prefect)
        if self._lotus:
            self._lotus.start(self.worker)
            # The link closes before the ledger, from which it returns the last results.
            closing.callback(self._lotus.close)
            addresses["lotus"] = self._lotus.address
        addresses |= folders
        if file := password_file(settings.engine.home):
            addresses["ui_password_file"] = str(file)
        freeze_garbage_collection()
        self._offer(addresses | {"ready": True})
        return addresses

    def run(self, stop: threading.Event) -> None:
        """Serve until `stop`, then finish the jobs in hand. Raises if the process must end now."""
        while not stop.wait(0.2):
            self._check()
        log.info("draining: finishing the jobs in hand, and taking no more")
        if self._lotus:
            self._lotus.drain()
        answered = self._rpc.drain() if self._rpc else None
        self._offer({**(self.worker.lease.offer or {}), "ready": False})
        while answered and not wait([answered], 0.2).done:
            self._check()
        self.worker.draining, self._relays = True, False
        while self._poller and not self._poller.wait(0.2):
            self._check()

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
        self._closing.close()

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

    def _offer(self, facts: dict[str, Any]) -> None:
        engine = self.settings.engine
        keys = {"params": engine.params and str(engine.params), "test_params": engine.test_params}
        self.worker.lease.offer = None if self.worker.fatal else facts | keys
        self.worker.lease.renew()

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

        with connect(self._prefect) as client:
            clear_chores(client, self.settings.work_pool, ["SCHEDULED"])

    def _start_polling(self) -> None:
        from cuzk.flows.runtime.poller import Poller

        self._prefect.wait()
        poller = Poller(self.worker, self._prefect, self._head)
        poller.start()
        self._poller = poller
        if self._head:
            self._prefect.on_clock_step = self._reschedule
