"""A service on a real ledger and store, with a worker that runs the stages without Prefect."""

import hashlib
import threading
import time
from collections import defaultdict
from contextlib import nullcontext
from types import SimpleNamespace

from cuzk.engine.status import EngineStatus
from cuzk.errors import CancelledError, InvalidProofError
from cuzk.filecoin.by_kind import load_statement, make_sample
from cuzk.filecoin.registry import Kind, spec_named
from cuzk.jobs.jobs import Jobs
from cuzk.jobs.ledger_path import LedgerPath
from cuzk.jobs.worker import Worker
from cuzk.keys.store import FoundKey
from cuzk.service.grpc.client import Client, submission
from cuzk.service.grpc.schema import pb
from cuzk.service.rpc_server import RpcServer
from cuzk.storage.ledger.models import Status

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

    def provenance(self):
        return {"backend": "stand-in"}

    def status(self):
        return EngineStatus((), (), 0, 0)

    def close(self):
        pass


class Impatient(LedgerPath):
    back_off = ()


class Rig:
    def __init__(self, settings, engine, working=True):
        self.settings, self.engine = settings, engine
        self.server = RpcServer(settings)
        self.jobs = Jobs(settings)
        self.worker = Worker(engine, self.jobs)
        self.server.start(self.worker)
        self.client = Client(self.server.address)
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._work, daemon=True)
        if working:
            self._thread.start()

    def close(self):
        if not self._closed.is_set():
            self._closed.set()
            self.client.channel.close()
            self.server.close()
            getattr(self.engine, "held", set()).clear()
            if self._thread.is_alive():
                self._thread.join()
            self.worker.close()
            self.jobs.close()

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

    def _work(self):
        while not self._closed.wait(0.02):
            for job in self.jobs.ledger.unfinished():
                if job.status == Status.QUEUED and not self._closed.is_set():
                    self._run(job)

    def _run(self, job):
        self.worker.prove(job.job_id, kind=Impatient)
