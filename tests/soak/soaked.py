"""`cuzk serve` with a stand-in engine. Unless SOAK_WITH_PREFECT is set, a plain loop takes the
place of Prefect.

A request's miner says what goes wrong with its job. WinningPoSt has a key only while CUZK_HOME has
a file named `key`, and a job stalls only while it has one named `stall`.
SIGUSR1 sets the clock back by an hour, and SIGUSR2 gives freed memory back to the system.
"""

import logging
import os
import signal
import threading
import time
from contextlib import suppress
from unittest.mock import Mock

from cuzk import host, pipeline
from cuzk.cli import main
from cuzk.errors import CancelledError, DeviceError, InvalidProofError, KeyFileError
from cuzk.filecoin.by_kind import load_statement
from cuzk.filecoin.registry import Kind
from cuzk.jobs import intake, sweeper
from cuzk.jobs.ledger_path import LedgerPath
from cuzk.service import service, watch
from cuzk.storage.errors import StorageError
from tests.engine.rig import TINY, WINNING
from tests.rpc.rig import Impatient, StandInEngine, StandInJob

SOUND, FAILS, REDOES, STALLS = range(1000, 1004)


def load_tiny(request, threads=None):
    return load_statement(request, 1, {Kind.WPOST: TINY, Kind.WINNING: WINNING}.get(request.kind))


class Job(StandInJob):
    spoilt = False

    def synthesize(self, k, trace, into=None):
        with trace.phase("synthesis", k):
            if self._statement.miner_id == FAILS:
                raise DeviceError("planted")
        while (
            self._statement.miner_id == STALLS and (self._engine.settings.home / "stall").exists()
        ):
            if self._cancelled:
                raise CancelledError("the job was cancelled")
            time.sleep(0.1)

    def assemble(self, k, g1, g2, trace):
        if self._statement.miner_id == REDOES and not self.spoilt:
            self.spoilt = True
            raise InvalidProofError("planted")
        return super().assemble(k, g1, g2, trace)

    def prove(self, trace):
        path = pipeline.DirectPath(trace)
        proof = pipeline.prove(self, path, range(self._statement.partitions))
        self.redone = path.redone
        return proof


class Engine(StandInEngine):
    def __init__(self, settings):
        super().__init__(settings)
        self._key, self.keys.find = self.find_key(None), self.find_key_if_there
        self.find_key = self.find_key_if_there

    def find_key_if_there(self, spec):
        if spec.kind is Kind.WINNING and not (self.settings.home / "key").exists():
            raise KeyFileError("there is no such key")
        return self._key

    def job(self, statement, priority=None, label=None):
        return Job(self, statement, priority)


def start_working(self):
    def repeat(work, seconds):
        while not self.worker.draining:
            with suppress(StorageError):
                work()
            time.sleep(seconds)

    def prove_queued():
        self.worker.jobs.recover()
        for job in self.worker.jobs.ledger.queue():
            if self.worker.jobs.ledger.state(job.job_id).status == "queued":
                self.worker.prove(job.job_id, kind=Impatient)

    def sweep():
        sweeper.sweeper_of(self.worker).sweep(logging.getLogger("cuzk.inbox"))

    for duty in ((prove_queued, 0.3), (sweep, 0.5), (self.worker.prune, 5)):
        threading.Thread(target=repeat, args=duty, daemon=True).start()


def step_back(*_):
    before = time.time
    time.time = lambda: before() - 3600


def shed_garbage(*_):
    host.give_back_memory()


if __name__ == "__main__":
    intake.load_statement = load_tiny
    service.Engine, LedgerPath.back_off = Engine, (0.01,)
    if not os.environ.get("SOAK_WITH_PREFECT"):
        service.Service._start_polling = start_working
        service.PrefectServer = lambda *_, **__: Mock(ui_url="http://127.0.0.1:1")
        watch.Emitter.emit = lambda _: None
    sweeper.SETTLE_SECONDS = 0
    signal.signal(signal.SIGUSR1, step_back)
    signal.signal(signal.SIGUSR2, shed_garbage)
    main()
