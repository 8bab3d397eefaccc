"""One running service, as an operator meets it."""

import json
import re
import sqlite3
import threading
from contextlib import closing

import httpx
import pytest

from cuzk.flows.runtime import server_database
from tests.golden_cases import golden_expected, golden_files
from tests.servers import until
from tests.service.homes import once_each


def test_three_golden_partitions_go_through_the_flow_and_show_in_prefect(served):
    case, proof = golden_expected("wpost-2k"), served.folder / "golden.proof"
    request = [*golden_files("wpost-2k"), "--type", "wpost", "--miner-id", case["miner_id"]]
    request += ["--randomness", case["randomness"]]
    state = served.run("prove", *request, "-o", proof, "--label", "golden")
    assert bytes.fromhex(state["proof"]) == proof.read_bytes()
    assert list(state["timings_ms"]) == ["total", "queue", "srs", "synth", "gpu"]
    assert (len(state["proof"]), state["test_key"], state["label"]) == (3 * 384, True, "golden")
    assert served.run("verify", *request, "--proof", proof)["valid"]
    assert served.run("prove", *request)["proof"] == state["proof"]
    assert served.attempts(state["job_id"]) == once_each(3)

    flow_run = served.await_flow_run(state["job_id"], "Completed")
    assert flow_run["name"].startswith(f"f0{case['miner_id']} wpost-2k · golden · ")
    assert {"wpost", "test-key"} <= set(flow_run["tags"])
    assert flow_run["parameters"] == {"job_id": state["job_id"]}

    def whole_graph():
        nodes = dict(served.api(f"flow_runs/{flow_run['id']}/graph-v2")["nodes"])
        names = {key: node["label"].rpartition(" - ")[2] for key, node in nodes.items()}
        # Prefect lists a task before it has recorded the task's name and links.
        settled = all(node["state_type"] == "COMPLETED" for node in nodes.values())
        return (
            len(nodes) == 11
            and settled
            and {
                names[key]: {names[parent["id"]] for parent in node["parents"]}
                for key, node in nodes.items()
            }
        )

    graph = until(whole_graph, "the task runs")
    assert graph["p01 synthesis"] == {"load input"}
    assert graph["p01 NTT+MSM"] == graph["p01 B_G2"] == {"p01 synthesis"}
    assert graph["assemble"] == {f"p0{k} {name}" for k in range(3) for name in ("NTT+MSM", "B_G2")}

    found = served.api("artifacts/filter", artifacts={"flow_run_id": {"any_": [flow_run["id"]]}})
    artifacts = {artifact["key"]: artifact["data"] for artifact in found}
    assert len(json.loads(artifacts["timings"])) == 11
    assert state["proof"] in artifacts["proof"].replace("\n", "")
    assert re.search(r"^p02 b_g2 +\|[ ░]*█[ ░█]*\|", artifacts["timeline"], re.MULTILINE)


def test_a_second_service_on_the_home_is_refused(served):
    second = served.start("serve")
    assert "already serving" in json.loads(second.communicate()[0])["error"]
    assert second.returncode == 2
    [service] = served.run("status", "--check")["services"]
    assert service["pid"] == served.service.pid
    assert set(service) >= {"host", "local", "ready", "ui", "grpc", "params", "test_params"}
    assert set(served.service.ready) >= {"status", "ui", "grpc"}


def test_a_transient_fault_retries_only_its_task(served):
    served.plant("sum_g1-0", "DeviceError", "DeviceError")
    job = served.submit(path := served.sample())
    served.await_proof(job, path)
    assert served.attempts(job) == once_each(1) | {("ntt_msm", 0): ["failed"] * 2 + ["completed"]}


