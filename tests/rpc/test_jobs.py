"""How requests become jobs. The numbered defects are those of upstream's daemon."""

import errno
import json
import random
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial

import grpc
import pytest

from cuzk.errors import DeviceError, DeviceLostError
from cuzk.filecoin.by_kind import load_statement, make_sample
from cuzk.filecoin.registry import Kind, spec_named
from cuzk.service.grpc import broker, recorder
from cuzk.service.grpc.client import Client, submission
from cuzk.service.grpc.schema import pb
from tests.golden_cases import golden_request
from tests.rpc.rig import CANCELLED, COMPLETED, FAILED, TIMEOUT, sample, stamps
from tests.servers import until

sealing = partial(pytest.param, marks=pytest.mark.slow)  # Prefect takes two CPU-seconds a job.
BOTH_PATHS = pytest.mark.parametrize("kind", [sealing(Kind.POREP), Kind.WPOST])


def refusal(call, *arguments, **fields):
    with pytest.raises(grpc.RpcError) as caught:
        call(*arguments, **fields)
    return f"{caught.value.code().name}: {caught.value.details()}"


@BOTH_PATHS
def test_defect_1_requests_with_one_id_get_their_own_proofs(rig, kind):
    rig.engine.held.add(kind)
    requests = [sample(kind, seed) for seed in range(3)]
    calls = [rig.start_proving(request, request_id="the same") for request in requests]
    until(lambda: sum(rig.queues()[kind]) == 3)
    rig.engine.held.clear()
    assert [call.result().result.proof for call in calls] == list(map(stamps, requests))
    assert "3 jobs came with the request_id" in refusal(rig.result, "the same")


@BOTH_PATHS
def test_a_repeat_joins_the_job_or_gets_its_proof_even_after_a_restart(start, kind):
    rig, request = start(), sample(kind)
    if kind is Kind.POREP:
        respelled = replace(
            request, payloads=(json.dumps(json.loads(request.payloads[0])).encode(),)
        )
    else:
        respelled = replace(request, registered_proof=None)
    assert respelled.digest != request.digest
    rig.engine.held.add(kind)
    [job_id] = {rig.submit(r, request_id="mine").job_id for r in (request, request, respelled)}
    rig.engine.held.clear()
    first = rig.result("mine")
    assert (first.job_id, first.proof) == (job_id, stamps(request))
    assert rig.prove(request) == first
    assert len(rig.engine.started) == 1
    rig.close()
    for ask in (lambda rig: rig.prove(request), lambda rig: rig.result(job_id)):
        with closing(start()) as later:
            assert ask(later).proof == first.proof
            assert not later.engine.started


def test_queued_sealing_survives_a_restart(start):
    request = sample(Kind.SNAP)
    with closing(start(working=False)) as rig:
        job_id = rig.submit(request).job_id
    assert start().result(job_id).proof == stamps(request)


@BOTH_PATHS
def test_a_caller_that_hangs_up_loses_nothing(rig, kind):
    rig.engine.held.add(kind)
    call = rig.start_proving(sample(kind))
    until(lambda: rig.engine.started)
    call.cancel()
    rig.engine.held.clear()
    until(lambda: rig.client.GetStatus().total_proofs_completed)
    assert rig.prove(sample(kind)).proof == stamps(sample(kind))
    assert len(rig.engine.started) == 1


@pytest.mark.parametrize("kind", [*map(sealing, (Kind.POREP, Kind.SNAP)), Kind.WPOST, Kind.WINNING])
def test_defect_2_bad_input_of_every_kind_fails_before_proving_and_is_saved(rig, kind):
    request = sample(kind)
    if kind is Kind.POREP:
        bad = replace(request, miner_id=1001)
    else:
        first = bytearray(request.payloads[0])
        first[-200] ^= 1
        bad = replace(request, payloads=(bytes(first), *request.payloads[1:]))
    result = rig.prove(bad)
    assert (result.status, result.proof, rig.engine.started) == (FAILED, b"", [])
    assert until(lambda: rig.jobs.ledger.find(result.job_id)).error == result.error_message
    assert rig.jobs.request(result.job_id).payloads == bad.payloads
    assert rig.prove(request).status == COMPLETED


@pytest.mark.parametrize("name", [sealing("snap-8m"), "wpost-512m", "winning-32g", "winning-64g"])
def test_defect_3_the_size_comes_from_the_payload(rig, name):
    request = make_sample(spec_named(name), 0, 1)
    result = rig.prove(replace(request, registered_proof=None), sector_size=32 << 30)
    assert result.proof == stamps(request)
    assert until(lambda: rig.jobs.ledger.find(result.job_id)).circuit == name


@pytest.mark.slow
def test_defect_4_non_interactive_porep_is_a_job_of_all_its_partitions(rig):
    job = rig.jobs.ledger.state(rig.prove(golden_request("porep-2k-ni-a")).job_id)
    assert (job.status, job.circuit, job.partitions) == ("completed", "porep-2k-ni", 13)


