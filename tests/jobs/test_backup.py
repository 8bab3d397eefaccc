"""Backing up a home that is in use, and going on from the backup."""

import json
import shutil
import sqlite3
import tarfile
from contextlib import closing

import pytest
from filelock import FileLock

from cuzk.engine.measuring import tuning
from cuzk.errors import DeviceError
from cuzk.filecoin.registry import Kind
from cuzk.storage.arrays import ArrayStore
from cuzk.storage.backup import contents
from cuzk.storage.ledger.database import Database
from cuzk.storage.ledger.runs import claim_run
from cuzk.storage.pruning import prune_jobs
from tests.jobs.rig import Site
from tests.release.releases import RELEASES
from tests.rpc.rig import stamps


@pytest.fixture
def restore(site, tmp_path):
    """Runs the command for a new home, unless it is given another."""

    def run(*flags, code=0, home=tmp_path / "new", folder=tmp_path / "backup"):
        site.home, own = home, site.home
        try:
            return site.run("restore", folder, *flags, code=code)
        finally:
            site.home = own

    return run


def fill(site):
    """A job that is completed, one that failed half-way, one running and one queued."""
    requests = [site.request() for _ in range(4)]
    jobs = [site.submit(request, label="night") for request in requests]
    site.prove(jobs[0])
    site.engine.faults[Kind.WPOST] = [DeviceError("Xid 79")] * 20
    site.prove(jobs[1])
    claim_run(site.jobs.database, jobs[2], site.worker.lease.worker_id, None, {})
    return dict(zip(jobs, requests, strict=True))


def test_every_job_goes_on_from_the_backup_of_a_home_in_use(
    site, restore, tmp_path, closing_stack, monkeypatch, request
):
    jobs = fill(site)
    (site.home / "config.toml").write_text('keep_for = "3d"\n')
    (site.home / "test-params").mkdir()
    (site.home / "test-params/a.vk").write_text("a key")
    tuning.keep(site.home, tuned := tuning.Tuned(1, "a card", "its kernels"))
    made = site.run("backup", tmp_path / "backup")
    assert (made["jobs"], made["unfinished"], made["inputs"], made["faults"]) == (4, 2, 4, [])
    for name in "ledger.db", "config.toml", "store":
        assert not (tmp_path / "backup" / name).stat().st_mode & 0o077
    before = site.run("history", next(iter(jobs)))
    if not site.jobs.database.sqlite:
        assert "is using" in restore("--replace", code=2)["error"]
        monkeypatch.setenv("CUZK_DATABASE_URL", request.getfixturevalue("postgres").new_database())

    assert restore()["jobs"] == 4
    new = closing_stack.enter_context(closing(Site(tmp_path / "new")))
    assert new.settings.keep_for == 3 * 86400 and (new.home / "test-params/a.vk").exists()
    assert tuning.path_of(new.home, tuned).exists()
    assert new.run("history", next(iter(jobs))) == before
    assert new.incidents() == site.incidents()
    assert new.run("status", "--label", "night")["counts"]["queued"] == 2
    new.run("retry", "--failed")
    new.prove()
    assert {job: new.ledger.state(job).proof for job in jobs} == {
        job: stamps(each) for job, each in jobs.items()
    }


