"""What goes on at the same moment, or happens twice because a reply was lost."""

import time
from dataclasses import replace
from types import SimpleNamespace

import pytest
from sqlalchemy.exc import TimeoutError as PoolTimeoutError

from cuzk.errors import DeviceError
from cuzk.jobs.jobs import Jobs
from cuzk.pipeline import Stage, Task
from cuzk.settings import load_settings
from cuzk.storage.errors import StorageError
from cuzk.storage.history.jobs import job_runs, job_tasks
from cuzk.storage.ledger import leases
from cuzk.storage.ledger.records import DirectRun
from cuzk.storage.ledger.runs import claim_run
from cuzk.storage.pruning import prune
from tests.servers import until
from tests.storage.test_ledger import FACTS, JOB, complete, finish

REQUEST = SimpleNamespace(deadline=None, file_names=(), to_bytes=lambda: b"the input")


@pytest.fixture
def jobs(tmp_path):
    jobs = Jobs(load_settings({"home": tmp_path, "lease": 1}))
    yield jobs
    jobs.close()


def claim(jobs):
    return claim_run(jobs.database, JOB, "worker", "flow-run", {})


def prune_all(jobs):
    return prune(jobs.database, jobs.store, -1, 0)


def after_next_call(monkeypatch, owner, method, action):
    real = getattr(owner, method)

    def call(*arguments):
        monkeypatch.setattr(owner, method, real)
        result = real(*arguments)
        action()
        return result

    monkeypatch.setattr(owner, method, call)


@pytest.mark.parametrize("interrupted", ["submitting", "pruning"])
def test_pruning_spares_an_input_that_is_being_submitted_again(jobs, monkeypatch, interrupted):
    def submit():
        jobs.submit(REQUEST, FACTS, fresh=True)

    submit()
    complete(claim(jobs))
    if interrupted == "submitting":
        after_next_call(monkeypatch, jobs.store, "put_request", lambda: prune_all(jobs))
        submit()
    else:
        after_next_call(monkeypatch, jobs.database, "write", submit)
        prune_all(jobs)
    assert jobs.store.request(jobs.ledger.request(JOB)) == b"the input"


@pytest.mark.parametrize("entry", ["submit", "record_direct"])
def test_an_input_that_the_ledger_does_not_take_is_deleted(jobs, monkeypatch, tmp_path, entry):
    def refuse(change):
        raise StorageError("the disk is full")

    failed = DirectRun(received_at=1, finished_at=2, error=DeviceError("broken"))
    monkeypatch.setattr(jobs.database, "write", refuse)
    with pytest.raises(StorageError, match="disk is full"):
        getattr(jobs, entry)(REQUEST, FACTS, *[failed] * (entry == "record_direct"))
    assert not (tmp_path / "store" / JOB).exists()


def test_the_input_of_a_submitter_that_died_is_pruned_in_the_end(jobs, monkeypatch, tmp_path):
    jobs.store.put_request(JOB, b"the input")
    queued = jobs.submit(REQUEST, replace(FACTS, content_digest="other")).job_id
    (tmp_path / "store/notes").mkdir()
    prune_all(jobs)
    assert (tmp_path / "store" / JOB).exists()
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + 4000)
    prune_all(jobs)
    assert {path.name for path in tmp_path.glob("store/*")} == {queued, "notes", "zarr.json"}


def test_a_write_that_is_replayed_after_a_lost_reply_counts_once(jobs, monkeypatch):
    def twice(change, write=jobs.database.write, **options):
        write(change, **options)
        return write(change, **options)

    monkeypatch.setattr(jobs.database, "write", twice)
    jobs.submit(REQUEST, FACTS)
    run = claim(jobs)
    assert run is not None and claim(jobs) is None
    run.stop(DeviceError("broken"))
    run = claim(jobs)
    finish(run, Task(Stage.B_G2, 0))
    run.redo([0])
    complete(run)
    jobs.ledger.record_direct(FACTS, DirectRun(received_at=1, finished_at=2, proof=b"p"))
    runs = [(each["status"], each["redone"]) for each in job_runs(jobs.database, JOB)]
    assert runs == [("failed", 0), ("completed", 1), ("completed", 0)]
    assert [task["status"] for task in job_tasks(jobs.database, JOB)] == ["completed"] * 2
    assert prune(jobs.database, jobs.store, 1e12, 100).kept_bytes == len(b"the input")


def test_work_that_leaves_nothing_behind_is_no_progress(jobs, monkeypatch):
    monkeypatch.setattr(leases, "MAX_CRASHES", 3)
    jobs.submit(REQUEST, FACTS)
    statuses = []
    for result in (None, None, b"a checkpoint", None, None, None):
        finish(claim(jobs), Task(Stage.SYNTHESIS, 0), result)
        jobs.recover()
        statuses.append(jobs.ledger.state(JOB).status)
    assert statuses == ["queued"] * 5 + ["failed"]


def test_the_lease_is_still_renewed_after_an_unforeseen_error(jobs, monkeypatch, caplog):
    from cuzk.jobs.worker import Worker

    def renew():
        renewals.append(None)
        if len(renewals) == 1:
            raise PoolTimeoutError("no connection is free")

    worker, renewals = Worker(SimpleNamespace(settings=jobs.settings.engine), jobs), []
    monkeypatch.setattr(worker.lease, "renew", renew)
    until(lambda: len(renewals) > 1 or not worker._watcher.is_alive())
    worker.close()
    assert len(renewals) > 1 and "no connection is free" in caplog.text


def test_a_job_cancelled_just_before_its_own_process_claims_it_stays_cancelled(jobs):
    jobs.submit(REQUEST, FACTS)
    jobs.ledger.cancel(JOB)
    assert claim_run(jobs.database, JOB, "worker", None, {}) is None
    assert jobs.ledger.state(JOB).status == "cancelled"
