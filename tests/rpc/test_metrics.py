import json
import re
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import httpx
from prometheus_client.parser import text_string_to_metric_families

from cuzk.engine.status import EngineStatus
from cuzk.errors import DeviceError, InvalidProofError
from cuzk.filecoin.registry import Kind
from cuzk.service.grpc.schema import pb
from cuzk.service.web.metrics import Load, Metrics
from cuzk.storage.errors import StorageError
from cuzk.storage.ledger import rows
from cuzk.storage.ledger.records import DirectRun, JobFacts
from tests.rpc.rig import sample
from tests.servers import until

DOCKER = Path(__file__).parents[2] / "docker"


def test_upstreams_names_count_both_paths(rig):
    rig.engine.faults[Kind.SNAP].append(DeviceError("once"))
    rig.engine.faults[Kind.WPOST].append(InvalidProofError("twice running"))
    for kind in (Kind.SNAP, Kind.SNAP, Kind.SNAP, Kind.WPOST, Kind.WINNING):
        rig.prove(sample(kind))
    until(lambda: rig.metrics()['cuzk_retries_total{proof_kind="snap_update"}'])
    expected = {
        "cuzk_proofs_completed_total": 2,
        "cuzk_proofs_failed_total": 2,
        'cuzk_proofs_completed{proof_kind="snap_update"}': 1,
        'cuzk_proofs_completed{proof_kind="porep_c2"}': 0,
        'cuzk_proofs_failed{proof_kind="window_post"}': 1,
        'cuzk_proof_duration_seconds_count{proof_kind="winning_post"}': 1,
        'cuzk_verification_failures_total{proof_kind="window_post"}': 1,
        'cuzk_stage_duration_seconds_count{proof_kind="snap_update",stage="ntt_msm"}': 1,
        'cuzk_stage_duration_seconds_count{proof_kind="winning_post",stage="synthesis"}': 1,
        "cuzk_queue_depth": 0,
        "cuzk_running_jobs": 0,
        "cuzk_gpu_workers": 0,
    }
    metrics = rig.metrics()
    assert {name: metrics.get(name) for name in expected} == expected
    assert metrics['cuzk_proof_duration_seconds_sum{proof_kind="snap_update"}'] > 0
    assert "cuzk_uptime_seconds" in metrics


def test_defect_12_durations_keep_adding_up_after_a_thousand_proofs():
    metrics = Metrics()
    run = DirectRun(received_at=0, finished_at=2, proof=b"proof")
    for _ in range(1500):
        metrics.count_direct(run.state(JobFacts(content_digest="", kind="winning")), ())
    text = metrics.text(Load(pb.GetStatusResponse(), {}, 0))
    assert 'cuzk_proof_duration_seconds_count{proof_kind="winning_post"} 1500.0' in text
    assert 'cuzk_proof_duration_seconds_sum{proof_kind="winning_post"} 3000.0' in text


def test_a_backlog_is_counted_once_and_without_loading_its_jobs(start, monkeypatch):
    rig = start(working=False)
    rig.submit(sample(Kind.SNAP))
    for content in "ab":
        rig.jobs.ledger.enqueue(JobFacts(content_digest=content, kind="snap"), ("reference", 1))
    monkeypatch.setattr(rows, "job_state", None)
    assert rig.queues()[Kind.SNAP] == (3, 0) and rig.metrics()["cuzk_queue_depth"] == 3


def test_a_failed_post_is_an_incident_even_if_its_request_cannot_be_saved(rig, monkeypatch):
    monkeypatch.setattr(rig.jobs.store, "put_request", Mock(side_effect=StorageError("no space")))
    rig.prove(replace(sample(Kind.WPOST), payloads=(b"junk",)))
    until(lambda: rig.metrics()['cuzk_incidents_total{kind="post_failed"}'] == 1)


def test_falling_back_to_the_cpu_is_shown(rig, monkeypatch):
    monkeypatch.setattr(rig.engine, "status", lambda: EngineStatus((), (), 0, 0, {"porep": 2}))
    assert rig.metrics()['cuzk_cpu_fallbacks_total{proof_kind="porep_c2"}'] == 2


def test_http_serves_every_metric_that_the_dashboard_and_alerts_use(start):
    rig = start(metrics_listen="127.0.0.1:0")
    rig.prove(sample(Kind.WPOST))
    with httpx.Client(base_url=f"http://{rig.server.metrics_address}") as web:
        families = list(text_string_to_metric_families(web.get("/metrics").text))
        assert len(web.get("/status").json()["queues"]) == 4
        assert web.get("/nothing").status_code == 404
    offered = {f.name for f in families} | {s.name for f in families for s in f.samples}
    offered |= {f"{f.name}_total" for f in families if f.type == "counter"}  # It has no card.
    dashboard = json.loads((DOCKER / "grafana-dashboard.json").read_text())
    for text in (str(dashboard["panels"]), (DOCKER / "prometheus-alerts.yml").read_text()):
        assert set() < set(re.findall(r"cuzk_\w+", text)) <= offered
