"""A locked ledger, a clock that jumps, a full disk, pipes, and names that are not plain."""

import errno
import json
import os
import re
import socket
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing
from pathlib import Path

import pytest

from cuzk import cli
from cuzk.errors import InputError, KeyFileError
from cuzk.filecoin.formats.files import read_files
from cuzk.files import replacing
from cuzk.flows.runtime import server
from cuzk.groth16.keyfile import read_verifying_key
from cuzk.jobs.jobs import Jobs
from cuzk.pipeline import Stage, Task
from cuzk.settings import load_settings
from cuzk.storage.history.jobs import job_tasks
from cuzk.storage.ledger import database as databases
from cuzk.storage.ledger.leases import Lease
from cuzk.storage.ledger.records import JobFacts
from cuzk.storage.ledger.runs import claim_run
from cuzk.trace import Trace
from tests.engine import rig
from tests.servers import until

NAME = "a\x1b[2J\nforged"


@pytest.fixture
def busy(tmp_path, monkeypatch):
    """A home with a ready service, which is running a job."""
    monkeypatch.setattr(databases, "BUSY_SECONDS", 0.1)
    with closing(Jobs(load_settings({"home": tmp_path / "home"}))) as jobs:
        lease = Lease(jobs.database, tmp_path / "home", 3600)
        lease.offer = {"ready": True, "ui": ""}
        lease.renew()
        job = jobs.ledger.enqueue(JobFacts(content_digest="c", kind="porep"), ("reference", 1))
        claim_run(jobs.database, job.job_id, lease.worker_id, None, {})
        yield jobs, lease
        lease.release()


def locking(jobs):
    connection = sqlite3.connect(jobs.settings.engine.home / "ledger.db")
    connection.execute("BEGIN IMMEDIATE")
    return closing(connection)


def test_a_lock_that_outlasts_the_lease_is_named_and_costs_no_run(busy, caplog):
    jobs, lease = busy
    lease.seconds = -1
    lease.renew()
    lease.seconds = 3600
    renewing = threading.Thread(target=lease.renew)
    with locking(jobs):
        renewing.start()
        until(lambda: "waiting: cannot use the ledger" in caplog.text)
        assert f"it is locked by process {os.getpid()} (" in jobs.database.obstacle()
        assert jobs.services() and jobs.recover() == []
    renewing.join()
    assert jobs.database.obstacle() is None
    assert [job.status for job in jobs.ledger.unfinished()] == ["running"]


