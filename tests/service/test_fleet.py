"""Workers with homes of their own, sharing only Prefect, PostgreSQL and S3."""

import random
import secrets
import signal
import time

import pytest

from tests.servers import until
from tests.service.homes import once_each


@pytest.fixture
def fleet(make_home, prefect_url, postgres, s3, monkeypatch):
    for name, value in s3.items():
        monkeypatch.setenv(name, value)
    name = f"fleet-{secrets.token_hex(4)}"
    shared = {"database_url": postgres.new_database(), "store_url": f"s3://cuzk/{name}"}
    homes = [make_home(prefect_url, work_pool=name, lease=8, **shared) for _ in range(2)]
    yield homes
    told = "".join(home.log() for home in homes) + str(homes[0].run("status"))
    told += "".join(str(homes[0].run("history", job["job_id"])) for job in homes[0].run("history"))
    assert postgres.password not in told
    assert s3["AWS_SECRET_ACCESS_KEY"] not in told


def begin_and_hold(home):
    home.plant("sum_g1-1", "hold")
    worker = home.serve(command="worker")
    job = home.submit(path := home.sample(2))
    # A checkpoint is skipped if both sums overtake it, but partition 1's cannot be.
    home.await_tasks(job, completed=6, running=1)
    return worker, job, path


@pytest.mark.slow
def test_a_dead_workers_job_is_finished_by_another(fleet):
    first, second = fleet
    worker, job, path = begin_and_hold(first)
    second.serve(command="worker")
    assert len(second.run("status")["services"]) == 2
    worker.kill()
    second.await_proof(job, path)
    assert second.attempts(job) == once_each(2) | {("ntt_msm", 1): ["crashed", "completed"]}
    assert len({run["worker_id"] for run in second.run("history", job)["runs"]}) == 2
    assert not (first.folder / "store").exists()


@pytest.mark.slow
def test_a_worker_that_wakes_after_its_lease_changes_nothing(fleet):
    first, second = fleet
    worker, job, path = begin_and_hold(first)
    second.serve(command="worker")
    worker.send_signal(signal.SIGSTOP)
    proof = second.await_proof(job, path)["proof"]
    second.await_flow_run(job, "Completed")
    (first.folder / "faults/sum_g1-1").unlink()
    worker.send_signal(signal.SIGCONT)
    until(lambda: "lease on the job has run out" in first.log(), "the sleeper to give up")
    worker.terminate()
    assert worker.wait() == 0
    assert second.run("status", job)["proof"] == proof
    assert second.attempts(job) == once_each(2) | {("ntt_msm", 1): ["crashed", "completed"]}
    second.await_flow_run(job, "Completed")


@pytest.mark.long
def test_a_fleet_outlives_random_deaths_and_a_restart_of_its_database(fleet, postgres):
    rng, jobs = random.Random(7), {}
    workers = {home: home.serve(command="worker") for home in fleet}
    for turn in range(5):
        for home in fleet:
            path = home.sample()
            jobs[home.submit(path)] = path
        time.sleep(rng.uniform(0, 3))
        if turn == 2:
            postgres.control("restart")
        else:
            victim = rng.choice(fleet)
            workers[victim].kill()
            workers[victim] = victim.serve(command="worker")
    for job, path in jobs.items():
        fleet[0].await_proof(job, path)
        for task, statuses in fleet[0].attempts(job).items():
            assert statuses.count("completed") <= 1, (job, task, statuses)