@pytest.mark.slow
def test_a_lasting_fault_waits_for_retry_which_redoes_a_damaged_assignment(served):
    served.plant("sum_g1-1", "InputError")
    job = served.run("prove", path := served.sample(2), code=2)["job_id"]
    assert served.attempts(job)["ntt_msm", 1] == ["failed"]
    assert "planted" in served.await_flow_run(job, "Failed")["state"]["message"]
    next(served.folder.glob(f"store/{job}/p01-*/elements/c/0/0")).write_bytes(b"damage")
    served.run("retry", job[:8])
    served.await_proof(job, path)
    again = {("synthesis", 1): ["completed"] * 2, ("ntt_msm", 1): ["failed", "completed"]}
    assert served.attempts(job) == once_each(2) | again
    assert served.await_flow_run(job, "Completed")["run_count"] == 2
    assert "Traceback" not in served.log()


@pytest.mark.slow
def test_retry_proves_a_partition_of_a_finished_job_again(served):
    job = served.run("prove", path := served.sample())["job_id"]
    served.run("retry", job, "--partition", 0)
    served.await_proof(job, path)
    twice = {task for task, statuses in served.attempts(job).items() if len(statuses) == 2}
    assert twice == {("synthesis", 0), ("ntt_msm", 0), ("b_g2", 0), ("assemble", None)}


@pytest.mark.slow
def test_a_partition_that_does_not_verify_is_redone_and_counted(served):
    served.plant("sum_b_g2-1", "swap")
    job = served.submit(path := served.sample(2))
    assert served.await_proof(job, path)["redone"] == 1
    again = {(stage, 1): ["completed"] * 2 for stage in ("synthesis", "ntt_msm", "b_g2")}
    assert served.attempts(job) == once_each(2) | again | {
        ("assemble", None): ["failed", "completed"]
    }


@pytest.mark.slow
def test_a_partition_that_never_verifies_is_never_returned(served):
    served.plant("sum_b_g2-1", *["swap"] * 3)
    state = served.run("prove", served.sample(2), "-o", served.folder / "never", code=1)
    assert (state["status"], state["proof"], state["redone"]) == ("failed", None, 3)
    assert "partition 1 did not verify" in state["error"]
    assert not (served.folder / "never").exists()


@pytest.mark.slow
def test_cancelling_stops_running_and_queued_jobs_from_either_side(served):
    hold = served.plant("sum_g1-0", "hold")
    running = served.submit(path := served.sample())
    served.await_tasks(running, completed=3, running=1)
    by_command, in_prefect = served.submit(served.sample()), served.submit(served.sample())
    served.await_flow_run(by_command, "Scheduled")
    assert served.run("cancel", by_command)["status"] == "cancelled"
    served.await_flow_run(by_command, "Cancelled")
    for job in (in_prefect, running):
        flow_run_id = until(lambda job=job: served.run("status", job)["flow_run_id"], "dispatch")
        served.api(f"flow_runs/{flow_run_id}/set_state", state={"type": "CANCELLING"})
        served.await_status(job, "cancelled")
        served.await_flow_run(job, "Cancelled")
    assert served.attempts(by_command) == served.attempts(in_prefect) == {}

    served.run("retry", running)
    served.await_tasks(running, completed=3, running=1)
    served.run("cancel", running)
    served.await_status(running, "cancelled")
    hold.unlink()
    served.run("retry", running)
    served.await_proof(running, path)
    assert served.attempts(running) == once_each(1) | {
        ("ntt_msm", 0): ["cancelled"] * 2 + ["completed"]
    }


@pytest.mark.slow
def test_a_run_can_be_started_with_parameters(served):
    deployment = served.api(f"deployments/name/submit-files/{served.pool}")["id"]
    parameters = {"inputs": [f" {(path := served.sample())}\n"], "label": "from the UI"}
    served.api(f"deployments/{deployment}/create_flow_run", parameters=parameters)
    [job] = until(
        lambda: [job for job in served.run("history") if job["label"] == "from the UI"], "the job"
    )
    served.await_proof(job["job_id"], path)


def test_a_write_under_way_in_prefects_database_delays_a_new_run_only_by_itself(
    served, prefect_home
):
    """A 503 would send Prefect's client to sleep for seconds."""
    deployment = served.api(f"deployments/name/prune/{served.pool}")["id"]
    url = f"{served.prefect_url}/deployments/{deployment}/create_flow_run"
    path = prefect_home / "prefect/prefect.db"
    with closing(sqlite3.connect(path, 60, check_same_thread=False)) as writer:
        writer.execute("BEGIN IMMEDIATE")
        (finish := threading.Timer(1.5, writer.commit)).start()
        response = httpx.post(url, json={"name": "patient"}, auth=served.login, timeout=60)
        finish.join()
    assert (response.status_code, response.json()["name"]) == (201, "patient")


