import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import httpx
import pytest
from sqlalchemy import update

from cuzk.errors import CancelledError, DeviceError, InputError
from cuzk.pipeline import Stage, Task
from cuzk.storage.arrays import ArrayStore
from cuzk.storage.history.jobs import job_runs, job_tasks, recent_jobs
from cuzk.storage.ledger import aliases, leases
from cuzk.storage.ledger.ledger import Ledger
from cuzk.storage.ledger.models import ProofRow
from cuzk.storage.ledger.records import DirectRun, JobFacts, explain
from cuzk.storage.ledger.runs import LeaseLostError, claim_run
from cuzk.storage.pruning import prune
from cuzk.timings import timings_ms
from cuzk.trace import Phase

FACTS = JobFacts(
    content_digest="c",
    kind="porep",
    circuit="porep-32g",
    miner_id=1000,
    sector_number=7,
    partitions=2,
    key_digest="k",
    test_key=True,
)
JOB = FACTS.job_id


@pytest.fixture
def ledger(database):
    return Ledger(database)


def start(ledger, facts=FACTS, worker="w", request=("reference", 10)):
    ledger.enqueue(facts, request)
    return claim_run(ledger.database, facts.job_id, worker, "flow-run", {"host": "here"})


def finish(run, task, result=b"r"):
    run.succeed(run.start(task, time.time()), 1.0, [], result)


def complete(run):
    run.complete(run.start(Task(Stage.ASSEMBLE), time.time()), 0.1, [], b"proof")


@pytest.mark.parametrize("again", ["enqueue", "retry"])
def test_a_damaged_proof_is_never_returned_and_can_be_made_again(ledger, again):
    complete(start(ledger))
    ledger.database.write(lambda session: session.execute(update(ProofRow).values(data=b"prooe")))
    for state in (ledger.state(JOB), *recent_jobs(ledger.database, 1)):
        assert (state.status, state.proof, state.cause) == ("failed", None, "DamagedError")
    queued = ledger.retry(JOB) if again == "retry" else ledger.enqueue(FACTS, ("reference", 10))
    assert queued.status == "queued"
    complete(start(ledger))
    assert ledger.state(JOB).proof == b"proof"


def test_a_job_is_its_content_and_its_key():
    others = [replace(FACTS, content_digest="d"), replace(FACTS, key_digest="l")]
    assert len({JOB, *(facts.job_id for facts in others)}) == 3


def test_racing_submitters_and_workers_make_one_run_with_one_owner(ledger):
    with ThreadPoolExecutor(6) as pool:
        runs = list(pool.map(lambda n: start(ledger, worker=str(n)), range(6)))
    assert sum(run is not None for run in runs) == 1
    assert len(job_runs(ledger.database, JOB)) == 1


def test_a_proved_job_keeps_its_proof_unless_asked_afresh(ledger):
    run = start(ledger)
    finish(run, Task(Stage.B_G2, 0))
    complete(run)
    state = ledger.enqueue(FACTS, ("again", 1))
    assert (state.status, state.proof, state.test_key) == ("completed", b"proof", True)
    assert ledger.retry(JOB).status == "completed"
    assert ledger.enqueue(FACTS, ("again", 1), fresh=True).status == "queued"
    assert ledger.tasks_finished(JOB) == 0


def test_a_retry_keeps_finished_tasks_except_the_named_partitions(ledger):
    run = start(ledger)
    finish(run, Task(Stage.NTT_MSM, 0))
    finish(run, Task(Stage.NTT_MSM, 1))
    with pytest.raises(InputError, match="is running"):
        ledger.retry(JOB, 1)
    run.stop(DeviceError("broken"))
    with pytest.raises(InputError, match="partitions 0 to 1, not 2"):
        ledger.retry(JOB, 2)
    assert ledger.retry(JOB, 1).status == "queued"
    run = start(ledger)
    assert run.results() == {Task(Stage.NTT_MSM, 0): b"r"}
    finish(run, Task(Stage.NTT_MSM, 1))
    attempts = [(task["partition"], task["attempt"]) for task in job_tasks(ledger.database, JOB)]
    assert attempts == [(0, 1), (1, 1), (1, 2)]
    assert [run["resumed"] for run in job_runs(ledger.database, JOB)] == [False, True]


def test_cancelling_ends_a_queued_job_and_signals_a_running_one(ledger):
    ledger.enqueue(FACTS, ("reference", 1))
    assert ledger.cancel(JOB).status == "cancelled"
    run = start(ledger)
    assert not run.should_stop()
    assert ledger.cancel(JOB).status == "running"
    assert run.should_stop()
    run.stop(CancelledError("the job was cancelled"))
    assert ledger.state(JOB).status == "cancelled"


def test_an_expired_lease_passes_the_job_on_and_shuts_its_holder_out(ledger, tmp_path):
    lease = leases.Lease(ledger.database, tmp_path, 3600)
    lease.renew()
    run = start(ledger, worker=lease.worker_id)
    finish(run, Task(Stage.B_G2, 0))
    attempt = run.start(Task(Stage.B_G2, 1), time.time())
    assert leases.recover_orphans(ledger.database, tmp_path) == []
    lease.seconds = -1
    lease.renew()
    assert leases.recover_orphans(ledger.database, tmp_path) == [JOB]
    successor = start(ledger)
    with pytest.raises(LeaseLostError):
        run.succeed(attempt, 1.0, [], b"late")
    assert run.should_stop()
    assert list(successor.results()) == [Task(Stage.B_G2, 0)]
    assert [task["status"] for task in job_tasks(ledger.database, JOB)] == ["completed", "crashed"]
    lease.release()