def test_the_check_names_a_locked_ledger_and_a_server_that_does_not_answer(
    busy, command, monkeypatch
):
    jobs, lease = busy
    monkeypatch.setattr(server, "ANSWER_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as frozen:
        lease.offer["ui"] = ui = f"http://127.0.0.1:{frozen.getsockname()[1]}"
        lease.renew()
        code, found = command("status", "--check")
    assert (code, found["faults"]) == (1, [f"Prefect's server at {ui} does not answer"])
    monkeypatch.setattr(server, "answers", lambda url: True)
    assert command("status", "--check")[0] == 0
    with locking(jobs):
        code, found = command("status", "--check")
    assert code == 1 and len(found["services"]) == 1 and "is locked by" in found["faults"][0]


def test_a_lock_in_postgresql_is_named(tmp_path, postgres, monkeypatch):
    monkeypatch.setattr(databases, "BUSY_SECONDS", 0.1)
    with closing(databases.Database(tmp_path, postgres.new_database())) as database:
        assert database.obstacle() is None
        with database.engine.connect() as connection:
            connection.exec_driver_sql("LOCK runs")
            assert "it is locked by another session" in database.obstacle()


@pytest.mark.parametrize("step", [3600 * 24, -3600 * 24])
def test_a_lease_outlives_a_jump_of_the_clock(busy, monkeypatch, step):
    jobs, now = busy[0], time.time
    monkeypatch.setattr(time, "time", lambda: now() + step)
    assert jobs.services() and jobs.recover() == []


def test_a_clock_that_keeps_stepping_back_holds_up_no_proof(tiny_prover, monkeypatch):
    engine, moments = tiny_prover().engine, iter(range(int(time.time()), 0, -3600))
    job, trace = engine.job(rig.sample(partitions=2)), Trace()
    monkeypatch.setattr(time, "time", lambda: next(moments))
    assert rig.verifies(job, rig.in_background(job.prove, trace).result(rig.PATIENCE))
    assert all(0 <= phase.seconds < rig.PATIENCE for phase in trace.phases)
    assert all(on_device := [phase.seconds for phase in trace.phases if phase.device]) and on_device


def test_a_run_across_steps_of_the_clock_takes_no_negative_time(busy, monkeypatch):
    (jobs, lease), moments = busy, iter(range(int(time.time()), 0, -3600))
    monkeypatch.setattr(time, "time", lambda: next(moments))
    for content in "ab":
        job = jobs.ledger.enqueue(JobFacts(content_digest=content, kind="porep"), ("reference", 1))
        run = claim_run(jobs.database, job.job_id, lease.worker_id, None, {})
        run.start(Task(Stage.LOAD), time.time())
        run.stop(InputError("planted"))
        assert [task["seconds"] for task in job_tasks(jobs.database, job.job_id)] == [0]


def test_a_ledger_that_cannot_grow_gives_its_folder_and_the_cause(tmp_path):
    program = (
        "import resource, sys; from cuzk import cli; "
        "resource.setrlimit(resource.RLIMIT_FSIZE, (8192, 8192)); cli.main()"
    )
    # Without -B, Python would cache its bytecode cut short at that limit.
    command = [sys.executable, "-B", "-c", program, "status", "--home", tmp_path]
    ended = subprocess.run(command, capture_output=True, text=True)
    assert ended.returncode == 1
    assert f"{tmp_path} cannot be written: {os.strerror(errno.EFBIG)}" in ended.stderr


def test_a_write_to_a_full_disk_names_its_file(tmp_path):
    with pytest.raises(OSError) as raised, replacing(tmp_path / "key"):
        Path("/dev/full").write_bytes(b"x")
    assert (raised.value.filename, raised.value.errno) == (str(tmp_path / "key"), errno.ENOSPC)


def test_a_pipe_is_skipped_in_a_folder_and_read_by_name(tmp_path, caplog):
    os.mkfifo(pipe := tmp_path / "pipe")
    with pytest.raises(InputError, match="has no files"):
        list(read_files([tmp_path]))
    (tmp_path / "link").symlink_to(pipe)
    (tmp_path / "plain").write_bytes(b"plain")
    assert [data for _, data in read_files([tmp_path])] == [b"plain"]
    assert f"skipping {pipe}" in caplog.text
    rig.in_background(pipe.write_bytes, b"piped")
    assert [data for _, data in read_files([pipe])] == [b"piped"]
    with pytest.raises(KeyFileError, match="it is a pipe"):
        read_verifying_key(pipe)


def test_control_characters_in_a_name_are_spelled_out_in_errors(tmp_path, capsys):
    (path := tmp_path / NAME).write_bytes(b"junk")
    assert cli.run(["synth", str(path), "--home", str(tmp_path / "home")]) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert r"a\x1b[2J\nforged" in line


def test_control_characters_in_a_name_are_spelled_out_in_results(tmp_path, capsys):
    home = ["--home", str(tmp_path / "home")]
    assert cli.run(["sample", "wpost-2k", "-o", str(tmp_path / NAME), *home]) == 0
    shown = capsys.readouterr().out
    assert r"a\x1b[2J\nforged" in shown and "\x1b" not in shown


LOGGING = f"""
import logging, sys, threading, warnings
from cuzk.cli.logs import log_as_service
log_as_service("info", sys.argv[1] == "json")
from prefect import flow
logging.getLogger("cuzk.inbox").info("took %s", {NAME!r})
logging.getLogger("prefect.worker").info("not shown")
logging.getLogger("prefect.worker").warning("one", extra={{"flow_run_name": "run"}})
logging.getLogger("prefect._internal").error("two")
logging.getLogger("asyncio").error("three")
warnings.warn("four")
thread = threading.Thread(target=lambda: 1 / 0)
thread.start()
thread.join()
"""


@pytest.mark.parametrize("form", [pytest.param("text", marks=pytest.mark.slow), "json"])
def test_a_service_and_its_libraries_log_in_one_format(form, tmp_path):
    environment = {name: value for name, value in os.environ.items() if "PREFECT" not in name}
    environment["PREFECT_HOME"] = str(tmp_path)
    ended = subprocess.run(
        [sys.executable, "-c", LOGGING, form], capture_output=True, text=True, env=environment
    )
    lines = [line for line in ended.stderr.splitlines() if not line.startswith("  ")]
    assert len(lines) == 6 and "\x1b" not in ended.stderr and "ZeroDivision" in ended.stderr
    if form == "json":
        records = [json.loads(line) for line in ended.stderr.splitlines()]
        assert [each["message"] for each in records[:3]] == [f"took {NAME}", "run: one", "two"]
        assert set(records[0]) == {"time", "level", "logger", "message"}
    else:
        assert all(re.match(r"[-\d]{10} [:,\d]{12} [A-Z]+ +\S", line) for line in lines)
