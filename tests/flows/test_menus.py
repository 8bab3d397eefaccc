"""Each action in Prefect's menus, and what the ledger then says."""

import signal
import time
from datetime import UTC, datetime, timedelta

import httpx
import pytest

from tests.servers import until
from tests.service.homes import once_each

pytestmark = pytest.mark.slow


def held(served, partitions=1):
    """A job that runs until the fault's file is removed."""
    hold = served.plant("sum_g1-0", "hold")
    job = served.submit(path := served.sample(partitions))
    until(lambda: served.attempts(job).get(("ntt_msm", 0)) == ["running"], "the held task")
    return job, path, hold, served.await_flow_run(job, "Running")


def paused(served, job, hold):
    time.sleep(5)  # For the pause to reach the flow, which shows no sign of it.
    hold.unlink()
    until(lambda: "paused" in (served.run("status", job)["error"] or ""), "the pause")
    assert served.run("status", job)["status"] == "queued"


def force(served, flow_run, **state):
    served.api(f"flow_runs/{flow_run['id']}/set_state", state=state, force=True)


def flow_runs_of(served, job):
    return served.api("flow_runs/filter", flow_runs={"name": {"like_": job}})


def test_pause_and_resume(served, ui):
    job, path, hold, flow_run = held(served, 3)
    ui.act(flow_run, "Pause")
    paused(served, job, hold)
    served.run("prove", served.sample())  # Its slot is free.
    ui.act(flow_run, "Resume")
    assert served.await_proof(job, path)["error"] is None
    assert served.attempts(job) == once_each(3)
    assert served.await_flow_run(job, "Completed")["id"] == flow_run["id"]


def test_resume_before_the_pause_has_taken_effect(served, ui):
    job, path, hold, flow_run = held(served)
    ui.act(flow_run, "Pause")
    ui.act(flow_run, "Resume")
    hold.unlink()
    served.await_proof(job, path)
    served.await_flow_run(job, "Completed")


def test_a_blocking_pause_is_noticed_and_retry_ends_it(served):
    job, path, hold, flow_run = held(served)
    force(served, flow_run, type="PAUSED")
    paused(served, job, hold)
    served.run("retry", job)
    served.await_proof(job, path)


def test_a_pause_that_runs_out_resumes_the_job(served):
    job, path, hold, flow_run = held(served)
    end = (datetime.now(UTC) + timedelta(seconds=15)).isoformat()
    details = {"pause_reschedule": True, "pause_timeout": end}
    force(served, flow_run, type="PAUSED", name="Suspended", state_details=details)
    paused(served, job, hold)
    timings = served.await_proof(job, path)["timings_ms"]
    assert timings["synth"] and timings["gpu"] and timings["total"] - timings["queue"] > 10_000
    assert served.await_flow_run(job, "Completed")["id"] == flow_run["id"]


def test_more_actions_than_a_page_of_events_all_act(served):
    deployment = served.api(f"deployments/name/prune/{served.pool}")["id"]
    create = f"deployments/{deployment}/create_flow_run"
    chores = [served.api(create, state={"type": "RUNNING"}) for _ in range(60)]
    ids = [each["id"] for each in chores]

    def events():
        runs = {"id": [f"prefect.flow-run.{each}" for each in ids]}
        chosen = {"event": {"name": ["prefect.flow-run.Cancelling"]}, "resource": runs}
        return served.api("events/filter", filter=chosen)["total"]

    served.service.send_signal(signal.SIGSTOP)  # So that they all fall between two of its looks.
    try:
        for chore in chores:
            force(served, chore, type="CANCELLING")
        until(lambda: events() == len(ids), "the events", 30)
    finally:
        served.service.send_signal(signal.SIGCONT)
    cancelled = {"id": {"any_": ids}, "state": {"name": {"any_": ["Cancelled"]}}}
    until(lambda: served.api("flow_runs/count", flow_runs=cancelled) == len(ids), "them all", 60)


def test_a_paused_run_can_be_cancelled(served, ui):
    job, _, hold, flow_run = held(served)
    ui.act(flow_run, "Pause")
    paused(served, job, hold)
    ui.act(flow_run, "Cancel")
    served.await_status(job, "cancelled")
    served.await_flow_run(job, "Cancelled")


