"""Every release's home must open in every later one. freeze.py says what a folder holds."""

import gc
import json
import shutil
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

from cuzk import migrations
from cuzk.flows.runtime.launcher import Launcher
from cuzk.pipeline import Stage
from cuzk.settings import load_settings
from cuzk.settings.show import public_values
from cuzk.storage.ledger.models import Status
from tests.engine.conftest import GOLDEN
from tests.release.outputs import outputs
from tests.release.stages import run_stages

RELEASES = sorted(Path(__file__).with_name("stored").iterdir())


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request, tmp_path):
    """Unpacks the release's home where `command` runs, and gives its folder."""
    with tarfile.open(request.param / "home.tar.gz") as archive:
        archive.extractall(tmp_path / "home", filter="data")
    return request.param


@pytest.fixture
def home(release, wpost_params, tmp_path):
    """The release's home, with the key that its jobs are for."""
    return shutil.copytree(wpost_params, tmp_path / "home/test-params").parent


def keeps(now, then):
    """Later releases may add keys."""
    if isinstance(then, dict):
        return all(name in now and keeps(now[name], value) for name, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(keeps, now, then))
    return now == then


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_its_history_and_settings_read_as_they_did(release, command, tmp_path):
    expected = json.loads((release / "expected.json").read_text())
    for job_id, shown in expected["jobs"].items():
        code, found = command("history", job_id)
        assert code == 0 and keeps(found, shown), found
    settings = load_settings({}, tmp_path / "home/config.toml")
    assert keeps(public_values(settings), expected["settings"]) and not settings.ignored


def test_its_unfinished_job_resumes_from_its_checkpoint(home, command):
    jobs = {job["status"]: job for job in command("history")[1]}
    assert command("retry", jobs["failed"]["job_id"])[0] == 0
    with Launcher(load_settings({"home": home}), use_service=False) as prover:
        state = run_stages(prover, prover.jobs.ledger.state(jobs["failed"]["job_id"]))
        assert state.status == Status.COMPLETED
        assert prover.jobs.request(jobs["queued"]["job_id"]).miner_id == 1000
    stages = [task["stage"] for task in command("history", state.job_id)[1]["tasks"]]
    assert stages.count(Stage.SYNTHESIS) == stages.count(Stage.B_G2) == 1


def test_every_command_still_prints_the_keys_that_it_did(release, home):
    assert not set((release / "outputs.txt").read_text().splitlines()) - set(outputs(home))


def newer_ledger(home):
    with closing(sqlite3.connect(home / "ledger.db")) as ledger, ledger:
        ledger.execute(f"UPDATE {migrations.VERSION_TABLE} SET version_num = '9999'")


def newer_store(home):
    root = json.loads((home / "store/zarr.json").read_text())
    root["attributes"]["cuzk_store"] = 9999
    (home / "store/zarr.json").write_text(json.dumps(root))


def newer_config(home):
    (home / "config.toml").write_text("version = 9999\n")


@pytest.mark.parametrize("make_newer", [newer_ledger, newer_store, newer_config])
def test_a_newer_one_is_refused_untouched(release, command, tmp_path, make_newer):
    home, sample = tmp_path / "home", tmp_path / "sample.json"
    assert command("sample", "wpost-2k", "--seed", 99, "-o", sample)[0] == 0
    assert command("history")[0] == 0  # Brings the rest up to date.
    make_newer(home)
    gc.collect()  # Closes the last command's ledger.
    before = contents(home)
    code, said = command("submit", sample, "--params", GOLDEN / "params")
    assert code == 2 and "newer" in said["error"] and "9999" in said["error"]
    gc.collect()
    assert contents(home) == before
