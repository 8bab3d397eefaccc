"""A service with a Prefect server of its own, under what used to stall it."""

import asyncio
import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import psutil
import pytest
from prefect.client.orchestration import PrefectClient
from prefect.states import Running, Scheduled, Submitting
from sqlalchemy import func, insert, select

from cuzk.flows.prove import prove
from cuzk.flows.runtime.poller import Poller
from cuzk.storage.ledger.models import JobRow, Run

pytestmark = pytest.mark.long


@pytest.fixture
def home(make_home, migrate_prefect):
    home = make_home(concurrent_jobs=1)
    migrate_prefect(home.folder)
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


def test_a_run_that_has_been_taken_never_waits_for_its_scheduled_time(prefect_url):
    """As when the clock steps back between the two."""

    async def take_and_start():
        async with PrefectClient(prefect_url) as client:
            later = Scheduled(scheduled_time=datetime.now(UTC) + timedelta(days=1))
            run = await client.create_flow_run(prove, parameters={"job_id": "0"}, state=later)
            poller = SimpleNamespace(client=client)
            assert await Poller._propose_pending_state(poller, run)
            assert not await Poller._propose_pending_state(poller, run)
            await client.set_flow_run_state(run.id, Submitting())
            return await client.set_flow_run_state(run.id, Running())

    assert asyncio.run(take_and_start()).status.value == "ACCEPT"