def test_delete_cancels_a_queued_and_a_running_job(served, ui):
    running, path, hold, flow_run = held(served)
    queued = served.submit(served.sample())
    ui.act(served.await_flow_run(queued, "Scheduled"), "Delete")
    served.await_status(queued, "cancelled")
    ui.act(flow_run, "Delete")
    served.await_status(running, "cancelled")
    assert served.attempts(queued) == {} and served.attempts(running)["ntt_msm", 0] == ["cancelled"]
    assert flow_runs_of(served, queued) == flow_runs_of(served, running) == []
    assert "CancelledError" not in str(served.run("history", "--by", "cause"))
    hold.unlink()
    served.run("retry", running)
    served.await_proof(running, path)
    assert "Traceback" not in served.log()


def test_change_state_gives_up_a_failed_job_but_cannot_prove_it(served, ui):
    served.plant("sum_g1-0", "InputError")
    job = served.run("prove", served.sample(), code=2)["job_id"]
    flow_run = served.await_flow_run(job, "Failed")
    ui.change_state(flow_run, "Completed")
    assert "planted" in served.await_flow_run(job, "Failed")["state"]["message"]
    ui.change_state(flow_run, "Cancelled")
    served.await_status(job, "cancelled")
    ui.act(flow_run, "Retry")
    served.await_flow_run(job, "Completed")
    for state in "FAILED", "CANCELLED":
        force(served, flow_run, type=state)
        served.await_flow_run(job, "Completed")
    assert served.run("status", job)["status"] == "completed"


def test_a_retry_that_waits_for_a_slot_is_queued_and_can_be_cancelled(served):
    served.plant("sum_g1-0", "InputError")
    job = served.run("prove", served.sample(), code=2)["job_id"]
    flow_run = served.await_flow_run(job, "Failed")
    other, path, hold, _ = held(served)
    force(served, flow_run, type="SCHEDULED", name="AwaitingRetry")
    served.await_status(job, "queued")
    for _ in range(2):  # The second comes before the retry is noticed.
        force(served, flow_run, type="CANCELLING")
        served.await_flow_run(job, "Cancelled")
        served.await_status(job, "cancelled")
        force(served, flow_run, type="SCHEDULED", name="AwaitingRetry")
    hold.unlink()
    served.await_proof(other, path)
    served.await_flow_run(job, "Completed")


def test_no_forced_state_but_cancelled_stops_a_job(served):
    running, path, hold, flow_run = held(served)
    queued = served.submit(second := served.sample())
    force(served, served.await_flow_run(queued, "Scheduled"), type="COMPLETED")
    force(served, flow_run, type="FAILED")
    hold.unlink()
    for job, file in (running, path), (queued, second):
        served.await_proof(job, file)
        served.await_flow_run(job, "Completed")


def test_a_cancelled_chore_does_not_stay_cancelling(served):
    deployment = served.api(f"deployments/name/prune/{served.pool}")["id"]
    later = {"type": "SCHEDULED", "state_details": {"scheduled_time": "2100-01-01T00:00:00Z"}}
    chore = served.api(f"deployments/{deployment}/create_flow_run", state=later)
    force(served, chore, type="CANCELLING")
    until(lambda: served.api(f"flow_runs/{chore['id']}")["state_name"] == "Cancelled")


def test_proving_outlives_its_deployment(served):
    deployment = served.api(f"deployments/name/prove/{served.pool}")["id"]
    httpx.delete(
        f"{served.prefect_url}/deployments/{deployment}", auth=served.login, timeout=60
    ).raise_for_status()
    served.await_proof(served.submit(path := served.sample()), path)


def test_a_copy_takes_over_a_failed_job_and_leaves_a_proved_one(served, ui):
    served.plant("sum_g1-0", "InputError")
    job = served.run("prove", path := served.sample(), code=2)["job_id"]
    failed = served.await_flow_run(job, "Failed")
    copy = ui.copy(failed)
    served.await_status(job, "completed")
    proof, attempts = served.await_proof(job, path)["proof"], served.attempts(job)
    assert served.await_flow_run(job, "Completed")["id"] == copy["id"] != failed["id"]
    assert attempts["ntt_msm", 0] == ["failed", "completed"] and len(attempts["b_g2", 0]) == 1

    again = ui.copy(copy)
    until(lambda: served.api(f"flow_runs/{again['id']}")["state_name"] == "Completed")
    assert served.attempts(job) == attempts and served.run("status", job)["proof"] == proof


def test_a_paused_work_pool_holds_its_jobs(served):
    with served.paused_pool():
        job = served.submit(path := served.sample())
        served.await_flow_run(job, "Scheduled")
        time.sleep(5)  # Two looks at Prefect.
        assert served.run("status", job)["status"] == "queued" and served.attempts(job) == {}
    served.await_proof(job, path)
    served.await_flow_run(job, "Completed")
