"""Commands that need no Prefect server."""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from cuzk import cli
from tests.golden_cases import CASES, golden_expected, golden_files

ROOT = Path(__file__).parent.parent.parent
PACKAGES = ("flows", "tasks", "storage", "migrations")
POREP = CASES / "porep-2k-a"


@pytest.fixture
def home(make_home):
    return make_home()


def request_flags(name):
    case = golden_expected(name)
    kind = name.partition("-")[0]
    flags = ["--type", kind, "--miner-id", case["miner_id"]]
    flags += ["--sector-num", case["sector_number"]] if kind == "porep" else []
    for key in ("randomness", "comm_r_old", "comm_r_new", "comm_d_new"):
        flags += [f"--{key.replace('_', '-')}", case[key]] if key in case else []
    return [*golden_files(name), *flags]


@pytest.mark.parametrize("name", ["porep-2k-a", "snap-2k", "wpost-2k", "winning-2k"])
def test_circuit_and_synth_spell_the_golden_values(home, name):
    expected = golden_expected(name)["partitions"]
    found = home.run("synth", *request_flags(name))
    assert [(each["W"], each["public_inputs"]) for each in found["partitions"]] == [
        (each["W"], each["public_inputs"]) for each in expected
    ]
    circuit = home.run("circuit", found["circuit"])
    assert circuit["cache_name"] == golden_expected(name)["cache_name"]
    for key in ("inputs", "aux", "constraints", "F_A", "F_B", "F_C"):
        assert circuit[key] == expected[0][key]


def test_verify_takes_the_references_proof_and_only_that(home, tmp_path):
    proof, path = (POREP / "proof.bin").read_bytes(), tmp_path / "proof"
    keys = ["--params", CASES.parent / "params", "--proof", path]
    for spelling in (proof, f"0x{proof.hex().upper()}\r\n".encode(), proof.hex().encode("utf-16")):
        path.write_bytes(spelling)
        assert home.run("verify", POREP / "c1.json", *keys)["valid"]
    assert "partition 0" in home.run("verify", CASES / "porep-2k-b/c1.json", *keys, code=1)["error"]
    for wrong in (b"", proof[:-1], proof * 2, bytes(191) + b"\xff"):
        path.write_bytes(wrong)
        assert not home.run("verify", POREP / "c1.json", *keys, code=1)["valid"]


def test_the_direct_path_proves_afresh_and_is_recorded(home):
    path = home.sample(2)
    first, second = (home.run("prove", path, "--direct", "--label", "d") for _ in range(2))
    assert first["job_id"] == second["job_id"]
    assert first["proof"] != second["proof"]
    assert home.await_proof(first["job_id"], path)["timings_ms"] == second["timings_ms"]
    assert home.attempts(first["job_id"])["b_g2", 1] == ["completed"] * 2
    run = home.run("history", first["job_id"])["runs"][0]
    assert (run["label"], run["provenance"]["settings"]["backend"]) == ("d", "cpu")
    assert not (home.folder / "prefect").exists()


def test_the_direct_path_needs_no_ledger(home):
    (home.folder / "ledger.db").write_text("no database" * 100)
    assert home.run("prove", home.sample(), "--direct")["status"] == "completed"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["prove", CASES / "porep-2k-ni-a/c1.json"], "no key for porep-2k"),
        (["prove", POREP / "c1.json"], "no key for porep-2k"),
        (["prove", POREP / "c1.json", "--miner-id", "1"], "miner"),
        (["prove", POREP / "c1.json", "-o", POREP / "nowhere/proof"], "cannot write"),
        (["prove", POREP / "missing.json"], "missing.json"),
        (["prove", POREP / "c1.json", "--threads", "-1"], "--threads"),
        (["verify", POREP / "c1.json", "--proof", POREP], "it is a folder"),
        (["circuit", "porep-3k"], "porep-3k"),
        (["history", "abc"], "no job"),
        (["retry", "abc"], "no job"),
        (["status", "-o", "proof"], "needs a job"),
        (["serve", "--inbox", POREP / "c1.json"], "is not a folder"),
        (["cancel"], "give a job's id"),
        (["serve", "--inbox-schedule", "* * * * funday"], "cron"),
        (["worker"], "PREFECT_API_URL"),
    ],
)
def test_bad_usage_exits_2_naming_the_cause_before_any_server_starts(home, arguments, cause):
    assert cause in home.run(*arguments, code=2)["error"]
    assert not (home.folder / "prefect").exists()


def test_a_test_key_needs_its_flag(tmp_path, wpost_params, home, capsys):
    keys = ["--params", str(wpost_params), "--home", str(tmp_path), "--backend=cpu"]
    assert cli.run(["prove", str(home.sample()), *keys]) == 2
    assert "--test-params" in capsys.readouterr().err


def test_the_ui_is_not_put_on_a_taken_port(home):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        error = home.run("serve", "--ui-port", taken.getsockname()[1], code=2)["error"]
    assert "--ui-port" in error


@pytest.mark.parametrize("url", ["127.0.0.1:1", "http://127.0.0.1:x/api"])
def test_a_malformed_address_of_prefect_is_bad_usage(home, monkeypatch, url):
    monkeypatch.setenv("PREFECT_API_URL", url)
    assert "PREFECT_API_URL" in home.run("serve", code=2)["error"]


def test_options_may_come_first(home, capsys):
    assert cli.run(["--home", str(home.folder), "--json", "history"]) == 0
    assert json.loads(capsys.readouterr().out) == []
    assert home.run("--wait", "status")["jobs"] == home.run("--label", "status", "history") == []


def folder_of_namesakes(path):
    path.mkdir()
    for name in PACKAGES:
        (path / f"{name}.py").write_text(f"raise SystemExit('imported the wrong {name}')")
    return path


def test_a_users_script_imports_its_own_folders(tmp_path):
    for name in PACKAGES:  # With no __init__.py, they lose to any namesake on the path.
        (tmp_path / name).mkdir()
        (tmp_path / name / "mine.py").touch()
    script = tmp_path / "script.py"
    script.write_text("import cuzk.cli, " + ", ".join(f"{name}.mine" for name in PACKAGES))
    subprocess.run([sys.executable, script], check=True)


def test_the_users_own_modules_do_not_replace_ours(home, tmp_path):
    from cuzk.backends import _cpu

    # The layout of an installed wheel. With -S, an editable install's finder cannot help.
    site, folder = tmp_path / "site", folder_of_namesakes(tmp_path / "work")
    shutil.copytree(ROOT / "cuzk", site / "cuzk")
    shutil.copytree(Path(_cpu.__file__).parent.parent, site / "cuzk", dirs_exist_ok=True)
    path = os.pathsep.join(map(str, [folder, site, *sys.path]))
    result = subprocess.run(
        [sys.executable, "-S", "-m", "cuzk", "submit", home.sample()],
        cwd=folder,
        env=home.environment | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
    )
    assert "is queued" in result.stdout, result.stderr
