"""Adds this release's fixtures beside the earlier ones'. Run `make freeze` as it is cut.

stored/VERSION/
  surface.txt        the Python API, commands, settings, RPCs, routes, metrics, views and flows
  outputs.txt        the keys of the commands' JSON, and the columns of their CSV
  slow_outputs.txt   the same for the commands that take long
  home.tar.gz        a home in use, which stored_home.py describes
  expected.json      what this release shows of it
  derived.*          the header of a tiny circuit's derived key, and the digest of its points
interrupted/VERSION.tar.gz, which test_upgrade.py describes
"""

import json
import os
import shutil
import socket
import sqlite3
import sys
import tarfile
import tempfile
import tomllib
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

import psutil

from cuzk.settings.show import public_values
from cuzk.version import version
from tests.release import stored_home
from tests.release.outputs import outputs, slow_outputs
from tests.release.surface import surface
from tests.service.homes import Home

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
SERVICE_CONFIG = """\
version = 1
test_params = true
backend = "cpu"
listen = "127.0.0.1:0"
ui_port = 0
work_pool = "cuzk"
concurrent_jobs = 1
"""


def write_lines(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines))


def pack(archive_path, folder, *patterns):
    def anonymous(entry):
        return entry.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)

    with tarfile.open(archive_path, "w:gz") as archive:
        for path in (path for pattern in patterns for path in sorted(folder.glob(pattern))):
            archive.add(path, path.relative_to(folder), filter=anonymous)


def forget_this_machine(path, folder):
    """Of an SQLite file, whose log is folded into it."""
    host = socket.gethostname()
    names = {str(folder): "HOME", str(ROOT): "SOURCE", f'"{host}"': '"host"'}
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        columns = database.execute(
            "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c "
            "WHERE t.type = 'table'"
        )
        for table, column in columns.fetchall():
            change = f"UPDATE `{table}` SET `{column}` = replace(`{column}`, ?1, ?2) WHERE "
            database.execute(f"{change} `{column}` = ?1", (host, "host"))
            for pair in names.items():
                found = f"typeof(`{column}`) = 'text' AND instr(`{column}`, ?1)"
                database.execute(change + found, pair)
        database.execute("VACUUM")


def freeze_home(target, home):
    with (
        patch.object(socket, "gethostname", lambda: "host"),
        patch("cuzk.provenance.public_values", lambda s: public_values(s) | {"home": "HOME"}),
    ):
        expected = stored_home.fill(home)
    (target / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")
    pack(target / "home.tar.gz", home, *stored_home.KEPT)
    write_lines(target / "outputs.txt", outputs(home))
    write_lines(target / "slow_outputs.txt", slow_outputs(home))


def freeze_interruption(archive_path, folder):
    with closing(Home(folder, folder / "test-params")) as home:
        (folder / "config.toml").write_text(SERVICE_CONFIG)
        stored_home.make_key(folder)
        home.plant("sum_g1-0", "hold")
        service, jobs = home.serve(), []
        home.prefect_url = f"{service.ready['ui']}/api"
        for seed in 11, 12:
            home.run("sample", "wpost-2k", "--seed", seed, "-o", folder / "sample.json")
            jobs.append(home.submit(folder / "sample.json"))
        home.await_tasks(jobs[0], completed=3, running=1)
        home.await_flow_run(jobs[0], "Running")
        home.await_flow_run(jobs[1], "Scheduled")
        processes = [psutil.Process(service.pid), *psutil.Process(service.pid).children(True)]
        for process in processes:
            process.kill()
        psutil.wait_procs(processes, timeout=10)
    for name in "ledger.db", "prefect/prefect.db":
        forget_this_machine(folder / name, folder)
    kept = "config.toml", "ledger.db", "store", "workers", "prefect/prefect.db", "prefect/created"
    pack(archive_path, folder, *kept)


def main():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    stored, interrupted = HERE / "stored" / declared, HERE / "interrupted" / f"{declared}.tar.gz"
    if version() != declared:
        sys.exit(f"pyproject.toml says {declared}, but {version()} is installed: run make")
    if stored.exists() or interrupted.exists():
        sys.exit(f"{declared} is frozen already, and stays as it is: raise pyproject's version")
    for name in [name for name in os.environ if name.startswith(("CUZK_", "PREFECT_"))]:
        del os.environ[name]

    with tempfile.TemporaryDirectory() as name:  # A failure leaves nothing half frozen.
        scratch = Path(name)
        os.environ["FIL_PROOFS_PARAMETER_CACHE"] = str(scratch / "lotus")
        (target := scratch / "stored").mkdir()
        write_lines(target / "surface.txt", surface())
        freeze_home(target, scratch / "home")
        _, header, digest = stored_home.derive_tiny_key(scratch / "tiny")
        (target / "derived.header").write_bytes(header)
        write_lines(target / "derived.sha256", [digest])
        freeze_interruption(scratch / interrupted.name, scratch / "service")
        shutil.move(scratch / interrupted.name, interrupted)
        shutil.move(target, stored)
    unreleased = HERE / "unreleased.txt"
    write_lines(unreleased, [line for line in unreleased.read_text().split("\n") if "#" in line])
    print(f"Commit {stored}, {interrupted} and {unreleased}.")


if __name__ == "__main__":
    main()
