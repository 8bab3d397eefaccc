"""The link to one miner: joining it, and joining it again whenever it restarts."""

import logging
import threading
from contextlib import ExitStack

from cuzk.errors import CuzkError, InputError
from cuzk.jobs.worker import Worker
from cuzk.proxies import is_loopback
from cuzk.service.lotus.api import WorkerApi
from cuzk.service.lotus.calls import Calls
from cuzk.service.lotus.json_rpc import PATH, JsonRpc
from cuzk.service.lotus.miner import Miner, MinerError, TokenError
from cuzk.service.web.server import HttpServer
from cuzk.settings import Settings
from cuzk.storage.ledger.records import explain

PAUSE_SECONDS = 1.0

log = logging.getLogger("cuzk.lotus")


class LotusLink:
    """It binds and tries its token when it is made, so that a wrong setting is refused early."""

    def __init__(self, settings: Settings) -> None:
        assert settings.lotus_miner
        self._settings = settings
        self._miner_session: str | None = None
        self._closed = threading.Event()
        self._api: WorkerApi | None = None
        with ExitStack() as closing:
            self._miner = Miner(settings.lotus_miner)
            closing.callback(self._miner.close)
            self._server = HttpServer("lotus_listen", settings.lotus_listen)
            closing.callback(self._server.close)
            self.address = self._server.address
            self._check_settings()
            self._closing = closing.pop_all()

    def start(self, worker: Worker) -> None:
        self._calls = Calls(worker, self._miner)
        self._api = WorkerApi(worker, self._calls)
        self._server.start(JsonRpc(self._api, self._miner.require_admin).app)
        threading.Thread(target=self._stay_joined, name="lotus-link", daemon=True).start()
        self._closing.callback(self._calls.close)
        self._closing.callback(self._closed.set)
        keys = {
            key.circuit.partition("-")[0]
            for key in worker.engine.keys.list()
            if key.path.suffix == ".params"
        }
        for kind in set(self._settings.lotus_kinds) - keys:
            log.warning("There is no %s key, so such tasks will fail; see lotus_kinds", kind)

    def drain(self) -> None:
        if self._api:
            self._api.draining = True

    def close(self) -> None:
        self.drain()
        self._closing.close()

    def _check_settings(self) -> None:
        host = self.address.rpartition(":")[0].strip("[]")
        try:
            self._miner.require_admin(self._miner.token)
            elsewhere = not self._miner.is_local and not self._settings.lotus_address
        except TokenError as error:
            raise InputError(
                f"{error}. Make one with `lotus-miner auth api-info --perm admin`"
            ) from None
        except MinerError:
            return  # The miner may just be restarting.
        if (
            elsewhere
            and is_loopback(host)
            and self._miner.our_host().strip("[]") != self._miner.url.host
        ):
            raise InputError(
                f"the miner at {self._miner.url.host} cannot call back to {self.address}: "
                "set lotus_listen to an address that it reaches, such as 0.0.0.0:3457"
            )

    def _stay_joined(self) -> None:
        logged = None
        while not self._closed.is_set():
            try:
                self._join()
                logged = None
            except Exception as error:
                if explain(error) != logged and not self._closed.is_set():
                    logged, unexpected = explain(error), not isinstance(error, CuzkError)
                    log.warning("Cannot join the miner yet: %s", logged, exc_info=unexpected)
            self._closed.wait(PAUSE_SECONDS)

    def _join(self) -> None:
        """Connect to the miner if its session is new, since a restart forgets all workers."""
        session = str(self._miner.call("Session"))
        if session != self._miner_session and self._api and self._api.takes_tasks:
            host, _, port = (self._settings.lotus_address or self.address).rpartition(":")
            host = self._miner.our_host() if host in ("0.0.0.0", "[::]") else host
            self._miner.call("WorkerConnect", f"http://{host}:{port}{PATH}")
            self._miner_session = session
            log.info("Joined the miner at %s, as %s:%s", self._miner.url, host, port)
