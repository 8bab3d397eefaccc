"""How the ledger's queue reaches Prefect, against a stand-in for its API."""

import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from uuid import uuid4

import pytest
from prefect.states import Paused, Scheduled
from sqlalchemy import insert, update

from cuzk.flows.runtime import dispatch
from cuzk.jobs.jobs import Jobs
from cuzk.settings import load_settings
from cuzk.storage.ledger.models import JobRow, Run
from cuzk.storage.ledger.records import JobFacts
from cuzk.storage.ledger.runs import claim_run

SLOTS = 2
WINDOW = SLOTS + dispatch.SPARE_RUNS


class Prefect:
    def __init__(self):
        self.runs = {}

    def create_flow_run_from_deployment(self, _, parameters, state, work_queue_name, **rest):
        run = SimpleNamespace(id=uuid4(), state=state, queue=work_queue_name, **parameters)
        run.expected_start_time = state.state_details.scheduled_time
        self.runs[run.id] = run
        return run

    def read_flow_runs(self, flow_run_filter):
        return [self.runs[each] for each in flow_run_filter.id.any_]

    def read_flow_run(self, flow_run_id):
        return self.runs[flow_run_id]

    def set_flow_run_state(self, flow_run_id, state, force):
        self.runs[flow_run_id].state = state
        return SimpleNamespace(state=state)


class Backlog:
    def __init__(self, jobs):
        self.jobs, self.prefect = jobs, Prefect()
        worker = SimpleNamespace(jobs=jobs, settings=jobs.settings)
        self.dispatcher = dispatch.Dispatcher(self.prefect, worker, uuid4())

    def fill(self, count):
        ids = [f"{n:032x}" for n in range(count)]
        job = {"kind": "porep", "circuit": "porep-32g", "partitions": 10, "test_key": True}

        def change(session):
            jobs = [job | {"id": each, "created_at": n} for n, each in enumerate(ids)]
            session.execute(insert(JobRow), [j | {"run_id": j["created_at"] + 1} for j in jobs])
            run = {"status": "queued", "direct": False}
            times = [{"received_at": n, "queued_at": n, "job_id": j} for n, j in enumerate(ids)]
            session.execute(insert(Run), [run | each for each in times])

        self.jobs.database.write(change)
        return ids

    def add(self, kind, **options):
        facts = JobFacts(content_digest=uuid4().hex, kind=kind, circuit=f"{kind}-32g")
        return self.jobs.ledger.enqueue(facts, ("reference", 1), **options).job_id

    def offered(self):
        while self.dispatcher.dispatch_new():
            pass
        return [run.job_id for run in self.prefect.runs.values()]


@pytest.fixture
def backlog(tmp_path):
    with closing(Jobs(load_settings({"home": tmp_path, "concurrent_jobs": SLOTS}))) as jobs:
        yield Backlog(jobs)


def test_the_first_of_ten_thousand_can_start_before_prefect_hears_of_the_rest(backlog):
    ids = backlog.fill(10_000)
    assert backlog.dispatcher.dispatch_new()
    assert len(backlog.prefect.runs) == SLOTS
    assert backlog.offered() == ids[:WINDOW]
    claim_run(backlog.jobs.database, ids[0], "worker", None, {})
    assert backlog.offered() == ids[: WINDOW + 1]


def test_a_post_a_higher_priority_and_a_deadline_overtake_the_backlog(backlog):
    low = [backlog.add("porep", priority=1) for _ in range(WINDOW + 3)]
    assert backlog.offered() == low[:WINDOW]
    post, high = backlog.add("wpost"), backlog.add("porep", priority=3)
    assert backlog.offered()[WINDOW:] == [post, high]
    queues = [run.queue for run in backlog.prefect.runs.values()]
    assert queues == ["sealing"] * WINDOW + ["urgent"] * 2
    due = backlog.add("porep", priority=1, deadline=time.time() + 60)
    assert backlog.offered()[-1] == due
    assert list(backlog.dispatcher.places()) == [post, high, due, *low[:WINDOW]]


@pytest.mark.parametrize(
    "state", [Paused, lambda: Scheduled(scheduled_time=datetime.now(UTC) + timedelta(hours=1))]
)
def test_runs_that_are_held_in_prefect_hold_up_no_others(backlog, monkeypatch, state):
    ids = backlog.fill(3 * WINDOW)
    backlog.offered()
    for run in backlog.prefect.runs.values():
        run.state = state()
    monkeypatch.setattr(dispatch, "REVIEW_SECONDS", 0)
    assert backlog.offered() == ids[: 2 * WINDOW]


def test_a_run_scheduled_before_the_clock_stepped_back_is_due_at_once(backlog, monkeypatch):
    backlog.fill(1)
    backlog.offered()
    [run], then = backlog.prefect.runs.values(), time.time() + 3600
    run.expected_start_time = datetime.fromtimestamp(then, UTC)
    run.state = Scheduled(scheduled_time=run.expected_start_time)
    backlog.jobs.database.write(lambda s: s.execute(update(Run).values(dispatched_at=then)))
    monkeypatch.setattr(dispatch, "REVIEW_SECONDS", 0)
    backlog.offered()
    assert run.state.state_details.scheduled_time <= datetime.now(UTC)
