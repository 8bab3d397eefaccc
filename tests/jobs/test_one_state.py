"""What becomes of a job that several parties want, or that is stopped and taken up again."""

import time

import pytest

from cuzk.errors import CancelledError, DeviceError
from cuzk.filecoin.registry import Kind
from cuzk.pipeline import Stage, Task
from cuzk.storage.errors import StorageError
from cuzk.storage.ledger import interests, pauses
from cuzk.storage.ledger.runs import claim_run
from cuzk.trace import Phase
from tests.rpc.rig import stamps


def claim(site, job_id):
    return claim_run(site.jobs.database, job_id, site.worker.lease.worker_id, None, {})


def finish(run, stage, phase, seconds=0.02):
    """One task of partition 0, which spends `seconds` in `phase`."""
    started = time.time()
    attempt = run.start(Task(stage, 0), started)
    time.sleep(seconds)
    run.succeed(attempt, seconds, [Phase(phase, started, seconds, 0)], b"result")


def complete(run):
    run.complete(run.start(Task(Stage.ASSEMBLE), time.time()), 0, [], b"proof")


def test_a_cancelled_job_can_be_retried_although_the_backlog_fills_the_store(make_site):
    site = make_site(store_budget=1)
    request = site.request()
    cancelled, _ = site.submit(request), site.submit()
    site.run("cancel", cancelled)
    site.worker.prune()
    site.run("retry", cancelled)
    site.prove()
    assert site.ledger.state(cancelled).proof == stamps(request)


@pytest.mark.parametrize("started", [False, True])
def test_cancelling_a_fresh_run_leaves_the_verified_proof(site, started):
    request = site.request()
    job_id = site.submit(request)
    site.prove()
    site.submit(request, fresh=True)
    run = claim(site, job_id) if started else None
    site.run("cancel", job_id)
    if run:
        run.stop(CancelledError("the job was cancelled"))
    assert site.run("status", job_id, "-o", site.home / "proof")["status"] == "completed"
    assert (site.home / "proof").read_bytes() == stamps(request)
    runs = site.run("history", job_id)["runs"]
    assert [each["status"] for each in runs] == ["completed", "cancelled"]


def test_a_fresh_run_that_fails_shows_as_failed_but_does_not_hide_the_proof(site):
    request = site.request()
    job_id = site.submit(request)
    site.prove()
    site.submit(request, fresh=True)
    site.engine.faults[Kind.WPOST].append(DeviceError("Xid 79"))
    site.prove()
    assert site.run("status", job_id, "-o", site.home / "proof")["status"] == "failed"
    assert (site.home / "proof").read_bytes() == stamps(request)
    assert site.run("cancel", job_id)["proof"] == stamps(request).hex()


def test_a_name_that_is_used_again_never_shows_the_earlier_files_proof(site):
    path, proof = site.inbox / "sector-7.json", site.outbox / "sector-7.json.proof"
    first = site.file(path)
    site.sweep()
    [earlier] = site.ledger.queue()
    site.prove()
    site.deliver()
    second = site.file(path)
    site.sweep()
    assert not path.exists() and not proof.exists()
    site.prove()
    site.deliver()
    assert proof.read_bytes() == stamps(second)
    assert proof.with_suffix(f".{earlier.job_id[:8]}.proof").read_bytes() == stamps(first)


@pytest.mark.parametrize("stop", ["pause", "failure", "crash"])
def test_the_timings_of_a_resumed_job_cover_all_its_runs(site, stop):
    job_id = site.submit()
    worker = "a dead worker" if stop == "crash" else site.worker.lease.worker_id
    run = claim_run(site.jobs.database, job_id, worker, None, {})
    finish(run, Stage.SYNTHESIS, "synthesis")
    finish(run, Stage.NTT_MSM, "ntt", 0.05)
    if stop == "crash":
        site.jobs.recover()
    else:
        run.suspend() if stop == "pause" else run.stop(DeviceError("Xid 79"))
        time.sleep(1.5)
        site.ledger.retry(job_id)
    run = claim(site, job_id)
    finish(run, Stage.B_G2, "b_g2_msm")
    complete(run)
    shown = site.run("history", job_id)
    timings = shown["timings_ms"]
    assert (timings["synth"], timings["gpu"]) == (20, 70)
    assert timings["queue"] < 1500 and timings["total"] >= 90 + timings["queue"]
    assert {"synthesis", "ntt", "b_g2_msm"} <= {each["phase"] for each in shown["phase_totals"]}
    assert shown["runs"][-1]["timings_ms"]["gpu"] == 20  # Or sums over runs would count twice.


