"""The service and its commands on the real engine."""

import json
import re
import shutil
from dataclasses import replace

import grpc
import pytest

from cuzk import cli, host
from cuzk.cli.cuzk_bench import main as bench
from cuzk.engine import Engine, EngineSettings
from cuzk.filecoin.by_kind import load_statement, make_sample
from cuzk.filecoin.registry import Kind, spec_named
from cuzk.filecoin.request import write_request
from cuzk.groth16 import prove as groth16
from cuzk.groth16.verify import verify_proof
from cuzk.settings import load_settings
from tests.golden_cases import CASES, golden_request
from tests.rpc.rig import FAILED, sample
from tests.servers import until


@pytest.fixture
def real(start, wpost_params):
    flags = {"params": wpost_params, "test_params": True, "backend": "cpu"}
    return lambda **more: start(Engine, **flags | more)


def verifies(rig, request, proof):
    statement = load_statement(request)
    vk = rig.engine.keys.verifying_key(statement.spec)
    return verify_proof(vk, proof, statement.public_inputs(0))


@pytest.mark.slow
def test_defect_1_a_deadlines_three_partitions_each_get_a_valid_proof(real):
    rig, deadline = real(), golden_request("wpost-2k")
    requests = [replace(deadline, payloads=deadline.payloads[at : at + 2]) for at in (0, 2, 4)]
    calls = [rig.start_proving(request, request_id="wdpost-1000-0-[1 2]") for request in requests]
    results = [call.result().result for call in calls]
    assert [[verifies(rig, r, result.proof) for result in results] for r in requests] == [
        [True, False, False],
        [False, True, False],
        [False, False, True],
    ]
    assert all(0 < result.gpu_compute_ms <= result.total_ms for result in results)


def test_defect_2_a_wrong_post_proof_is_never_returned(real, monkeypatch):
    rig, assemble, faults = real(), groth16.assemble, [1, 1, 1]

    def swap_a_and_c(*sums):
        proof = assemble(*sums)
        return proof[144:] + proof[48:144] + proof[:48] if faults and faults.pop() else proof

    monkeypatch.setattr(groth16, "assemble", swap_a_and_c)
    failed = rig.prove(sample(Kind.WPOST))
    assert (failed.status, failed.proof) == (FAILED, b"")
    assert verifies(rig, sample(Kind.WPOST), rig.prove(sample(Kind.WPOST)).proof)
    assert rig.metrics()['cuzk_verification_failures_total{proof_kind="window_post"}'] == 3


def test_defect_3_a_size_without_a_key_is_refused_by_name(real):
    result = real().prove(make_sample(spec_named("winning-64g")))
    assert result.status == FAILED
    assert "no key for winning-64g" in result.error_message


@pytest.mark.slow
def test_defects_6_and_7_winning_post_is_warm_and_keys_can_be_evicted(
    real, wpost_params, tmp_path, caplog
):
    keys = shutil.copytree(wpost_params, tmp_path / "both")
    with Engine(EngineSettings(params=keys, backend="cpu")) as engine:
        engine.generate_key(spec_named("winning-2k"))
    caplog.set_level("INFO", "cuzk")
    client = real(params=keys).client
    assert "a trial of winning-2k took" in caplog.text

    def loaded():
        return {key.circuit_id: key.size_bytes for key in client.GetStatus().loaded_srs}

    assert list(loaded()) == ["winning-2k"]
    assert not client.PreloadSRS(circuit_id="wpost-2k").already_loaded
    assert client.PreloadSRS(circuit_id="wpost-2k").already_loaded
    size, evicted = loaded()["wpost-2k"], client.EvictSRS(circuit_id="wpost-2k")
    assert (evicted.was_loaded, evicted.freed_bytes) == (True, size)
    assert list(loaded()) == ["winning-2k"]
    assert not client.EvictSRS(circuit_id="wpost-2k").was_loaded
    with pytest.raises(grpc.RpcError, match="no key for snap-2k"):
        client.PreloadSRS(circuit_id="snap-2k")


def test_defect_9_auto_memory_honours_the_cgroup(tmp_path, monkeypatch):
    (tmp_path / "cgroup").write_text("0::/\n")
    (tmp_path / "memory.max").write_text(str(3 << 29))
    monkeypatch.setattr(host, "_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(host, "_CGROUPS", tmp_path)
    engine = load_settings({"total_budget": "auto", "safety_margin": "512MiB"}).engine
    assert engine.pinned_budget + engine.working_memory_budget == 1 << 30


def test_defect_9_a_job_above_the_device_s_memory_fails_at_once(real):
    result = real(vram="64KiB").prove(sample(Kind.WPOST))
    assert result.status == FAILED
    assert "cannot be proved here" in result.error_message


@pytest.mark.slow
def test_a_failed_request_is_replayed_once_its_cause_is_mended(
    real, wpost_params, tmp_path, capsys
):
    rig, request = real(params=tmp_path / "empty"), sample(Kind.WPOST)
    job_id = rig.prove(request).job_id
    assert "no key" in until(lambda: rig.jobs.ledger.find(job_id)).error
    replay = ["replay", job_id[:8], "--params", str(tmp_path / "empty"), "--test-params", "--json"]
    assert cli.run(replay) == 2
    shutil.copytree(wpost_params, tmp_path / "empty")
    capsys.readouterr()
    assert cli.run([*replay, "--backend", "cpu"]) == 0
    assert verifies(rig, request, bytes.fromhex(json.loads(capsys.readouterr().out)["proof"]))


@pytest.mark.slow
def test_cuzk_bench_speaks_as_upstreams_does(real, tmp_path, capsys):
    rig, request = real(), sample(Kind.WPOST)
    address = ["--addr", f"http://{rig.server.address}"]
    vanilla = ["--vanilla", str(tmp_path / "vanilla.json")]
    write_request(request, vanilla[1])

    def run(*words, code=0):
        assert bench.run(words) == code
        return "".join(capsys.readouterr())

    assert "wpost-2k loaded in" in run(*address, "preload", "-c", "wpost-2k")
    single = run("single", "-t", "window-post", *vanilla, *address)
    assert re.search(
        r"^timings:   total=\d+ ms \(queue=\d+ ms, srs=\d+ ms, synth=\d+ ms, gpu=\d+ ms\)$",
        single,
        re.M,
    )
    assert verifies(rig, request, bytes.fromhex(re.search(r"hex: (\w+)", single)[1]))
    assert "completed:     2" in run(
        *address, "batch", "-t", "wpost", *vanilla, "-c", "2", "-j", "2"
    )
    assert "proofs completed: 3" in run("status", *address)
    assert "cuzk_proofs_completed_total 3" in run("metrics", *address)
    wrong = ["--randomness", "01" * 32]
    assert "status:    FAILED" in run(*address, "single", "-t", "wpost", *vanilla, *wrong, code=1)
    assert "--c1 or --vanilla" in run(*address, "single", "-t", "porep", code=2)
    assert "circuits=1" in run("synth-only", "--c1", str(CASES / "porep-2k-a/c1.lotus-bench.json"))