def test_defect_5_a_window_post_request_is_one_partition(rig):
    request = sample(Kind.WPOST)
    assert rig.prove(request, partition_index=7).proof == stamps(request)
    assert "no vanilla proof" in rig.prove(replace(request, payloads=())).error_message
    assert "one partition of at most 2" in rig.prove(golden_request("wpost-2k")).error_message


@pytest.mark.slow
def test_defect_6_full_queues_leave_the_higher_kinds_their_room(start):
    rig = start(max_queued_jobs=2)
    rig.engine.held |= {Kind.POREP, Kind.SNAP, Kind.WPOST}
    for kind, same_lane in ((Kind.SNAP, Kind.POREP), (Kind.WPOST, Kind.WPOST)):
        places = [rig.submit(sample(kind, seed)).queue_position for seed in (0, 1, 0)]
        assert places == [0, 1, 0]
        assert refusal(rig.prove, sample(same_lane, 2)).startswith("RESOURCE_EXHAUSTED")
    assert rig.prove(sample(Kind.WINNING)).status == COMPLETED
    assert rig.metrics()['cuzk_requests_rejected_total{proof_kind="porep_c2"}'] == 1
    rig.engine.held.clear()
    assert [rig.prove(sample(Kind.SNAP, seed)).status for seed in range(3)] == [COMPLETED] * 3


