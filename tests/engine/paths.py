"""Proving in the background by each path, with the same means to watch it."""

import secrets
from contextlib import ExitStack, closing
from dataclasses import replace
from types import SimpleNamespace

import pytest

from cuzk import errors
from cuzk.filecoin.by_kind import load_statement
from cuzk.flows.runtime.server import PrefectServer
from cuzk.jobs.jobs import Jobs
from cuzk.jobs.ledger_path import LedgerPath
from cuzk.jobs.worker import Worker
from cuzk.settings import Settings
from cuzk.storage.history.jobs import job_tasks
from tests.engine import rig

PATHS = ["direct", "ledger", pytest.param("flow", marks=pytest.mark.slow)]
"""`ledger` is the flow's path without Prefect, which costs a second for each job."""


class ProvingInLedger(rig.Proving):
    def __init__(self, worker, run, spec, partitions):
        request = rig.request(spec, partitions)
        statement = load_statement(request, 1, spec)
        self.job, self._worker = worker.engine.job(statement), worker
        self.job_id = worker.submit(request, statement).job_id
        self._proof = rig.in_background(self._prove, run)

    @property
    def state(self):
        return self._worker.jobs.ledger.state(self.job_id)

    @property
    def redone(self):
        return self.state.redone

    def phases(self, name):
        tasks = job_tasks(self._worker.jobs.database, self.job_id)
        return [SimpleNamespace(**p) for task in tasks for p in task["phases"] if p["name"] == name]

    def _tickets(self):
        return [each for each in self._worker.engine._queue.tickets() if self.job_id in each.label]

    def _prove(self, run):
        run(self.job_id)
        if (state := self.state).cause:
            raise getattr(errors, state.cause)(state.error)
        return state.proof


@pytest.fixture(params=PATHS)
def prove(request, tmp_path, monkeypatch):
    """Starts a job as `rig.Proving` does."""
    monkeypatch.setattr(LedgerPath, "back_off", (0.01,))
    settings = Settings(work_pool=f"test-{secrets.token_hex(4)}")
    started = {}
    if request.param == "flow":  # Now, since importing Prefect takes caplog's handler away.
        monkeypatch.setenv("PREFECT_API_URL", request.getfixturevalue("prefect_url"))
        server = PrefectServer(settings, resident=False)
        from cuzk.flows.runtime.foreground import Foreground

    def start_worker(engine):
        home = tmp_path / f"home-{len(started)}"
        own = replace(settings, engine=replace(engine.settings, home=home))
        jobs = stack.enter_context(closing(Jobs(own)))
        worker = stack.enter_context(closing(Worker(engine, jobs)))
        if request.param == "ledger":
            return worker, worker.prove
        return worker, stack.enter_context(closing(Foreground(worker, server))).run

    def start(engine, spec=rig.TINY, partitions=1):
        if request.param == "direct":
            return rig.Proving(engine, spec, partitions)
        if engine not in started:
            started[engine] = start_worker(engine)
        return ProvingInLedger(*started[engine], spec, partitions)

    with ExitStack() as stack:
        yield start
