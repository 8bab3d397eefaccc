"""A service in the middle of a day's work, with a made-up card and a second host in its ledger."""

import time
import uuid
from contextlib import closing, contextmanager

from cuzk.card_health.monitor import Monitor
from cuzk.engine.status import DeviceStatus, EngineStatus, KeyStatus
from cuzk.filecoin.registry import Kind
from cuzk.incidents import Incident, Trouble
from cuzk.pipeline import Stage, Task
from cuzk.storage.ledger import incidents
from cuzk.storage.ledger.models import WorkerRow
from cuzk.storage.ledger.records import DirectRun, JobFacts
from cuzk.storage.ledger.runs import claim_run
from tests.history.sensors import MadeUpCard
from tests.history.simulation import record, seeded
from tests.rpc.rig import NoPrefect, StandInEngine
from tests.servers import until

GIB = 2**30
UI = "http://127.0.0.1:4200"
FLOW_RUN = "5f0c7d1e-0000-4000-8000-000000000001"


class EngineWithACard(StandInEngine):
    def provenance(self):
        return {"backend": "cuda", "kernels": "0123456789abcdef"}

    def status(self):
        card = DeviceStatus(0, "NVIDIA H100", 80 * GIB, 12 * GIB, "porep-32g 1234", "porep")
        helper = DeviceStatus(0, "the CPU", GIB, GIB, None, None)
        keys = KeyStatus("porep-32g", 44 * GIB, 0, 2), KeyStatus("winning-32g", 184 << 20, 0, 0)
        return EngineStatus((card, helper), keys, 0, 0)


@contextmanager
def busy_service(start, monkeypatch, label="night"):
    """Yields the rig and its card."""
    monkeypatch.setattr(NoPrefect, "ui_url", UI)
    monkeypatch.setattr("socket.gethostname", lambda: "alpha")
    monkeypatch.setattr("cuzk.service.overview.keeper.WAIT_SECONDS", 60)
    card = MadeUpCard(monkeypatch)
    card.watts, card.clock, card.reasons = 684, 1755, 4
    with closing(Monitor(0, "00000000:3b:00.0")) as monitor:
        until(lambda: monitor.history)
        rig = start(EngineWithACard, working=False, required="porep-32g,winning-32g")
        _add_history(rig.jobs)
        _add_backlog(rig, label)
        until(lambda: rig.worker.lease.offer.get("cards"))
        rig.worker.lease.renew()
        _add_second_host(rig)
        yield rig, card


def _add_history(jobs):
    now, rng = time.time(), seeded(0)
    for miner, count in (1000, 9), (2345, 4):
        record(jobs.database, rng, count, now - 3000, facts={"miner_id": miner})
    for kind, ago, seconds in (Kind.WPOST, 1500, 4.1), (Kind.WINNING, 700, 0.16):
        facts = _facts(kind=kind, circuit=f"{kind}-32g", miner_id=1000, partitions=1)
        times = {"received_at": now - ago, "finished_at": now - ago + seconds}
        run = DirectRun(**times, proof=bytes(192), provenance={"host": "alpha"})
        jobs.ledger.record_direct(facts, run)
    incident = Incident(Trouble.CRASH, "Prefect's server", "it ended, and was restarted")
    incidents.record(jobs.database, incident)


def _add_backlog(rig, label):
    for number in range(4):
        sector = {"miner_id": 1000, "sector_number": 4100 + number, "partitions": 10}
        facts = _facts(kind="porep", circuit="porep-32g", **sector)
        rig.jobs.ledger.enqueue(facts, ("reference", 1), label=label)
        if number == 0:
            worker = rig.worker.lease.worker_id
            run = claim_run(rig.jobs.database, facts.job_id, worker, FLOW_RUN, {"host": "alpha"})
    for k in range(6):
        attempt = run.start(Task(Stage.NTT_MSM, k), time.time())
        if k < 4:
            run.succeed(attempt, 0.5, (), b"sum")
    run.start(Task(Stage.SYNTHESIS, 6), time.time())


def _add_second_host(rig):
    [card] = (offer := rig.worker.lease.offer)["cards"]
    card = card | {"job": None, "watts": 118, "celsius": 39, "clock_mhz": 1980, "throttling": []}
    link = {"address": "10.0.0.5:2345", "miner_id": 2345, "state": "joined", "identified": True}
    links = [link | {"offers": ["C2"], "fault": None}]
    offer = offer | {"cards": [card], "keys": offer["keys"][1:], "lotus_links": links}
    row = WorkerRow(id="beta", host="beta", pid=1, lease_expires=time.time() + 3600, offer=offer)
    rig.jobs.database.write(lambda session: session.merge(row))


def _facts(**columns):
    return JobFacts(content_digest=uuid.uuid4().hex, **columns)
