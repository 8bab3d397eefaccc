"""A real service and a real Prefect server, as an operator and a flow's author meet them."""

import shutil
import subprocess
import sys
from contextlib import closing

import pytest

from tests.jobs.rig import TOKEN, Listener
from tests.release.test_docs import ROOT, blocks
from tests.servers import until

pytestmark = pytest.mark.slow

SUBFLOWS = """
from cuzk.flows.prove import prove
from cuzk.flows.submit import submit_files

@flow
def with_subflows():
    cuzk.write_request(cuzk.sample("wpost-2k", seed=1), "one.json")
    assert submit_files(["one.json"], wait=True) == prove(submit_files(["one.json"])) == proof

with_subflows()
"""


def start_run(home, flow, **parameters):
    deployment = home.api(f"deployments/name/{flow}/{home.pool}")["id"]
    return home.api(f"deployments/{deployment}/create_flow_run", parameters=parameters)["id"]


def await_state(home, run, state):
    until(lambda: home.api(f"flow_runs/{run}")["state_name"] == state, f"a {state} run")


def test_the_clients_page_runs(make_home, prefect_url, tmp_path):
    home = make_home(prefect_url)
    home.serve()
    script = "\n".join([*blocks(ROOT / "docs/start/client.md", "python"), SUBFLOWS])
    environment = home.environment | {"PREFECT_HOME": str(tmp_path / "theirs")}
    subprocess.run(
        [sys.executable, "-c", script], env=environment, cwd=tmp_path, check=True, timeout=600
    )
    assert home.run("status", "--label", "night")["counts"] == {"completed": 2}


def test_a_night(make_home, prefect_url, tmp_path):
    with closing(Listener()) as listener:
        inbox, settings = tmp_path / "inbox", {"notify": [listener.address], "notify_wait": 1}
        home = make_home(
            prefect_url, inbox_patience=0, concurrent_jobs=1, disk_reserve=0, **settings
        )
        plain, late, early = (
            home.run("submit", home.sample(), *deadline)["job_id"]
            for deadline in ((), ("--deadline", "9h"), ("--deadline", "8h"))
        )
        hold = home.plant("synthesize-0", "hold")
        service = home.serve()
        home.await_status(early, "running")
        service.kill()
        service.wait()

        service = home.serve("--inbox", inbox, "--inbox-schedule", "3s")
        waiting = start_run(
            home, "submit-files", inputs=[str(home.sample())], wait=True, deadline="1d"
        )
        (inbox / "bad").write_text("<html>")
        until(lambda: sorted(listener.titles) == ["crash (1)", "file rejected (1)"], "two alerts")
        until(lambda: len(home.run("status")["jobs"]) == 4, "the flow's job")
        assert home.api(f"flow_runs/{waiting}")["state_name"] == "Running"
        hold.unlink()
        await_state(home, waiting, "Completed")
        home.await_status(plain, "completed")
        ended = [
            job["job_id"] for job in sorted(home.run("history"), key=lambda j: j["finished_at"])
        ]
        assert (ended[:2], ended[3]) == ([early, late], plain)

        start_run(home, "summary", since="whenever")
        until(lambda: "flow failed (1)" in listener.titles, "the flow's alert")
        await_state(home, summary := start_run(home, "summary", since="1h"), "Completed")
        assert listener.titles[-1] == "4 proved, 0 failed, 0 unfinished"
        [artifact] = home.api("artifacts/filter", flow_runs={"id": {"any_": [summary]}})
        assert "wpost-2k: 4" in artifact["data"]
        events = home.api("events/filter", filter={"event": {"prefix": ["cuzk.incident."]}})[
            "events"
        ]
        emitted = {(each["event"], each["payload"]["subject"]) for each in events}
        assert emitted >= {
            (f"cuzk.incident.{e['kind']}", e["subject"]) for e in home.run("incidents")
        }

        home.plant("synthesize-0", "DeviceLostError")
        shutil.copy(home.sample(), inbox / "last")
        assert service.wait() == 1 and "it is stopping: planted" in listener.messages[-1]["message"]
        assert TOKEN not in home.log()
