"""The real service in this process, with a stand-in for the engine that drives the devices."""

import hashlib
import logging
import threading
import time
from collections import defaultdict
from concurrent.futures import Future
from contextlib import ExitStack, nullcontext, suppress
from types import SimpleNamespace
from unittest.mock import patch

from pytest import MonkeyPatch

from cuzk.engine.status import EngineStatus
from cuzk.errors import CancelledError, CuzkError, InvalidProofError
from cuzk.filecoin.by_kind import load_statement, make_sample
from cuzk.filecoin.registry import Kind, spec_named
from cuzk.jobs.ledger_path import LedgerPath
from cuzk.keys.store import FoundKey
from cuzk.service import service
from cuzk.service.grpc.client import Client, submission
from cuzk.service.grpc.schema import pb
from cuzk.service.switching import roles
from cuzk.storage.errors import StorageError

COMPLETED, FAILED, CANCELLED, TIMEOUT = 1, 2, 3, 4


def sample(kind, seed=0):
    return make_sample(spec_named(f"{kind}-2k"), seed, 1)


def stamp(statement, k):
    return hashlib.shake_128(repr(statement.public_inputs(k)).encode()).digest(192)


def stamps(request):
    """What the stand-in engine returns for a request, and for no other."""
    statement = load_statement(request, 1)
    return b"".join(stamp(statement, k) for k in range(statement.partitions))


class StandInJob:
    label, checkpoints, redone, partitions_in_flight = "stand-in", False, 0, 1
    partition_proofs = None
    derived_key = False

    def __init__(self, engine, statement, priority):
        self.key = engine.keys.find(statement.spec)
        self._engine, self._statement, self._priority = engine, statement, priority
        self._cancelled = False

    def cancel(self):
        self._cancelled = True

    def room(self, k):
        return nullcontext()

    def synthesize(self, k, trace, into=None):
        engine, kind = self._engine, self._statement.spec.kind
        engine.started.append((kind, self._priority))
        with trace.phase("synthesis", k):
            while kind in engine.held and not self._cancelled:
                time.sleep(0.01)
            time.sleep(engine.seconds)
        if self._cancelled:
            raise CancelledError("the job was cancelled")
        if engine.faults[kind]:
            self.redone += isinstance(engine.faults[kind][-1], InvalidProofError)
            raise engine.faults[kind].pop()

    def sum_g1(self, k, assignment, trace):
        return b"sum"

    sum_b_g2 = sum_g1

    def prepare_to_verify(self, k, trace):
        pass

    def start_early(self):
        return False

    def assemble(self, k, g1, g2, trace):
        return stamp(self._statement, k)

    def aggregator(self, partitions):
        return None

    def prove(self, trace):
        partitions = range(self._statement.partitions)
        return b"".join(self.assemble(k, self.synthesize(k, trace), 0, trace) for k in partitions)


class StandInEngine:
    """Proves nothing, so that a test can hold, count and fail jobs of every kind."""

    def __init__(self, settings):
        key = FoundKey(None, "stand-in", official=False)
        self.settings, self.keys = (
            settings,
            SimpleNamespace(find=lambda _: key, list=list, list_derived=list),
        )
        self.held, self.started, self.faults = set(), [], defaultdict(list)
        self.seconds, self.find_key = 0, self.keys.find

    def job(self, statement, priority=None, label=None):
        return StandInJob(self, statement, priority)

    def require_provable(self, spec):
        self.find_key(spec)

    def provenance(self):
        return {"backend": "stand-in"}

    def status(self):
        return EngineStatus((), (), 0, 0)

    def start(self):
        pass

    def close(self):
        pass

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass


class Impatient(LedgerPath):
    back_off = ()


class Rig:
    """`cuzk serve` around `engine`, on the Prefect server at `prefect_url`.

    Without a server, sealing jobs stay queued. Registering with one takes two CPU-seconds, so
    unless the rig is `scheduled`, that waits for the first job and leaves out the scheduled flows.
    `failure` gets the error for which the process would have ended.
    """

    def __init__(self, settings, engine, prefect_url=None, scheduled=False):
        self.settings, self.engine, self.failure = settings, engine, Future()
        self.service = service.Service(settings, head=True)
        self._closed, self._awaits_a_job = threading.Event(), bool(prefect_url) and not scheduled
        with ExitStack() as closing:
            closing.enter_context(patch.object(LedgerPath, "back_off", ()))
            if prefect_url:
                closing.enter_context(MonkeyPatch.context()).setenv("PREFECT_API_URL", prefect_url)
            closing.callback(self.service.close)
            self._start(prefect_url, scheduled)
            self._closing = closing.pop_all()
        self.server, self.worker = self.service._rpc, self.service.worker
        self.jobs, self.client = self.worker.jobs, Client(self.server.address)
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def close(self):
        """Callers are cut off, and the jobs in hand are finished."""
        if not self._closed.is_set():
            self._closed.set()
            self._thread.join()
            self.client.channel.close()
            self.service.readiness.close()
            self.server.close()
            self.worker.draining = True
            getattr(self.engine, "held", set()).clear()
            self.jobs.notify()
            assert not self.service._poller or self.service._poller.wait(120)
            self._closing.close()

    def prove(self, request, **fields):
        return self.client.Prove(submit=submission(request, **fields)).result

    def start_proving(self, request, **fields):
        return self.client.stub("Prove").future(
            pb.ProveRequest(submit=submission(request, **fields))
        )

    def submit(self, request, **fields):
        return self.client.stub("SubmitProof")(submission(request, **fields))

    def result(self, job_id, timeout_ms=0):
        return self.client.AwaitProof(job_id=job_id, timeout_ms=timeout_ms)

    def queues(self):
        rows = self.client.GetStatus().queues
        return dict(zip(Kind, [(row.pending, row.in_progress) for row in rows], strict=True))

    def metrics(self):
        lines = self.client.GetMetrics().prometheus_text.splitlines()
        pairs = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
        return {name: float(value) for name, value in pairs}

    def _start(self, prefect_url, scheduled):
        with ExitStack() as patches:
            for module in service, roles:
                patches.enter_context(patch.object(module, "Engine", lambda _: self.engine))
            if not prefect_url:
                patches.enter_context(patch.object(service, "PrefectServer", NoPrefect))
            if not scheduled:
                patches.enter_context(patch.object(service.Service, "_start_polling"))
            self.addresses = self.service.start()

    def _run(self):
        """As `Service.run`, but it stops without draining."""
        try:
            while not self._closed.wait(0.1):
                self.service._check()
                if self._awaits_a_job and self._has_a_job():
                    self._awaits_a_job = False
                    with patch("cuzk.flows.runtime.poller.register_chores"):
                        self.service._start_polling()
        except CuzkError as error:
            logging.getLogger("cuzk").error("The service would end here: %s", error)
            self.failure.set_result(error)

    def _has_a_job(self):
        with suppress(StorageError):
            return self.jobs.ledger.unfinished()


class NoPrefect:
    ui_url = ""

    def __init__(self, *_, **__):
        pass

    def connected(self):
        raise CuzkError("this test has no Prefect server")

    def close(self):
        pass
