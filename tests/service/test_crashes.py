"""Processes that end badly, and the ones that take over from them."""

import json
import random
import signal
import sqlite3
import time
from contextlib import closing

import psutil
import pytest

from tests.servers import until
from tests.service.homes import once_each


@pytest.mark.slow
def test_the_same_prove_after_kill_9_keeps_the_finished_tasks(make_home):
    home = make_home()  # With no Prefect server but the one that the command starts.
    path, hold = home.sample(2), home.plant("sum_g1-1", "hold")
    first = home.start("prove", path)
    [job] = until(lambda: [job["job_id"] for job in home.run("history")], "the job")
    home.await_tasks(job, completed=6, running=1)
    children = psutil.Process(first.pid).children()
    first.kill()
    first.wait()
    until(lambda: children and not any(map(is_alive, children)), "Prefect's server to follow")
    hold.unlink()

    second = home.start("prove", path)
    state = json.loads(second.communicate()[0])
    assert state["job_id"] == job
    assert second.returncode == 0
    assert home.log() == "cuzk: resuming f01000 wpost-2k, whose worker died\n"
    home.await_proof(job, path)
    assert home.attempts(job) == once_each(2) | {("ntt_msm", 1): ["crashed", "completed"]}
    # Whether or not the proof went ahead of it, the command's own server has the run.
    with closing(sqlite3.connect(home.folder / "prefect/prefect.db")) as prefect:
        ended = "SELECT name FROM task_run WHERE flow_run_id = ? AND state_type = 'COMPLETED'"
        names = {name for [name] in prefect.execute(ended, [state["flow_run_id"]])}
    assert names >= {"p01 NTT+MSM", "assemble"}


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.slow
def test_a_lost_device_ends_the_service_and_the_next_resumes_then_drains(make_home, prefect_url):
    home = make_home(prefect_url, concurrent_jobs=1)
    job = home.submit(path := home.sample())
    waiting = home.submit(home.sample())  # The resumed job must stay ahead of it.
    home.plant("sum_g1-0", "DeviceLostError")
    assert home.serve().wait() == 1
    assert "planted in sum_g1-0; unfinished jobs resume" in home.log()

    hold = home.plant("sum_g1-0", "hold")
    service = home.serve()
    until(lambda: home.attempts(job)["ntt_msm", 0] == ["failed", "running"], "the resumption")
    service.send_signal(signal.SIGTERM)
    until(lambda: not home.run("status")["services"][0]["ready"], "draining")
    hold.unlink()
    assert service.wait() == 0
    home.await_proof(job, path)
    assert [run["status"] for run in home.run("history", job)["runs"]] == ["crashed", "completed"]
    assert home.await_flow_run(job, "Completed")["run_count"] == 2
    assert [(state["job_id"], state["status"]) for state in home.run("status")["jobs"]] == [
        (waiting, "queued")
    ]


@pytest.mark.slow
def test_commands_that_start_together_prove_each_input_once(make_home):
    home = make_home()
    path = home.sample()
    commands = [home.start("prove", each) for each in (path, path, home.sample())]
    first, twin, other = (json.loads(command.communicate()[0]) for command in commands)
    assert first["proof"] == twin["proof"] != other["proof"]
    assert home.attempts(first["job_id"]) == home.attempts(other["job_id"]) == once_each(1)


@pytest.mark.slow
def test_a_hung_task_ends_the_service(make_home, prefect_url):
    home = make_home(prefect_url, hang_timeout=5)
    job = home.submit(home.sample())
    home.plant("sum_g1-0", "hold")
    assert home.serve().wait() == 1
    assert "hang_timeout" in home.log()
    assert home.attempts(job)["ntt_msm", 0] == ["crashed"]


@pytest.mark.slow
def test_ctrl_c_cancels_a_prove(make_home, prefect_url):
    home = make_home(prefect_url)
    home.plant("sum_g1-0", "hold")
    command = home.start("prove", home.sample())
    [job] = until(lambda: [job["job_id"] for job in home.run("history")], "the job")
    home.await_tasks(job, completed=3, running=1)
    command.send_signal(signal.SIGINT)
    assert command.wait() == 130
    assert home.run("status", job)["status"] == "cancelled"
    assert "Traceback" not in home.log()


@pytest.mark.slow
def test_a_job_submitted_while_prefect_is_down_is_proved_when_it_is_back(make_home):
    home = make_home()
    service = home.serve()
    home.prefect_url = f"{service.ready['ui']}/api"
    for child in psutil.Process(service.pid).children():
        child.kill()
    job = home.submit(path := home.sample())
    home.await_proof(job, path)
    home.await_flow_run(job, "Completed")


@pytest.mark.long
def test_twenty_kills_at_random_moments_lose_nothing_and_repeat_nothing(make_home):
    home, rng, jobs = make_home(concurrent_jobs=2), random.Random(4), {}

    def completed():
        return sum(each.count("completed") for job in jobs for each in home.attempts(job).values())

    for _ in range(20):
        while len(home.run("status")["jobs"]) < 3:
            path = home.sample(rng.randint(1, 2))
            jobs[home.submit(path)] = path
        # Counted in tasks, so that the kills reach every stage on a machine of any speed.
        goal, service = completed() + rng.randint(0, 5), home.start("serve")
        until(lambda goal=goal: completed() >= goal, "the moment")
        time.sleep(rng.uniform(0, 1.5))
        service.kill()
        service.wait()

    home.prefect_url = f"{home.serve().ready['ui']}/api"
    crashed = 0
    for job, path in jobs.items():
        home.await_proof(job, path)
        home.await_flow_run(job, "Completed")
        for task, statuses in home.attempts(job).items():
            assert set(statuses[:-1]) <= {"crashed"}, (job, task, statuses)
            crashed += statuses.count("crashed")
    stale = {"state": {"type": {"any_": ["RUNNING", "PENDING"]}}}
    until(lambda: not home.api("flow_runs/count", flow_runs=stale), "every flow run to end")
    print(f"{len(jobs)} jobs, {crashed} attempts cut short")
    assert crashed >= 10