@pytest.mark.parametrize("site", ["sqlite"], indirect=True)
class TestOnSqlite:
    def test_a_job_that_ends_and_is_pruned_meanwhile_has_its_proof(
        self, site, restore, tmp_path, monkeypatch
    ):
        job, copy_inputs = site.submit(), contents.copy_inputs

        def after_pruning(*arguments):
            site.prove()
            prune_jobs(site.jobs.database, site.jobs.store, -1, 0)
            return copy_inputs(*arguments)

        monkeypatch.setattr(contents, "copy_inputs", after_pruning)
        assert site.run("backup", tmp_path / "backup")["unfinished"] == 0
        restore()
        with closing(Site(tmp_path / "new")) as new:
            assert new.ledger.state(job).proof

    @pytest.mark.slow
    def test_a_home_moves_into_a_fleet_and_back(
        self, site, restore, tmp_path, postgres, s3, monkeypatch
    ):
        jobs = fill(site)
        site.run("backup", tmp_path / "backup")
        fleet = {"CUZK_DATABASE_URL": postgres.new_database(), "CUZK_STORE_URL": "s3://cuzk/moved"}
        with monkeypatch.context() as patch:
            for name, value in (s3 | fleet).items():
                patch.setenv(name, value)
            restore(home=tmp_path / "fleet")
            assert (
                "empty database" in restore("--replace", home=tmp_path / "fleet", code=2)["error"]
            )
            site.run("backup", tmp_path / "again")
        restore(folder=tmp_path / "again")
        with closing(Site(tmp_path / "new")) as new:
            assert all(new.jobs.request(job).payloads == jobs[job].payloads for job in jobs)

    def test_nothing_is_overwritten(self, site, restore, tmp_path):
        site.submit()
        site.run("backup", backup := tmp_path / "backup")
        assert "not empty" in site.run("backup", backup, code=2)["error"]
        assert "not a folder" in site.run("backup", backup / "ledger.db", code=2)["error"]
        assert "is using" in restore("--replace", home=site.home, code=2)["error"]
        assert "backup itself" in restore(home=backup, code=2)["error"]
        restore()
        with FileLock(tmp_path / "new/serve.lock"):
            assert "is serving" in restore("--replace", code=2)["error"]
        with closing(Site(tmp_path / "new")) as new:
            later = new.submit(new.request("winning"))
        assert "--replace" in restore(code=2)["error"]
        with closing(sqlite3.connect(restore("--replace")["set_aside"])) as old:
            assert (later,) in old.execute("SELECT id FROM jobs").fetchall()

        (tmp_path / "damaged").mkdir()
        (tmp_path / "damaged/ledger.db").write_bytes(b"junk" * 999)
        assert "--replace" in restore(home=tmp_path / "damaged", code=1)["error"]
        assert restore("--replace", home=tmp_path / "damaged")["jobs"] == 1

    def test_damage_is_named_and_the_rest_is_restored(self, site, restore, tmp_path):
        lost, sound = site.submit(), site.submit()
        (site.home / "ui-password").write_text("cuzk:secret")
        site.run("backup", backup := tmp_path / "backup")
        for home in backup, site.home:
            shutil.rmtree(home / "store" / lost)
        assert lost in site.run("backup", tmp_path / "another", code=1)["faults"][0]
        (backup / "ui-password").write_text("cuzk:sec")
        manifest = json.loads((backup / "backup.json").read_text())
        manifest["sha256"]["../stray"] = manifest["sha256"]["ledger.db"]
        (backup / "backup.json").write_text(json.dumps(manifest))
        password, job = restore(code=1)["faults"]
        assert "ui-password is damaged" in password and lost in job
        with closing(Site(tmp_path / "new")) as new:
            assert new.jobs.request(sound)

        with (backup / "ledger.db").open("ab") as file:
            file.write(b"x")
        assert "has changed" in restore(code=2)["error"]
        for text, words in ('{"cuzk_backup": 2}', "newer cuzk"), ("{", "damaged"):
            (backup / "backup.json").write_text(text)
            assert words in restore(code=2)["error"]
        assert "is no backup" in restore(folder=tmp_path, code=2)["error"]

    def test_a_backup_that_fails_leaves_nothing(self, site, tmp_path, monkeypatch):
        def disk_is_full(*_):
            raise OSError(28, "No space left on device")

        site.submit()
        monkeypatch.setattr(ArrayStore, "copy_request", disk_is_full)
        assert "No space" in site.run("backup", tmp_path / "backup", code=1)["error"]
        assert not list((tmp_path / "backup").iterdir())
        site.home = tmp_path / "a typo"
        assert "no ledger" in site.run("backup", tmp_path / "backup", code=2)["error"]

    @pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)
    def test_an_earlier_release_s_home_is_backed_up_as_it_is(
        self, site, restore, tmp_path, release
    ):
        with tarfile.open(release / "home.tar.gz") as archive:
            archive.extractall(home := tmp_path / "old", filter="data")
        site.home, before = home, schema_of(home)
        made = site.run("backup", tmp_path / "backup")
        assert made["inputs"] and schema_of(home) == schema_of(tmp_path / "backup") == before
        assert restore()["inputs"] == made["inputs"]
        Database(tmp_path / "fresh").close()
        assert schema_of(tmp_path / "new") == schema_of(tmp_path / "fresh")


def schema_of(home):
    with closing(sqlite3.connect(home / "ledger.db")) as ledger:
        return ledger.execute("SELECT version_num FROM alembic_version").fetchone()
