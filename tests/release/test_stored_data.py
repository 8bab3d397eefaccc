"""Every release's home must open in every later one. freeze.py says what a folder holds."""

import gc
import hashlib
import json
import shutil
import sqlite3
import tarfile
from contextlib import closing

import pytest

import cuzk
from cuzk import migrations
from cuzk.filecoin.circuits import build_circuit
from cuzk.flows.runtime.launcher import Launcher
from cuzk.jobs.jobs import Jobs
from cuzk.pipeline import Stage
from cuzk.settings import load_settings
from cuzk.settings.show import public_values
from cuzk.storage.ledger import pauses
from cuzk.storage.ledger.models import Status
from cuzk.storage.ledger.sectors import named_sectors
from cuzk.trace import Trace
from tests.engine.conftest import GOLDEN, golden_setup
from tests.engine.rig import TINY, sample, verifies
from tests.golden_aggregates import golden_sectors
from tests.groth16 import version_1
from tests.release import stored_home
from tests.release.outputs import outputs, slow_outputs
from tests.release.releases import RELEASES, lines_of
from tests.release.stages import run_stages


def of_releases(folders):
    return pytest.mark.parametrize("release", folders, indirect=True, ids=lambda each: each.name)


SLOW = pytest.mark.slow
every_release, since_aggregates = of_releases(RELEASES), of_releases(RELEASES[1:])
since_backups = of_releases(RELEASES[2:])


@pytest.fixture
def release(request, tmp_path):
    """Unpacks the release's home where `command` runs, and gives its folder."""
    with tarfile.open(request.param / "home.tar.gz") as archive:
        archive.extractall(tmp_path / "home", filter="data")
    return request.param


@pytest.fixture
def home(release, wpost_params, tmp_path):
    """The release's home, with the keys that its jobs are for."""
    stored_home.add_aggregation_keys(home := tmp_path / "home")
    shutil.copytree(wpost_params, home / "test-params", dirs_exist_ok=True)
    return home


def keeps(now, then):
    """Later releases may add keys."""
    if isinstance(then, dict):
        return all(name in now and keeps(now[name], value) for name, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(keeps, now, then))
    return now == then


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@every_release
def test_its_history_and_settings_read_as_they_did(release, command, tmp_path):
    expected = json.loads((release / "expected.json").read_text())
    for job_id, shown in expected["jobs"].items():
        code, found = command("history", job_id)
        assert code == 0 and keeps(found, shown), found
    for words, shown in expected.get("commands", {}).items():
        assert keeps(found := command(*words.split())[1], shown), found
    settings = load_settings({}, tmp_path / "home/config.toml")
    assert keeps(public_values(settings), expected["settings"]) and not settings.ignored


@every_release
def test_its_unfinished_job_resumes_from_its_checkpoint(home, command):
    jobs = {job["status"]: job for job in command("history")[1]}
    assert command("retry", jobs["failed"]["job_id"])[0] == 0
    with Launcher(load_settings({"home": home}), use_service=False) as prover:
        state = run_stages(prover, prover.jobs.ledger.state(jobs["failed"]["job_id"]))
        assert state.status == Status.COMPLETED
        request = prover.jobs.request(jobs["queued"]["job_id"])
        assert request == cuzk.sample("wpost-2k", 2)
        assert prover.submit(request).job_id == jobs["queued"]["job_id"]
    stages = [task["stage"] for task in command("history", state.job_id)[1]["tasks"]]
    assert stages.count(Stage.SYNTHESIS) == stages.count(Stage.B_G2) == 1


@SLOW
@every_release
def test_every_command_still_prints_the_keys_that_it_did(release, home):
    so_far = (lines_of(each / "outputs.txt") for each in RELEASES[: RELEASES.index(release) + 1])
    assert not set().union(*so_far) - set(outputs(home))


@SLOW
@since_aggregates
def test_so_do_the_slow_ones(release, home):
    assert not lines_of(release / "slow_outputs.txt") - set(slow_outputs(home))


