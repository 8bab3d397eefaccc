import secrets
import time
from contextlib import closing
from types import SimpleNamespace

import httpx

from cuzk.jobs.jobs import Jobs
from cuzk.settings import load_settings
from tests.history.simulation import record, seeded
from tests.servers import PREFECT_LOGIN, until


def test_the_scheduled_flow_raises_an_event_and_a_warning(ledger, prefect_url, monkeypatch):
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    from cuzk.flows.runtime.client import connect
    from cuzk.flows.runtime.deployments import FLOWS, register_chores, register_proving
    from cuzk.flows.runtime.poller import run_here
    from cuzk.flows.runtime.server import PrefectServer

    rng, now, label = seeded(0), time.time(), "100%s\nforged"
    record(ledger, rng, 10, now - 86400, partitions=2)
    record(ledger, rng, 6, now - 1000, label, partitions=2, slow={"msm_h": 2})
    monkeypatch.setenv("PREFECT_API_URL", prefect_url)
    settings = load_settings({"work_pool": secrets.token_hex(4), "regression_schedule": "2h"})

    with (
        closing(Jobs(settings)) as jobs,
        closing(PrefectServer(settings, resident=False)) as server,
        connect(server) as client,
    ):
        register_proving(client, settings)
        register_chores(client, settings)
        deployment = client.read_deployment_by_name(f"check-regressions/{settings.work_pool}")
        assert [s.schedule.interval.total_seconds() for s in deployment.schedules] == [7200]
        run = client.create_flow_run_from_deployment(deployment.id)
        run_here(SimpleNamespace(jobs=jobs, settings=settings), FLOWS["check-regressions"], run)
        EventsWorker.drain_all(timeout=60)
        APILogWorker.drain_all(timeout=60)

    def search(what, query):
        return httpx.post(
            f"{prefect_url}/{what}/filter", json=query, auth=PREFECT_LOGIN, timeout=60
        ).json()

    named = {
        "event": {"name": ["cuzk.timing.regression"]},
        "related": {"id": [f"prefect.flow-run.{run.id}"]},
    }
    [event] = until(lambda: search("events", {"filter": named})["events"], "the event")
    assert event["resource"]["prefect.resource.id"] == "cuzk.circuit.porep-32g"
    assert event["payload"]["causes"] == ["msm_h"]
    warnings = {"flow_run_id": {"any_": [str(run.id)]}, "level": {"ge_": 30}}
    [warning] = until(lambda: search("logs", {"logs": warnings}), "the warning")
    assert warning["message"] == event["payload"]["message"]
    assert "label: unset -> 100%s\\nforged" in warning["message"]
