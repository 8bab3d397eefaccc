"""Quotients that are computed while their job is still on its way."""

from contextlib import closing
from dataclasses import replace

import pytest

from cuzk.engine import Priority
from cuzk.engine import runner as runner_module
from cuzk.engine.queue import Step
from cuzk.errors import DeviceError
from cuzk.filecoin.by_kind import load_statement
from cuzk.jobs.jobs import Jobs
from cuzk.jobs.worker import Worker
from cuzk.settings import Settings
from cuzk.storage.history.jobs import job_tasks
from cuzk.trace import Trace
from tests.engine import rig

SEALING = Priority.NORMAL


@pytest.fixture
def engine(tiny_engine):
    engine = tiny_engine()
    engine.preload(rig.TINY)
    engine._fallback.beside_cards = True
    return engine


def started_early(engine, partitions=1):
    """A job that has taken over from one whose quotients have ended."""
    statement = rig.sample(partitions=partitions)
    early, job = engine.job(statement, SEALING), engine.job(statement, SEALING)
    assert early.start_early()
    rig.wait_for(lambda: early._ticket.submitted[Step.QUOTIENT] and not engine._memory._lent)
    job.take_over(early)
    return job


def test_a_queued_jobs_quotient_is_computed_once_and_recorded(engine, tmp_path, monkeypatch):
    batches, requests = rig.watch_batches(monkeypatch), [rig.request(), rig.request()]
    with (
        closing(Jobs(Settings(engine=replace(engine.settings, home=tmp_path)))) as jobs,
        closing(Worker(engine, jobs)) as worker,
    ):
        for request in requests:
            worker.submit(request, load_statement(request, 1, rig.TINY), priority=SEALING)
            rig.wait_for(lambda: batches and not engine._memory._lent)
        first, _ = jobs.ledger.queue()
        assert list(worker._early) == [first.job_id], "the second waits as in a paused pool"
        worker.prove(first.job_id)
        assert jobs.ledger.state(first.job_id).status == "completed" and not worker._early
        [task] = (t for t in job_tasks(jobs.database, first.job_id) if t["stage"] == "ntt_msm")
    assert len(rig.labels(batches, Step.QUOTIENT)) == 1
    [msm] = (phase for phase in task["phases"] if phase["name"] == "msm_h")
    assert msm["started"] < task["started_at"]


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["error", "wrong"])
def test_a_head_start_that_went_badly_is_done_again(engine, monkeypatch, fault):
    real = runner_module.sum_quotient

    def faulty_once(space, ntt, key, z):
        monkeypatch.setattr(runner_module, "sum_quotient", real)
        if fault == "error":
            raise DeviceError("planted")
        return real(space, ntt, key, replace(z, elements=z.elements[::-1].copy()))

    monkeypatch.setattr(runner_module, "sum_quotient", faulty_once)
    job = started_early(engine)
    assert rig.verifies(job, job.prove(Trace())) and job.redone == (fault == "wrong")


@pytest.mark.slow
def test_a_job_that_overtakes_its_head_start_needs_no_more_memory(engine, monkeypatch):
    batches, statement = rig.watch_batches(monkeypatch), rig.sample(partitions=5)
    engine._memory.budget = 1
    early, job = engine.job(statement, SEALING), engine.job(statement, SEALING)
    assert early.start_early()
    job.take_over(early)
    assert rig.verifies(job, rig.in_background(job.prove, Trace()).result(rig.PATIENCE))
    assert len(rig.labels(batches, Step.QUOTIENT)) == 5


def test_only_sealing_on_idle_cards_has_a_head_start(engine):
    assert not engine.job(rig.sample()).start_early()
    with rig.held(engine):
        busy = rig.Proving(engine).queued()
        assert not engine.job(rig.sample(), SEALING).start_early()
        busy.job.cancel()
    engine._fallback.beside_cards = False
    assert not engine.job(rig.sample(), SEALING).start_early()
