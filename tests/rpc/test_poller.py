"""What cuzk needs of Prefect. `make test-newest-prefect` runs these on the newest release too."""

import ast
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import WorkPoolUpdate
from prefect.client.schemas.filters import LogFilter
from prefect.states import Running, Scheduled

import cuzk
from cuzk.errors import InputError
from cuzk.filecoin.registry import Kind
from cuzk.flows.prove import prove
from cuzk.flows.runtime import poller
from tests.rpc.rig import COMPLETED, FAILED, TIMEOUT, sample, stamps
from tests.servers import PREFECT_LOGIN, until

DOCUMENTED = {
    *("artifacts", "cache_policies", "events", "exceptions", "logging", "runtime", "settings"),
    *("states", "client.orchestration", "client.schemas"),
}


@pytest.fixture
def client(prefect_url, monkeypatch):
    monkeypatch.setattr(poller, "POLL_SECONDS", 0.5)
    with SyncPrefectClient(prefect_url, auth_string=":".join(PREFECT_LOGIN)) as client:
        yield client


def test_only_one_file_imports_prefect_s_internals():
    package, importers = Path(cuzk.__file__).parent, set()
    for path in (file for folder in package.iterdir() for file in folder.rglob("*.py")):
        source = path.read_text()
        for node in ast.walk(ast.parse(source)) if "prefect." in source else ():
            if isinstance(node, ast.ImportFrom) and node.module.startswith("prefect."):
                name = node.module.removeprefix("prefect.")
                if name not in DOCUMENTED and name.rpartition(".")[0] != "client.schemas":
                    importers.add(path.name)
    assert importers == {"prefect_internals.py"}


def test_a_run_goes_to_one_worker_and_never_waits_for_its_scheduled_time(client):
    """The scheduled time lies ahead when the clock steps back just after the run was offered."""
    later = Scheduled(scheduled_time=datetime.now(UTC) + timedelta(days=1))
    run = client.create_flow_run(prove, parameters={"job_id": "0"}, state=later)
    assert poller.reserve(client, run.model_copy())
    assert not poller.reserve(client, run.model_copy())
    assert client.set_flow_run_state(run.id, Running()).status.value == "ACCEPT"


def test_the_worker_is_online_heeds_a_pause_and_leaves_its_whole_log(client, start):
    rig, request = start(scheduled=True), sample(Kind.SNAP)
    pool = rig.settings.work_pool
    [worker] = until(lambda: client.read_workers_for_work_pool(pool))
    assert worker.status == "ONLINE"
    client.update_work_pool(pool, WorkPoolUpdate(is_paused=True))
    job_id = rig.submit(request).job_id
    run_id = until(lambda: rig.jobs.ledger.state(job_id).flow_run_id)
    assert rig.result(job_id, timeout_ms=1000).status == TIMEOUT
    client.update_work_pool(pool, WorkPoolUpdate(is_paused=False))
    assert rig.result(job_id).proof == stamps(request)
    rig.close()
    assert client.read_flow_run(run_id).state.is_completed()
    logs = client.read_logs(LogFilter.model_validate({"flow_run_id": {"any_": [run_id]}}))
    assert "The proof is verified" in logs[-1].message


@pytest.mark.slow
def test_a_foreign_flow_is_refused(client, start):
    pool = start(scheduled=True).settings.work_pool
    foreign = client.create_deployment(
        client.create_flow_from_name("foreign"),
        pool,
        work_pool_name=pool,
        work_queue_name="sealing",
        entrypoint="os:abort",
    )
    run = client.create_flow_run_from_deployment(foreign)
    until(lambda: client.read_flow_run(run.id).state.is_crashed())
    assert "only cuzk's own flows" in client.read_flow_run(run.id).state.message


@pytest.mark.slow
def test_proving_outlives_its_deployment_and_its_work_pool(client, start):
    rig = start(scheduled=True)
    pool = rig.settings.work_pool
    rig.engine.faults[Kind.SNAP].append(InputError("planted"))
    assert rig.prove(sample(Kind.SNAP)).status == FAILED
    client.delete_deployment(client.read_deployment_by_name(f"prove/{pool}").id)
    assert rig.prove(sample(Kind.SNAP)).status == COMPLETED

    client.delete_work_pool(pool)
    until(lambda: client.request("POST", "/work_pools/filter", json={}).text.count(pool))
    until(lambda: client.read_deployment_by_name(f"prune/{pool}").work_pool_name)
    assert rig.prove(sample(Kind.SNAP, 1)).status == COMPLETED
