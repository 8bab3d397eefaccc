"""The three rules of interests, on both databases."""

import time
from dataclasses import replace

import numpy as np
import pytest

from cuzk.circuit.system import Assignment
from cuzk.errors import CancelledError, DeviceError
from cuzk.pipeline import Stage, Task
from cuzk.storage.arrays import ArrayStore
from cuzk.storage.ledger import interests, leases
from cuzk.storage.ledger.interests import Interest, Party
from cuzk.storage.ledger.ledger import Ledger
from cuzk.storage.ledger.runs import claim_run
from cuzk.storage.pruning import prune
from tests.storage.test_ledger import FACTS, JOB, complete, finish

INPUT = "reference", 1


@pytest.fixture
def ledger(database):
    return Ledger(database)


def caller(ledger, owner="here"):
    ledger.enqueue(FACTS, INPUT, interest=(interest := Interest(Party.GRPC, owner=owner)))
    return interest


def claim(ledger, job_id=JOB):
    return claim_run(ledger.database, job_id, "worker", "flow-run", {})


def due(ledger, party=Party.GRPC):
    return interests.due(ledger.database, party, "here")


def test_a_job_is_abandoned_only_when_its_last_interest_goes(ledger, database):
    first, second = caller(ledger), caller(ledger, "another host")
    assert not interests.withdraw(database, first, JOB) and ledger.state(JOB).status == "queued"
    assert interests.withdraw(database, second, JOB) and ledger.state(JOB).status == "cancelled"


@pytest.mark.parametrize("ask", ["submit", "retry", "Retry in Prefect"])
def test_whoever_queued_a_job_keeps_it_going_until_it_ends(ledger, database, ask):
    ledger.enqueue(FACTS, INPUT)
    claim(ledger).stop(DeviceError("broken"))
    assert not interests.read(database, Party.CLIENT)
    {
        "submit": lambda: ledger.enqueue(FACTS, INPUT),
        "retry": lambda: ledger.retry(JOB),
        "Retry in Prefect": lambda: claim(ledger),
    }[ask]()
    assert not interests.withdraw(database, caller(ledger), JOB)


@pytest.mark.parametrize("worker_dies", [False, True])
def test_a_job_that_is_submitted_while_it_stops_goes_on(ledger, database, tmp_path, worker_dies):
    leaving, run = caller(ledger), claim(ledger)
    assert interests.withdraw(database, leaving, JOB) and run.should_stop()
    assert ledger.join(FACTS).status == "running"
    leases.recover_orphans(database, tmp_path) if worker_dies else run.stop(CancelledError("stop"))
    assert ledger.state(JOB).status == "queued"


def test_cancelling_overrides_every_interest_and_each_is_told(ledger, database):
    waiting, run = caller(ledger), claim(ledger)
    ledger.join(FACTS)
    ledger.cancel(JOB)
    interests.record(database, watching := Interest(Party.GRPC, owner="here"), JOB)
    assert due(ledger) == []
    run.stop(CancelledError("stop"))
    told = [(notice.interest, notice.job.status) for notice in due(ledger)]
    assert told == [(waiting, "cancelled"), (watching, "cancelled")]


def test_an_interest_is_told_until_it_acknowledges_and_may_stay_for_a_retry(ledger, database):
    caller(ledger), caller(ledger, "another host")
    claim(ledger).stop(DeviceError("broken"))
    for status, next_step in (
        ("failed", lambda: ledger.retry(JOB)),
        ("queued", lambda: complete(claim(ledger))),
    ):
        [notice] = due(ledger)
        assert notice.job.status == status and due(ledger) == [notice]
        interests.acknowledge(database, staying=[notice])
        assert due(ledger) == []
        next_step()
    [notice] = due(ledger)
    interests.record(database, notice.interest, JOB)  # The same party asks again meanwhile.
    interests.acknowledge(database, done=[notice])
    [notice] = due(ledger)
    interests.acknowledge(database, done=[notice])
    assert notice.job.proof and due(ledger) == []


def test_checkpoints_go_before_any_input_and_a_needed_input_stays(ledger, tmp_path, monkeypatch):
    database, store, jobs = ledger.database, ArrayStore(tmp_path), {}
    assignment = Assignment(bits=np.ones(50, np.uint32), elements=np.ones((25, 4), np.uint64))
    for name in "cancelled", "untold", "proved":
        facts = replace(FACTS, content_digest=name)
        job_id = jobs[name] = facts.job_id
        interest = Interest(Party.GRPC, owner="here") if name == "untold" else None
        ledger.enqueue(facts, store.put_request(job_id, bytes(100)), interest=interest)
        run, (reference, size) = claim(ledger, job_id), store.put_assignment(job_id, 0, assignment)
        run.succeed(run.start(Task(Stage.SYNTHESIS, 0), 0), 1, [], reference.encode(), size)
        finish(run, Task(Stage.B_G2, 0))
        run.stop(CancelledError("stop")) if name == "cancelled" else complete(run)

    def left(max_age, budget):
        kept = prune(database, store, max_age, budget).kept_bytes
        return kept, [len(store.names(job_id)) for job_id in jobs.values()]

    assert left(3600, 3299) == (2300, [1, 2, 2])
    assert left(3600, 300) == (300, [1, 1, 1])
    assert left(3600, 0) == (200, [1, 1, 0])
    ledger.retry(jobs["cancelled"])
    run = claim(ledger, jobs["cancelled"])
    assert list(run.results()) == [Task(Stage.B_G2, 0)]
    run.stop(CancelledError("stop"))
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + 4000)
    assert left(3600, 10**9) == (0, [0, 0, 0])
    assert due(ledger) == []  # The process that had that caller never came back.
