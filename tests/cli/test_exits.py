"""Files, homes and streams that are not what a command hopes for."""

import errno
import json
import os
import stat
import subprocess
import sys
from importlib import metadata

import pytest

from cuzk import cli, version
from cuzk.cli import output
from cuzk.engine import Engine
from cuzk.errors import KeyFileError
from cuzk.flows.runtime import launcher
from cuzk.flows.runtime.launcher import Launcher
from cuzk.jobs.jobs import Jobs
from cuzk.storage.errors import StorageError
from cuzk.storage.ledger.records import DirectRun, JobFacts

FACTS = JobFacts(content_digest="c", kind="wpost", circuit="wpost-2k", partitions=1)
JOB, PROOF = FACTS.job_id, bytes(range(192))


@pytest.fixture
def home(make_home):
    """With one proved job."""
    home = make_home()
    home._jobs.ledger.record_direct(FACTS, DirectRun(received_at=0, finished_at=1, proof=PROOF))
    return home


def in_a_shell(home, line, **streams):
    environment = home.environment | {"PYTHONIOENCODING": "ascii", "PYTHONUNBUFFERED": ""}
    command = ["sh", "-c", f'exec "$0" -m cuzk {line}', sys.executable]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
    return subprocess.run(command, env=environment, cwd=home.folder, **streams)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        (".", "it is a folder"),
        ("missing/proof", "its folder is missing"),
        ("input/proof", "Not a directory"),
        ("dangling", "its folder is missing"),
        ("n" * 300, "too long"),
        ("input", "uses that file"),
        ("link", "uses that file"),
        ("-", "standard output"),
    ],
)
def test_a_bad_output_is_refused_before_the_input_is_read(home, monkeypatch, name, cause):
    monkeypatch.chdir(home.folder)
    (home.folder / "input").write_text("not read")
    (home.folder / "link").symlink_to("input")
    (home.folder / "dangling").symlink_to("missing/proof")
    assert cause in home.run("prove", "input", "-o", name, code=2)["error"]


def failing_with(number):
    def write(path, data):
        raise OSError(number, os.strerror(number))

    return write


def test_a_proof_that_cannot_be_written_is_printed(home, monkeypatch):
    monkeypatch.setattr(output, "write_atomically", failing_with(errno.ENOSPC))
    assert home.run("status", JOB, "-o", home.folder / "proof", code=1)["proof"] == PROOF.hex()


def test_a_file_that_cannot_be_replaced_is_written_in_place(home, monkeypatch):
    monkeypatch.setattr(output, "write_atomically", failing_with(errno.EBUSY))
    home.run("status", JOB, "-o", home.folder / "proof")
    assert (home.folder / "proof").read_bytes() == PROOF


@pytest.mark.parametrize("name", ["-", "/dev/stdout"])
def test_a_proof_on_standard_output_is_alone_there(home, name):
    done = in_a_shell(home, f"status {JOB} -o {name}")
    assert (done.returncode, done.stdout) == (0, PROOF)
    assert b"completed and verified" in done.stderr


def test_a_name_that_the_terminal_cannot_spell_is_no_failure(home):
    done = in_a_shell(home, f"status {JOB} -o 'é \udcff'")
    assert (done.returncode, done.stderr) == (0, b"")
    assert (home.folder / "é \udcff").read_bytes() == PROOF


def test_streams_that_lead_nowhere_give_a_plain_exit(home):
    reader, writer = os.pipe()
    os.close(reader)
    unread = in_a_shell(home, "history --csv", stdout=writer)
    os.close(writer)
    assert (unread.returncode, unread.stderr) == (1, b"")
    full = in_a_shell(home, "config --json >/dev/full")
    assert (full.returncode, full.stderr) == (1, b"cuzk: No space left on device\n")
    for nowhere in ("2>&-", "2>/dev/full"):
        done = in_a_shell(home, f"cancel --json {nowhere}")
        assert (done.returncode, json.loads(done.stdout)["status"]) == (2, "failed")


def raising(error):
    def method(*_):
        raise error

    return method


def test_json_stays_one_value_after_ctrl_c_and_after_a_late_failure(home, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Jobs, "close", raising(StorageError("gone")))
        assert home.run("status", JOB, code=1)["proof"] == PROOF.hex()
        patch.setattr(Jobs, "recover", raising(KeyboardInterrupt()))
        assert home.run("status", code=130) == {"status": "failed", "error": "interrupted"}


def test_ctrl_c_while_the_server_starts_cancels_the_job(home, monkeypatch):
    monkeypatch.setattr(Launcher, "start_server", lambda _: None)
    monkeypatch.setattr(Launcher, "_foreground", raising(KeyboardInterrupt()))
    home.run("prove", home.sample(), code=130)
    assert home.run("history")[0]["status"] == "cancelled"


def test_a_job_that_could_not_be_started_is_said_to_stay_queued(home, monkeypatch):
    monkeypatch.setattr(Launcher, "start_server", lambda _: None)
    monkeypatch.setattr(Launcher, "_foreground", lambda _: None)
    monkeypatch.setattr(Engine, "preload", raising(KeyFileError("the key is cut short")))
    warnings = []
    monkeypatch.setattr(launcher.log, "warning", lambda text, *words: warnings.append(text % words))
    assert "cut short" in home.run("prove", home.sample(), code=2)["error"]
    [job] = home.run("status")["jobs"]
    assert f"job {job['job_id']} stays queued" in warnings[0]


@pytest.mark.parametrize("command", ["history", "serve", "bench wpost-2k"])
@pytest.mark.parametrize("name", ["file", "file/home"])
def test_a_home_that_cannot_be_one_is_bad_usage(tmp_path, capsys, command, name):
    (tmp_path / "file").touch()
    assert cli.run([*command.split(), "--home", str(tmp_path / name)]) == 2
    assert "CUZK_HOME" in capsys.readouterr().err


def test_a_new_home_is_private_whichever_command_makes_it(tmp_path):
    home = tmp_path / "home"
    assert cli.run(["config", "--home", str(home)]) == 0 and not home.exists()
    assert cli.run(["circuit", "wpost-2k", "--home", str(home)]) == 0
    assert stat.S_IMODE(home.stat().st_mode) == 0o700


def test_a_source_tree_that_was_never_installed_knows_its_version(monkeypatch, capsys):
    installed = metadata.version("cuzk")
    monkeypatch.setattr(metadata, "version", raising(metadata.PackageNotFoundError("cuzk")))
    version.version.cache_clear()
    assert cli.run(["--version", "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == {"version": installed}