@pytest.mark.slow
def test_retry_in_the_browser_runs_only_the_unfinished_tasks(served, ui):
    served.plant("sum_g1-1", *["DeviceError"] * 4)
    job = served.run("prove", path := served.sample(2), code=1)["job_id"]
    flow_run = served.await_flow_run(job, "Failed")
    failed = {"flow_runs": {"id": {"any_": [flow_run["id"]]}}}
    failed["task_runs"] = {"state": {"type": {"any_": ["FAILED"]}}}
    until(lambda: served.api("task_runs/count", **failed), "the failed task run")

    ui.open(f"runs/flow-run/{flow_run['id']}")
    ui.page.get_by_role("tab", name="Task Runs").click()
    task_runs = ui.page.get_by_role("tabpanel").get_by_role("listitem")
    assert "p01 NTT+MSM" in task_runs.filter(has_text="Failed").inner_text()
    ui.act(flow_run, "Retry")
    served.await_status(job, "completed")
    served.await_proof(job, path)
    assert served.attempts(job) == once_each(2) | {("ntt_msm", 1): ["failed"] * 4 + ["completed"]}
    assert served.await_flow_run(job, "Completed")["id"] == flow_run["id"]


@pytest.mark.slow
def test_a_sector_leaves_little_in_prefect_and_the_oldest_runs_go_to_fit_its_budget(
    served, prefect_home, tmp_path, monkeypatch
):
    """Ten partitions, as a 32 GiB sector has. Other tests share the server, so a copy is cut."""
    job = served.submit(served.sample(10))
    run_id = served.await_flow_run(job, "Completed")["id"]
    done = {"flow_run_id": {"any_": [run_id]}, "state": {"type": {"any_": ["COMPLETED"]}}}
    until(lambda: served.api("task_runs/count", task_runs=done) == 32, "the task runs")
    with (
        closing(sqlite3.connect(prefect_home / "prefect/prefect.db", 60)) as live,
        closing(sqlite3.connect(tmp_path / "prefect.db")) as copy,
    ):
        live.backup(copy)
        names = {name.rpartition(".")[0] for [name] in copy.execute("SELECT event FROM events")}
        assert "prefect.flow-run" in names and "prefect.task-run" not in names
        with copy:
            copy.execute("UPDATE flow_run SET end_time = NULL WHERE id != ?", [run_id])
            copy.execute(
                "UPDATE events SET event = 'cuzk.kept' WHERE related || resource NOT LIKE ?",
                [f"%{run_id}%"],
            )

        def count(rows):
            return copy.execute(f"SELECT count(*) FROM {rows}").fetchone()[0]

        def size_after_trimming(budget):
            server_database.trim_database(tmp_path, budget)
            copy.execute("VACUUM")
            return server_database.used_bytes(copy)

        public, runs = count("events WHERE event = 'cuzk.kept'"), count("flow_run")
        whole = size_after_trimming(1 << 40)
        its_tasks = f"SELECT id FROM task_run WHERE flow_run_id = '{run_id}'"
        assert count(f"task_run_state WHERE task_run_id IN ({its_tasks})") == 32
        assert size_after_trimming(0) == whole  # The run has only just ended.
        monkeypatch.setattr(server_database, "GRACE_SECONDS", -5)
        assert size_after_trimming(whole) == whole
        left = whole - size_after_trimming(whole - 1)
        print(f"A run of ten partitions leaves {left} bytes")
        assert 50_000 < left < 300_000
        assert (count("events WHERE event = 'cuzk.kept'"), count("flow_run")) == (public, runs - 1)
        assert not count("event_resources WHERE event_id NOT IN (SELECT id FROM events)")
        for table in "task_run", "log", "artifact":
            assert not count(f"{table} WHERE flow_run_id = '{run_id}'")
