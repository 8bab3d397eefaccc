import json
import os
import secrets
import subprocess
import sys
import time

import pytest

from cuzk.cli.measuring import benchmark
from cuzk.engine import Engine
from cuzk.groth16 import prove
from cuzk.storage.history.trials import read_trials


@pytest.fixture
def keys(wpost_params):
    return "--params", str(wpost_params), "--test-params", "--backend", "cpu"


def in_a_process(*words, **environment):
    command = [sys.executable, "-m", "cuzk", *words, "--json"]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    assert done.returncode in (0, 1), done.stderr
    return done.returncode, json.loads(done.stdout)


def test_each_timed_proof_is_new_and_recorded(ledger, cuzk, keys, tmp_path):
    result = cuzk("bench", "wpost-2k", "--count", 2, "--direct", "--label", "mine", *keys, "--json")
    recorded = cuzk("history", "--runs", "--json")
    assert [job["job_id"] for job in recorded][::-1] == [job["job_id"] for job in result["jobs"]]
    assert len({job["job_id"] for job in recorded}) == 2
    assert {(job["label"], job["status"]) for job in recorded} == {("mine", "completed")}
    assert result["sustained_seconds"] >= min(result["seconds"]) - 1e-3
    phases = {row["phase"] for row in cuzk("history", "--by", "phase", "--json")}
    assert phases >= {
        "load",
        "synthesis",
        "rows",
        "ntt",
        "msm_h",
        "batch_add",
        "tail_msm",
        "verify",
    }
    assert not phases & {"key_load", "pin_abc"}
    assert not list(tmp_path.glob("bench-*"))


@pytest.mark.slow
def test_several_go_through_the_flow_at_once(ledger, cuzk, keys, prefect_url):
    shared = {"PREFECT_API_URL": prefect_url, "CUZK_WORK_POOL": secrets.token_hex(4)}
    code, result = in_a_process("bench", "wpost-2k", "--count=2", "--in-flight=2", *keys, **shared)
    assert code == 0 and all(job["flow_run_id"] for job in result["jobs"])
    assert max(j["received_at"] for j in result["jobs"]) < min(
        j["finished_at"] for j in result["jobs"]
    )
    assert {row["proofs"] for row in cuzk("history", "--by", "stage", "--json")} == {2}


def test_a_named_folders_test_key_needs_its_flag(ledger, cuzk, keys):
    assert "--test-params" in cuzk("bench", "wpost-2k", "--direct", *keys[:2], code=2)


def test_no_large_key_is_made_unasked(ledger, cuzk):
    assert "params generate porep-32g" in cuzk("bench", "porep-32g", "--direct", code=2)


def test_synthesis_alone_is_checked(ledger, cuzk, monkeypatch):
    result = cuzk("bench", "wpost-2k", "--only", "synthesis", "--count", 2, "--json")
    assert [each["partition"] for each in result["partitions"]] == [0, 0]
    honest = benchmark.synthesize

    def faulty(*arguments, **options):
        assignment = honest(*arguments, **options)
        assignment.elements[-1, 0] ^= 1
        return assignment

    monkeypatch.setattr(benchmark, "synthesize", faulty)
    failure = cuzk("bench", "wpost-2k", "--only", "synthesis", "--json", code=1)
    assert "partition 0 is wrong" in failure["error"]


@pytest.mark.parametrize("name", ["msm", "ntt"])
def test_primitives(ledger, cuzk, name):
    assert len(cuzk("bench", name, "--size", 6, "--backend", "cpu", "--json")["seconds"]) == 3


@pytest.mark.parametrize(
    "words",
    ["wpost-2k --size 9", "msm --only synthesis", "ntt --in-flight 2", "msm --size 99", "fft"],
)
def test_options_that_do_not_apply_are_refused(ledger, cuzk, words):
    assert "unexpected" not in cuzk("bench", *words.split(), "--backend", "cpu", code=2)


@pytest.mark.slow
def test_ab_runs_each_trial_under_its_settings(ledger, cuzk, keys, monkeypatch):
    seen, make_job = [], Engine.job

    def job(engine, statement):
        seen.append((engine.settings.pinning, engine.settings.window_bits))
        return make_job(engine, statement)

    monkeypatch.setattr(Engine, "job", job)
    words = "ab", "wpost-2k", "pinning=none", "--baseline", "window_bits=9", "--count", 1, *keys
    [effect] = cuzk(*words, "--json")["effects"]
    assert seen == [("once", 9)] * 2 + [("none", 9)] * 2  # Each load is followed by a warm-up.
    assert (effect["changes"], effect["verdict"]) == ({"pinning": "none"}, "too_few_runs")
    assert not any("key_load" in trial.phases for trial in read_trials(ledger, "ab", "wpost-2k"))
    assert cuzk("history", "--json") == []
    assert "at most 1" in cuzk(*words, "--partitions", 2, code=2)


@pytest.mark.long
def test_a_real_slowdown_is_a_regression_with_its_cause(ledger, cuzk, keys, monkeypatch):
    """The delay is several times what a busy host adds to a whole proof on one thread."""
    bench = "bench", "wpost-2k", "--direct", "--count", 6, "--threads", 1, *keys
    add_products = prove.add_products

    def slow_for_h(space, bases, vectors, totals, pick=None):
        time.sleep(0 if pick else 4)
        add_products(space, bases, vectors, totals, pick)

    cuzk(*bench, "--label", "usual")
    monkeypatch.setattr(prove, "add_products", slow_for_h)
    cuzk(*bench, "--label", "slow")
    [found] = cuzk("compare", "usual", "slow", "--json", code=1)["circuits"]
    assert found["verdict"] == "slower" and found["causes"][0] == "msm_h"
    assert cuzk("compare", "slow", "usual", "--json")["circuits"][0]["verdict"] == "faster"