def test_no_finish_time_is_promised_for_a_paused_job(site):
    site.submit()
    site.prove()
    paused, other = site.submit(), site.submit()
    pauses.note_pause(site.jobs.database, site.ledger.state(paused), True)
    shown = site.run("status")
    etas = {job["job_id"]: job["eta_seconds"] for job in shown["jobs"]}
    assert etas[other] and etas[paused] is None and shown["eta_seconds"] is None
    assert "should be done" not in site.run("status", as_json=False)
    assert "should be done" not in site.run("status", paused, as_json=False)


def drop(site, name="a"):
    """Put a new file in the inbox and sweep. Returns its job and its proof."""
    before, request = {job.job_id for job in site.ledger.queue()}, site.file(site.inbox / name)
    site.sweep()
    [job_id] = {job.job_id for job in site.ledger.queue()} - before
    return job_id, stamps(request)


def outbox(site):
    return {path.name: path.read_bytes() for path in site.outbox.glob("*")}


@pytest.mark.parametrize("name", ["a", "a %41\udcff", "n" * 255])
@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_the_last_file_has_the_name_whichever_is_proved_first(site, order, name):
    (earlier, earlier_proof), (_, last_proof) = dropped = drop(site, name), drop(site, name)
    for n in order:
        site.prove(dropped[n][0])
        site.restart_delivery()
        site.deliver()
        assert outbox(site).get(f"{name[:200]}.proof", last_proof) == last_proof
    proofs = {name[:200]: last_proof, f"{name[:200]}.{earlier[:8]}": earlier_proof}
    assert outbox(site) == {f"{each}.proof": proof for each, proof in proofs.items()}
    assert {path.name for path in site.inbox.glob("done/*")} == proofs.keys()


def test_a_rejected_file_takes_the_name_too_and_a_retry_does_not_take_it_back(site):
    cancelled, cancelled_proof = drop(site)
    site.ledger.cancel(cancelled)
    site.deliver()
    proved, proof = drop(site)
    site.prove()
    site.deliver()
    (site.inbox / "a").write_text("{")
    site.sweep()
    site.ledger.retry(cancelled)
    site.deliver()
    assert (site.inbox / "proving" / cancelled / "a").exists()
    site.prove()
    site.deliver()
    assert outbox(site) == {
        f"a.{proved[:8]}.proof": proof,
        f"a.{cancelled[:8]}.proof": cancelled_proof,
    }


def test_the_same_file_again_keeps_its_proof_and_a_strangers_file_is_not_lost(site):
    site.outbox.mkdir()
    (site.outbox / "a.proof").write_bytes(b"from another ledger")
    request = site.request()
    for _ in range(3):
        site.file(site.inbox / "a", request)
        site.sweep()
        site.prove()
        site.deliver()
    assert sorted(outbox(site).values()) == sorted([b"from another ledger", stamps(request)])
    assert outbox(site)["a.proof"] == stamps(request) and site.places() == ["done"] * 3


def test_files_that_the_ledger_has_no_interest_for_are_taken_up(site):
    """This is how an upgrade finds them, since a release kept their state in the folders alone."""
    requests = [site.request() for _ in range(4)]
    done, waiting, cancelled = (site.submit(request) for request in requests[:3])
    site.prove(done)
    site.ledger.cancel(cancelled)
    site.outbox.mkdir()
    (site.outbox / "a.proof").write_bytes(stamps(requests[0]))
    site.file(site.inbox / "proving" / waiting / "a", requests[1])
    site.file(site.inbox / "rejected/b", requests[2])
    (site.inbox / "rejected/b.reason.txt").write_text(f"job {cancelled} cancelled: stop\n")
    site.file(site.inbox / "proving" / ("0" * 32) / "c", requests[3])
    site.deliver()
    assert site.places() == ["c", "proving", "rejected", "rejected"]
    site.ledger.retry(cancelled)
    site.prove()
    site.deliver()
    names = f"a.{done[:8]}.proof", "a.proof", "b.proof"
    assert outbox(site) == dict(zip(names, map(stamps, requests), strict=False))


def test_a_ledger_that_cannot_be_written_holds_up_no_delivery(site, monkeypatch):
    def refuse(change):
        raise StorageError("the disk is full")

    proofs = {f"{name}.proof": drop(site, name)[1] for name in "ab"}
    site.prove()
    with monkeypatch.context() as patch, pytest.raises(StorageError):
        patch.setattr(site.jobs.database, "write", refuse)
        site.deliver()
    assert outbox(site) == proofs
    site.deliver()
    assert outbox(site) == proofs and site.places() == ["done"] * 2
    assert not interests.read(site.jobs.database, interests.Party.INBOX)