@since_aggregates
def test_its_sectors_and_files_still_serve(release, home, command):
    expected, files = json.loads((release / "expected.json").read_text()), home / "files"
    jobs = {job["label"]: job_id for job_id, job in expected["jobs"].items()}
    assert command("submit", files / "request.json")[1]["job_id"] == jobs["night"]
    assert cuzk.read_request(files / "request.json").deadline
    listed = "--sectors", files / "sectors.json"
    assert command("verify", *listed, "--proof", files / "aggregate.proof")[1]["valid"]
    with closing(Jobs(load_settings({"home": home}))) as opened:
        assert stored_home.unreturned_calls(opened) == expected["lotus_calls"]
        assert keeps(stored_home.inbox_files(opened), expected.get("inbox_files", []))
        assert pauses.is_paused(opened.ledger.state(jobs["night"]))
        assert opened.request(jobs["shadow"]) == cuzk.sample("wpost-2k", 4)
        found = named_sectors(opened.ledger, [jobs["non-interactive"]], ["sealed"])
    made_of = (*golden_sectors("porep-2k-ni-x1"), *golden_sectors("porep-2k-x2"))
    assert [each.proof for each in found] == [each.proof for each in made_of]
    assert found[1:] == cuzk.read_sectors(files / "sectors.json")


@since_aggregates
def test_its_derived_key_proves(release, tmp_path):
    """The file is put together again from its header and from points that have its digest."""
    header = (release / "derived.header").read_bytes()
    if header.startswith(b"cuzk derived key, version 1\n"):
        secret = golden_setup("wpost-2k")[0]
        points = b"".join(version_1.lists(build_circuit(TINY), secret, (0, 0)))
    else:
        points = stored_home.derive_tiny_key(tmp_path)[0].read_bytes()[len(header) :]
    assert hashlib.sha256(points).hexdigest() == (release / "derived.sha256").read_text().strip()
    with stored_home.tiny_engine(tmp_path) as engine:
        engine.keys.derivation_target(TINY, official=False).write_bytes(header + points)
        job = engine.job(sample(TINY))
        assert verifies(job, job.prove(Trace())) and job.derived_key and not job.redone


@since_backups
def test_its_backup_restores_on_a_new_host(release, command, tmp_path):
    expected, home = json.loads((release / "expected.json").read_text()), tmp_path / "home"
    lost = home.rename(tmp_path / "lost")
    code, restored = command("restore", lost / "files/backup")
    assert code == 0 and restored["jobs"] == len(expected["jobs"]) and not restored["faults"]
    for job_id, shown in expected["jobs"].items():
        found = command("history", job_id)[1]
        assert (found["status"], found["proof"]) == (shown["status"], shown["proof"])
    assert (home / "config.toml").read_text() == (lost / "config.toml").read_text()
    queued = next(job_id for job_id, job in expected["jobs"].items() if job["status"] == "queued")
    with closing(Jobs(load_settings({"home": home}))) as opened:
        assert opened.request(queued) == cuzk.sample("wpost-2k", 2)


def newer_ledger(home):
    with closing(sqlite3.connect(home / "ledger.db")) as ledger, ledger:
        ledger.execute(f"UPDATE {migrations.VERSION_TABLE} SET version_num = '9999'")


def newer_store(home):
    root = json.loads((home / "store/zarr.json").read_text())
    root["attributes"]["cuzk_store"] = 9999
    (home / "store/zarr.json").write_text(json.dumps(root))


def newer_config(home):
    (home / "config.toml").write_text("version = 9999\n")


@of_releases(RELEASES[-1:])
@pytest.mark.parametrize("make_newer", [newer_ledger, newer_store, newer_config])
def test_a_newer_one_is_refused_untouched(release, command, tmp_path, make_newer):
    home, path = tmp_path / "home", tmp_path / "sample.json"
    assert command("sample", "wpost-2k", "--seed", 99, "-o", path)[0] == 0
    assert command("history")[0] == 0  # Brings the rest up to date.
    make_newer(home)
    gc.collect()  # Closes the last command's ledger.
    before = contents(home)
    code, said = command("submit", path, "--params", GOLDEN / "params")
    assert code == 2 and "newer" in said["error"] and "9999" in said["error"]
    gc.collect()
    assert contents(home) == before
