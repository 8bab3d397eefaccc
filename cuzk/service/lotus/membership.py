"""Working for one miner: joining it, joining it again when it restarts, and what it is offered."""

import logging
import threading
import time
from collections.abc import Callable
from typing import Any

from cuzk.errors import CuzkError
from cuzk.filecoin.registry import Kind, proof_types
from cuzk.incidents import DAY, Trouble, report
from cuzk.jobs.worker import Worker
from cuzk.service.lotus import health
from cuzk.service.lotus.api import WorkerApi
from cuzk.service.lotus.calls import Calls
from cuzk.service.lotus.miner import Miner, NoMinerError, TokenError
from cuzk.storage.ledger.records import explain

PAUSE_SECONDS = 1.0

log = logging.getLogger("cuzk.lotus")


class Membership:
    """The miner is told to call `address` and `path`. `on_change` hears of each new `state`."""

    def __init__(
        self, worker: Worker, miner: Miner, address: str, path: str, on_change: Callable[[], None]
    ) -> None:
        self._worker, self._miner, self._on_change = worker, miner, on_change
        self._address, self._path = address, path
        self._calls = Calls(worker, miner)
        self.api = WorkerApi(worker, self._calls)
        self._miner_session: str | None = None
        self._connected = False
        self._obstacles: dict[Kind, str] = {}
        self._answered_at = time.monotonic()
        self._closed = threading.Event()
        self.state = self._describe("joining", None)

    def start(self) -> None:
        threading.Thread(target=self._stay_joined, name="lotus-link", daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        self._calls.close()

    def _stay_joined(self) -> None:
        logged = None
        while not self._closed.is_set():
            try:
                self._join()
                logged, self._answered_at = None, time.monotonic()
                idle = None if self.api.offered else "; ".join(self._obstacles.values())
                state = self._describe("joined", idle and f"no task can be offered: {idle}")
            except Exception as error:
                if explain(error) != logged and not self._closed.is_set():
                    logged, unexpected = explain(error), not isinstance(error, CuzkError)
                    log.warning("Cannot join the miner yet: %s", logged, exc_info=unexpected)
                is_long = time.monotonic() - self._answered_at >= health.PATIENCE_SECONDS
                is_fault = is_long or isinstance(error, TokenError | NoMinerError)
                state = self._describe("not joined", explain(error) if is_fault else None)
            if state != self.state and not self._closed.is_set():
                self.state = state
                self._on_change()
            self._closed.wait(PAUSE_SECONDS)

    def _describe(self, state: str, fault: str | None) -> dict[str, Any]:
        return {
            "address": str(self._miner.url),
            "miner_id": self._miner.actor,
            "identified": self._miner.identified,
            "state": state,
            "offers": [kind.value for kind in self.api.offered] if state == "joined" else [],
            "fault": fault or None,
        }

    def _join(self) -> None:
        """Connect to the miner if its session is new, since a restart forgets all workers."""
        miner = self._miner
        if (session := miner.call("Session", returns=str)) != self._miner_session:
            miner.identify()
            self._miner_session, self._connected = session, False
        self._review_offer()
        if not self._connected and self.api.takes_tasks:
            host, _, port = self._address.rpartition(":")
            host = miner.our_host() if host in ("0.0.0.0", "[::]") else host
            miner.call("WorkerConnect", f"http://{host}:{port}{self._path}")
            self._connected = True
            log.info("Joined the miner at %s, as %s:%s", miner.url, host, port)

    def _review_offer(self) -> None:
        kinds = list(map(Kind, self._worker.settings.lotus_kinds))
        obstacles = {kind: found for kind in kinds if (found := self._obstacle(kind))}
        for kind in obstacles.keys() - self._obstacles.keys():
            log.warning("%s tasks are not offered to the miner: %s", kind, obstacles[kind])
            if kind in self.api.offered and not self._calls.cannot_store:
                report(Trouble.KEY_MISSING, f"Lotus's {kind} tasks", obstacles[kind], lasts=DAY)
        has_grown = bool(self._obstacles.keys() - obstacles.keys())
        self._obstacles = obstacles
        self.api.offered = [kind for kind in kinds if kind not in obstacles]
        if has_grown:  # The miner looks at its waiting tasks again when a worker joins.
            self.api.renew_session()
            self._connected = False

    def _obstacle(self, kind: Kind) -> str | None:
        """Say why the miner's sectors cannot be proved. If their size is unknown, any will do."""
        if self._calls.cannot_store:
            return "the input of an earlier call cannot be stored"
        specs = list(dict.fromkeys(each.spec for each in proof_types(kind)))
        sized = [spec for spec in specs if spec.sector_size == self._miner.sector_size]
        for spec in sized or specs:
            try:
                self._worker.engine.require_provable(spec)
                return None
            except CuzkError as error:
                obstacle = str(error)
        return obstacle if sized else f"there is no usable {kind} key"
