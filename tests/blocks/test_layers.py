"""PoSt through a damaged ledger, store and Prefect, through a drain, and what readiness says."""

import socket
import time
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import grpc
import httpx
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from cuzk import cli
from cuzk.errors import CuzkError, DeviceError, KeyFileError
from cuzk.filecoin.registry import Kind
from cuzk.incidents import listening
from cuzk.keys.store import ListedKey
from cuzk.service import layers, without_prefect
from cuzk.service.grpc import lanes
from cuzk.service.grpc.client import submission
from tests.rpc import conftest
from tests.rpc.rig import COMPLETED, NoPrefect, sample, stamps
from tests.servers import until


def page(rig, path, **options):
    url = f"http://{rig.server.metrics_address}{path}"
    return httpx.get(url, trust_env=False, verify=False, **options)


def is_healthy(rig):
    health = health_pb2_grpc.HealthStub(rig.client.channel)
    answer = health.Check(health_pb2.HealthCheckRequest())
    return answer.status == answer.SERVING


def test_post_needs_no_ledger_store_or_prefect_and_sealing_no_prefect(start, tmp_path, monkeypatch):
    monkeypatch.setattr(layers, "FIRST_PAUSE_SECONDS", 0.1)
    monkeypatch.setattr(without_prefect, "TICK_SECONDS", 0.1)
    monkeypatch.setattr(NoPrefect, "__init__", Mock(side_effect=CuzkError("Prefect is damaged")))
    monkeypatch.setattr("cuzk.service.service.PrefectServer", NoPrefect)
    (home := tmp_path / "home").mkdir()
    for name in ("ledger.db", "store"):
        (home / name).write_text("junk" * 1000)
    with listening((heard := []).append):
        rig = start(working=False, required="winning-2k,snap-2k")
    assert {"the ledger", "the store", "Prefect's server"} <= {each.subject for each in heard}
    assert rig.prove(post := sample(Kind.WINNING)).proof == stamps(post)
    assert "damaged" in rig.prove(sector := sample(Kind.SNAP)).error_message
    answer = page(rig, "/ready")
    assert answer.status_code == 503 and "snap-2k cannot be proved: the ledger" in answer.text
    assert page(rig, "/ready?kind=winning").is_success and page(rig, "/live").is_success
    assert not is_healthy(rig)

    for name in ("ledger.db", "store"):
        (home / name).unlink()
    assert rig.prove(sector).proof == stamps(sector)
    rig.service.readiness.check_storage()
    assert page(rig, "/ready").is_success and is_healthy(rig)
    until(lambda: rig.metrics()['cuzk_incidents_total{kind="ledger_failed"}'])


def test_ready_means_that_the_required_circuits_can_be_proved(start, monkeypatch, capsys):
    monkeypatch.setattr("cuzk.flows.runtime.server.answers", lambda _: True)
    monkeypatch.setattr(NoPrefect, "ui_url", "http://prefect.invalid")
    rig = start(working=False, required="winning-2k")
    readiness, find_key = rig.service.readiness, rig.engine.find_key

    def assert_ready(fault=None):
        answer = page(rig, "/ready")
        assert answer.status_code == (503 if fault else 200) and (fault or "ready") in answer.text
        assert is_healthy(rig) == (not fault) and page(rig, "/live").is_success
        assert cli.run(["status", "--check"]) == bool(fault)
        assert (fault or ": ready") in capsys.readouterr().out

    assert_ready()
    rig.engine.find_key = Mock(side_effect=KeyFileError("the key is gone"))
    readiness.check_keys()
    assert_ready("winning-2k cannot be proved: the key is gone")
    rig.engine.find_key = find_key
    readiness.check_keys()
    rig.engine.faults[Kind.WINNING].append(DeviceError("Xid 79"))
    readiness.run_trials()
    assert_ready("Xid 79")
    readiness.run_trials()
    assert_ready()
    assert rig.metrics()["cuzk_proofs_completed_total"] == 0
    assert rig.metrics()["cuzk_proofs_failed_total"] == 0
    assert page(rig, "/ready", headers={"Host": "example.com"}).status_code == 403
    assert page(rig, "/ready?kind=block").status_code == 400


def test_the_default_http_port_gives_way_and_a_host_with_no_key_says_so(start, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        with pytest.raises(CuzkError, match="metrics_listen"):
            start(working=False, metrics_listen=address)
        load = conftest.load_settings
        monkeypatch.setattr(
            conftest, "load_settings", lambda given: replace(load(given), metrics_listen=address)
        )
        monkeypatch.setattr("cuzk.service.readiness.log", log := Mock())
        rig = start(working=False)
    assert rig.server.metrics_address != address
    assert rig.addresses["metrics"] == f"http://{rig.server.metrics_address}/metrics"
    assert "cannot win a block" in log.warning.call_args.args[0]
    assert page(rig, "/ready").is_success
    assert "no winning key" in page(rig, "/ready?kind=winning").text
    assert "no wpost key" in page(rig, "/ready?kind=wpost").text
    rig.engine.keys.list = lambda: [ListedKey("wpost-2k", Path("a.params"), 1, True, None)]
    rig.service.readiness.list_keys()
    assert page(rig, "/ready?kind=wpost").is_success


def test_a_drain_answers_post_to_the_end_and_holds_sealing(start):
    rig = start(working=False)
    rig.server.drain().result(30)
    held = rig.start_proving(sample(Kind.SNAP))
    assert rig.prove(sample(Kind.WINNING)).status == COMPLETED
    rig.engine.held.add(Kind.WPOST)
    last = rig.start_proving(sample(Kind.WPOST))
    until(lambda: len(rig.engine.started) == 2)
    ending = rig.server.answer_last_posts()
    assert rig.prove(sample(Kind.WINNING, 1)).status == COMPLETED
    assert not (held.done() or ending.done())
    rig.engine.held.clear()
    ending.result(30)
    assert last.result().result.status == COMPLETED
    assert held.exception(30).code() == grpc.StatusCode.UNAVAILABLE


def test_a_snap_waits_for_room_within_a_bound_and_a_refused_post_is_an_incident(start, monkeypatch):
    rig, snaps = start(working=False, max_queued_jobs=1), [sample(Kind.SNAP, n) for n in range(3)]
    size = sum(map(len, snaps[1].payloads))
    monkeypatch.setattr(lanes, "MOST_WAITING_BYTES", size)
    first, lane = rig.submit(snaps[0]).job_id, rig.server._broker.lanes["sealing"]
    waiting = rig.client.stub("SubmitProof").future(submission(snaps[1]))
    until(lambda: lane._waiting_bytes)
    with pytest.raises(grpc.RpcError, match="max_queued_jobs"):
        rig.submit(snaps[2])
    time.sleep(0.1)
    assert not waiting.done()
    rig.client.CancelProof(job_id=first)
    assert rig.jobs.ledger.state(waiting.result(30).job_id).status == "queued"

    rig.engine.held.add(Kind.WINNING)
    rig.submit(sample(Kind.WINNING))
    with listening((heard := []).append), pytest.raises(grpc.RpcError):
        rig.prove(sample(Kind.WINNING, 1))
    assert [each.kind for each in heard] == ["post_failed"]
