import time
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from cuzk import cli
from cuzk.cli.jobs import watching
from cuzk.errors import KeyFileError
from cuzk.filecoin.registry import Kind
from cuzk.service.web import metrics
from cuzk.version import version
from tests.overview.scene import busy_service
from tests.rpc.rig import sample
from tests.servers import until


def test_watch_shows_the_essentials_until_ctrl_c(start, monkeypatch, capsys):
    sleep = Mock(side_effect=[None, KeyboardInterrupt])
    monkeypatch.setattr(watching, "time", SimpleNamespace(sleep=sleep, time=time.time))
    with busy_service(start, monkeypatch, label="[red]night\x1b[2J"):
        capsys.readouterr()
        assert cli.run(["status", "--watch"]) == 0
    shown = capsys.readouterr().out
    for text in "beta card 0", "684 of 700 W", "4 of 10", "[red]night\\x1b[2J", "4.10 s":
        assert shown.count(text) == 2, shown
    assert cli.run(["status", "--watch", "--json"]) == 2


def test_metrics_give_the_build_readiness_forecast_miners_and_cards(start, monkeypatch):
    monkeypatch.setattr(metrics, "MOST_MINERS", 1)
    with busy_service(start, monkeypatch) as (rig, card):
        card.errors = 3, 1
        rig.prove(sample(Kind.WINNING))
        rig.client.Prove(submit={"proof_kind": 3, "miner_id": 7, "vanilla_proofs": [b"junk"]})
        until(lambda: rig.metrics()['cuzk_gpu_memory_errors_total{gpu="0",kind="corrected"}'])
        found = rig.metrics()
        rig.engine.find_key = Mock(side_effect=KeyFileError("it is gone"))
        rig.service.readiness.check_keys()
        later = rig.metrics()
    build = f'cuzk_build_info{{backend="cuda",kernels="0123456789abcdef",version="{version()}"}}'
    last = 'cuzk_last_success_timestamp_seconds{{proof_kind="{}"}}'.format
    expected = {
        build: 1,
        "cuzk_ready": 1,
        "cuzk_late_jobs": 0,
        'cuzk_miner_proofs_total{miner="f01000",proof_kind="winning_post",status="completed"}': 1,
        'cuzk_miner_proofs_total{miner="other",proof_kind="window_post",status="failed"}': 1,
        last("winning_post"): pytest.approx(time.time(), abs=300),
        last("window_post"): pytest.approx(time.time() - 1500, abs=300),
        last("snap_update"): None,
        'cuzk_gpu_temperature_celsius{gpu="0"}': 64,
        'cuzk_gpu_power_watts{gpu="0"}': 684,
        'cuzk_gpu_clock_hertz{gpu="0"}': 1755e6,
        'cuzk_gpu_throttled{gpu="0",reason="power"}': 1,
        'cuzk_gpu_throttled{gpu="0",reason="temperature"}': 0,
        'cuzk_gpu_memory_errors_total{gpu="0",kind="uncorrected"}': 1,
        'cuzk_gpu_other_processes{gpu="0"}': 0,
    }
    assert {name: found.get(name) for name in expected} == expected
    assert found["cuzk_backlog_eta_seconds"] > 0 < found['cuzk_gpu_energy_joules_total{gpu="0"}']
    assert later["cuzk_ready"] == later['cuzk_post_ready{proof_kind="winning_post"}'] == 0
