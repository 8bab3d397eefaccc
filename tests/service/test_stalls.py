"""A service with a Prefect server of its own, under what used to stall it."""

import time

import psutil
import pytest
from sqlalchemy import func, insert, select

from cuzk.storage.ledger.models import JobRow, Run

pytestmark = pytest.mark.slow


@pytest.fixture
def home(make_home):
    home = make_home(concurrent_jobs=1)
    return home


def server_of(service):
    children = psutil.Process(service.pid).children()
    return next((each for each in children if "server_process" in str(each.cmdline())), None)


def test_the_first_of_ten_thousand_starts_while_the_rest_have_no_flow_run(home):
    first, now, database = home.submit(home.sample()), time.time(), home._jobs.database
    others = [{"id": f"{n:032x}", "run_id": n} for n in range(2, 10_001)]
    job = {"kind": "wpost", "circuit": "wpost-2k", "partitions": 1, "created_at": now}
    job["test_key"] = True
    run = {"status": "queued", "direct": False, "received_at": now, "queued_at": now}
    runs = [run | {"job_id": each["id"]} for each in others]
    database.write(lambda s: s.execute(insert(JobRow), [job | each for each in others]))
    database.write(lambda s: s.execute(insert(Run), runs))
    home.plant("synthesize-0", "hold")
    home.serve()
    home.await_status(first, "running")

    assert database.read(lambda s: s.scalar(select(func.count(Run.dispatched_at)))) <= 6


def test_a_frozen_server_fails_the_check_until_it_is_replaced(home):
    service = home.serve()
    (frozen := server_of(service)).suspend()
    try:
        job = home.submit(path := home.sample())
        assert "does not answer" in home.run("status", "--check", code=1)["faults"][0]
        home.await_proof(job, path)
        assert not frozen.is_running() and not home.run("status", "--check")["faults"]
    finally:
        if frozen.is_running():
            frozen.kill()