def test_the_queue_is_bounded_in_bytes(start):
    rig = start(max_queued_bytes=len(sample(Kind.POREP).payloads[0]) * 3 // 2, working=False)
    rig.submit(sample(Kind.POREP))
    assert "max_queued_bytes" in refusal(rig.submit, sample(Kind.POREP, 1))
    assert rig.prove(sample(Kind.WPOST)).status == COMPLETED


@BOTH_PATHS
def test_defect_7_time_outs_and_cancelling_work(rig, kind):
    rig.engine.held.add(kind)
    job_id = rig.submit(sample(kind)).job_id
    until(lambda: rig.engine.started)
    assert rig.result(job_id, timeout_ms=20).status == TIMEOUT
    assert rig.client.CancelProof(job_id=job_id).was_running
    assert rig.result(job_id).status == CANCELLED
    assert not rig.client.CancelProof(job_id=job_id).was_running
    assert not rig.client.CancelProof(job_id="nobody's").was_running

    rig.client.CancelProof(job_id=rig.submit(sample(kind)).job_id)
    again = rig.submit(sample(kind)).job_id  # While the last is still stopping.
    rig.engine.held.clear()
    assert rig.result(again).proof == stamps(sample(kind))


@BOTH_PATHS
def test_defect_7_an_abandoned_job_stops(start, kind):
    rig = start(abandon_after="300ms")
    rig.engine.held.add(kind)
    call = rig.start_proving(sample(kind), request_id="abandoned")
    until(lambda: rig.engine.started)
    wanted = rig.submit(sample(kind, 1)).job_id
    call.cancel()
    until(lambda: sum(rig.queues()[kind]) == 1)
    assert rig.result("abandoned").status == CANCELLED
    rig.engine.held.clear()
    assert rig.result(wanted).status == COMPLETED


def test_defect_7_few_results_stay_in_memory(rig, monkeypatch):
    monkeypatch.setattr(broker, "KEPT_RESULTS", 3)
    results = [rig.prove(sample(Kind.WPOST, n), request_id=f"r{n}") for n in range(6)]
    assert refusal(rig.result, "r0").startswith("NOT_FOUND")
    until(lambda: rig.jobs.ledger.find(results[0].job_id))
    assert rig.result(results[0].job_id).proof == results[0].proof


@pytest.mark.slow
def test_defect_8_status_counts_every_unfinished_job(start):
    rig = start(concurrent_jobs=1)
    assert rig.queues() == dict.fromkeys(Kind, (0, 0))
    rig.engine.held |= set(Kind)
    for kind in (Kind.POREP, Kind.SNAP, Kind.WPOST):
        rig.submit(sample(kind))
    other = sample(Kind.POREP, 1)
    rig.worker.submit(other, load_statement(other))  # As the inbox would.
    until(lambda: len(rig.engine.started) == 2)
    assert list(rig.queues().values()) == [(1, 1), (1, 0), (0, 1), (0, 0)]
    assert (rig.metrics()["cuzk_queue_depth"], rig.metrics()["cuzk_running_jobs"]) == (2, 2)


@pytest.mark.slow
def test_defect_11_draining_answers_accepted_calls_and_new_posts(rig):
    kinds = (Kind.POREP, Kind.WPOST)
    rig.engine.held |= set(kinds)
    calls = [rig.start_proving(sample(kind)) for kind in kinds]
    until(lambda: len(rig.engine.started) == 2)
    drained = rig.server.drain()
    assert rig.prove(sample(Kind.WINNING)).status == COMPLETED
    assert not drained.done()
    rig.engine.held.clear()
    drained.result(60)
    assert [call.result().result.status for call in calls] == [COMPLETED] * 2


def test_draining_does_not_wait_for_ever_on_sealing(start):
    rig = start(working=False, drain_timeout="100ms")
    job_id = rig.submit(sample(Kind.POREP)).job_id
    rig.server.drain().result(60)
    assert rig.jobs.ledger.state(job_id).status == "queued"


def test_post_needs_no_worker_and_is_recorded_once_the_database_is_unlocked(start):
    rig = start(working=False)
    [path] = rig.settings.engine.home.glob("ledger.*[be3]")
    with closing(sqlite3.connect(path, isolation_level=None)) as other:
        other.execute("BEGIN EXCLUSIVE")
        results = [rig.prove(sample(kind)) for kind in (Kind.WPOST, Kind.WINNING)]
        assert [result.status for result in results] == [COMPLETED] * 2
        assert other.execute("SELECT count(*) FROM jobs").fetchone() == (0,)
    for result in results:
        assert until(lambda r=result: rig.jobs.ledger.find(r.job_id)).proof == result.proof


def test_post_does_not_wait_for_a_database_that_hangs(start, monkeypatch):
    rig, back = start(working=False), threading.Event()
    for access in ("read", "write"):
        monkeypatch.setattr(rig.jobs.database, access, lambda *_: back.wait() and None)
    try:
        assert {rig.prove(sample(Kind.WINNING, seed)).status for seed in range(6)} == {COMPLETED}
        assert rig.client.GetStatus().total_proofs_completed == 6
    finally:
        back.set()


def test_a_full_disk_fails_sealing_clearly_and_spares_post(start, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    rig = start(working=False)
    monkeypatch.setattr(recorder, "TRIES", 1)
    with monkeypatch.context() as patch:
        patch.setattr(rig.jobs.database, "write", full)
        assert rig.prove(sample(Kind.WPOST)).status == COMPLETED
        assert "No space left" in rig.prove(sample(Kind.POREP)).error_message
        until(lambda: rig.metrics()["cuzk_unrecorded_runs_total"] == 2)


@BOTH_PATHS
def test_a_failed_job_runs_again_when_asked_again(rig, kind):
    rig.engine.faults[kind].append(DeviceError("the card hiccuped"))
    failed = rig.prove(sample(kind))
    assert (failed.status, failed.error_message) == (FAILED, "the card hiccuped")
    assert rig.prove(sample(kind)).status == COMPLETED
    status = rig.client.GetStatus()
    assert (status.total_proofs_completed, status.total_proofs_failed) == (1, 1)


@pytest.mark.slow
def test_a_job_that_the_operator_retries_can_be_awaited_again(rig):
    rig.engine.faults[Kind.SNAP].append(DeviceError("the card hiccuped"))
    job_id = rig.prove(sample(Kind.SNAP)).job_id
    assert rig.result(job_id).status == FAILED
    rig.jobs.ledger.retry(job_id)
    assert rig.result(job_id).proof == stamps(sample(Kind.SNAP))


def test_a_lost_device_ends_the_process(rig):
    rig.engine.faults[Kind.WINNING].append(lost := DeviceLostError("the context is gone"))
    assert rig.prove(sample(Kind.WINNING)).status == FAILED
    assert rig.failure.result(60) is lost


@pytest.mark.slow
def test_ten_unruly_clients_lose_nothing_and_get_only_their_own_proofs(rig):
    rig.engine.seconds = 0.02
    requests = [sample(kind, seed) for kind in Kind for seed in range(15)]
    proofs = list(map(stamps, requests))

    def send(client, submit, manner):
        if manner == "prove":
            return client.Prove(submit=submit).result
        if manner == "drop":
            with Client(rig.server.address) as brief, suppress(grpc.RpcError):
                brief.stub("Prove")(pb.ProveRequest(submit=submit), timeout=0.02)
            return send(client, submit, "prove")
        job_id = client.stub("SubmitProof")(submit).job_id
        if manner == "cancel":
            client.CancelProof(job_id=job_id)
        return client.AwaitProof(job_id=job_id)

    def client_of(seed):
        chance, asked = random.Random(seed), []
        with Client(rig.server.address) as client:
            for _ in range(20):
                asked.append(n := chance.randrange(len(requests)))
                submit = submission(requests[n], request_id=f"id-{chance.randrange(3)}")
                result = send(client, submit, chance.choice(["prove", "await", "cancel", "drop"]))
                while result.status == CANCELLED:
                    assert not result.proof
                    result = send(client, submit, "prove")
                assert (result.status, result.proof) == (COMPLETED, proofs[n])
        return asked

    with ThreadPoolExecutor(10) as pool:
        asked = {n for sent in pool.map(client_of, range(10)) for n in sent}
    started = len(rig.engine.started)
    assert all(rig.prove(requests[n]).proof == proofs[n] for n in asked)
    assert len(rig.engine.started) == started
    assert rig.queues() == dict.fromkeys(Kind, (0, 0))
    metrics = rig.metrics()
    assert (metrics["cuzk_proofs_completed_total"], metrics["cuzk_proofs_failed_total"]) == (
        len(asked),
        0,
    )
    assert not any(size for name, size in metrics.items() if name.startswith("cuzk_queue_bytes"))