def test_a_job_that_keeps_killing_its_worker_is_given_up(ledger, tmp_path, monkeypatch):
    monkeypatch.setattr(leases, "MAX_CRASHES", 3)
    statuses = []
    for _ in range(3):
        start(ledger, worker="dead")
        leases.recover_orphans(ledger.database, tmp_path)
        statuses.append(ledger.state(JOB).status)
    assert statuses == ["queued", "queued", "failed"]


def test_a_direct_run_is_recorded_as_tasks_and_leaves_a_flow_run_alone(ledger):
    phases = [
        Phase("synthesis", 100, 1, 0),
        Phase("ntt", 101, 2, 0, "cuda:0", 1.5, 10, 20),
        Phase("b_g2_msm", 103, 1, 0),
        Phase("verify", 104, 0.5, 0),
    ]
    direct = DirectRun(received_at=100, finished_at=105, phases=phases, proof=b"p", label="a")
    run = start(ledger)
    ledger.record_direct(FACTS, direct)
    assert ledger.state(JOB).status == "running"
    run.stop(DeviceError("broken"))
    tasks = job_tasks(ledger.database, JOB)
    assert [task["stage"] for task in tasks] == ["synthesis", "ntt_msm", "b_g2", "assemble"]
    assert tasks[1]["phases"] == [vars(phases[1])]
    ledger.record_direct(FACTS, direct)
    ledger.record_direct(FACTS, replace(direct, proof=None, error=DeviceError("broken")))
    state = ledger.state(JOB)
    assert (state.proof, state.timings_ms["gpu"]) == (b"p", 3000)


def test_timings_count_overlap_once_and_only_idle_waits():
    phases = [
        Phase("queue", 0, 2),
        Phase("key_load", 2, 1),
        *(Phase("synthesis", 3, 1, k) for k in range(2)),
        Phase("ntt", 5, 2, 0),
        Phase("queue", 4, 3, 1),
        Phase("ntt", 7, 2, 1),
    ]
    expected = {"total": 9000, "queue": 3000, "srs": 1000, "synth": 1000, "gpu": 4000}
    assert timings_ms(phases, 9) == expected


def test_odd_text_and_huge_numbers_are_stored(ledger):
    facts = replace(FACTS, sector_number=2**64 - 1)
    state = ledger.enqueue(facts, ("reference", 1), label="'; DROP--\0\udcff é")
    assert (ledger.state(state.job_id).label, state.sector_number) == (
        "'; DROP--\\0\\udcff é",
        None,
    )


def test_a_job_keeps_its_names_and_is_renamed_when_its_sector_is_told(ledger, database):
    job = ledger.enqueue(replace(FACTS, miner_id=None, sector_number=None), ("reference", 1))
    for _ in range(2):
        aliases.add(database, JOB, "50%\0\udcff", ["c1.json", "é" * 5000])
    assert aliases.read(database, job) == ["50%\\0\\udcff", "c1.json", "é" * 255]
    aliases.mark_shown(database, aliases.unshown(database))
    assert aliases.unshown(database) == []
    seal = {"registered_proof": 8} | dict.fromkeys(("comm_r", "comm_d", "ticket", "seed"), "00")
    ledger.join(replace(FACTS, seal=seal))
    assert {job.title for job, _ in aliases.unshown(database)} == {"f01000 sector 7 porep-32g"}


def test_an_error_does_not_repeat_the_password_in_an_address():
    with pytest.raises(httpx.HTTPStatusError) as caught:
        httpx.Response(
            503, request=httpx.Request("GET", "http://me:p%40ss@head/api")
        ).raise_for_status()
    assert "p%40ss" in str(caught.value) and "'http://***@head/api'" in explain(caught.value)


def test_a_job_is_found_by_the_start_of_its_id(ledger):
    ids = [
        ledger.enqueue(replace(FACTS, content_digest=str(n)), ("r", 1)).job_id for n in range(17)
    ]
    assert [state.job_id for state in recent_jobs(ledger.database, 99)] == ids[::-1]
    assert all(ledger.state(job_id[:6].upper()).job_id == job_id for job_id in ids)
    firsts = [job_id[0] for job_id in ids]
    with pytest.raises(InputError, match="several"):
        ledger.state(max(firsts, key=firsts.count))
    for unknown in ("", "%", "nonsense", "0" * 32):
        with pytest.raises(InputError, match="no job"):
            ledger.state(unknown)


def test_pruning_takes_the_oldest_finished_jobs_and_nothing_else(ledger, tmp_path):
    store, jobs = ArrayStore(tmp_path), {}
    for name in ("failed", "old", "new", "running"):
        facts = replace(FACTS, content_digest=name)
        run = start(ledger, facts, request=store.put_request(facts.job_id, bytes(100)))
        jobs[name] = facts.job_id
        if name == "failed":
            run.stop(DeviceError("broken"))
        elif name != "running":
            complete(run)

    def kept():
        return [name for name, job in jobs.items() if (tmp_path / "store" / job).exists()]

    assert prune(ledger.database, store, 3600, 400).jobs == 0
    assert prune(ledger.database, store, 3600, 399).freed_bytes == 100
    assert kept() == ["failed", "new", "running"]
    assert prune(ledger.database, store, -1, 0).kept_bytes == 200
    assert kept() == ["failed", "running"]
    assert ledger.state(jobs["old"]).proof == b"proof"
    assert job_tasks(ledger.database, jobs["old"])
    with pytest.raises(InputError, match="it was pruned"):
        ledger.retry(jobs["old"], 0)
    ledger.cancel(jobs["failed"])
    prune(ledger.database, store, -1, 0)
    assert kept() == ["running"]
