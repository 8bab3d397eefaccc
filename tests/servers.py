"""Real servers on loopback, each started once for the whole test session."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import closing, contextmanager, suppress
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import pytest

from cuzk.settings import load_settings
from tests.engine.conftest import make_golden_key
from tests.sharing import started_once

PREFECT_LOGIN = "cuzk", "s3cret-of-the-shared-prefect"
"""The password of the server at `prefect_url`. Prefect reads its variable when it is imported."""
os.environ["PREFECT_API_AUTH_STRING"] = ":".join(PREFECT_LOGIN)

_PORTS_A_WORKER = 500
_worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_own_ports = [20_000 + _worker % 24 * _PORTS_A_WORKER + each for each in range(_PORTS_A_WORKER)]
# Another run of the tests on this host starts elsewhere in the range.
_ports = islice(cycle(_own_ports), secrets.randbelow(_PORTS_A_WORKER), None)


def until(condition, what="a condition", seconds=240):
    """The condition's first true value. The limit is only there to end a test that hangs."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.2)
    return value


def free_ports(count):
    """They lie below those that the kernel hands out, and each worker has a range of its own. So no
    other test's connection can take one before its server starts, or while that restarts."""
    return list(islice(filter(_is_free, _ports), count))


def _is_free(port):
    with suppress(OSError), socket.create_server(("127.0.0.1", port)):
        return True
    return False


def program(name, *more_folders):
    """Skips the test if it is not installed, except where everything must run."""
    path = os.pathsep.join([os.environ["PATH"], *map(str, more_folders)])
    if found := shutil.which(name, path=path):
        return found
    (pytest.fail if os.environ.get("REQUIRE_PROGRAMS") else pytest.skip)(f"needs {name}")


@pytest.fixture(scope="session")
def wpost_params(made_once):
    """A folder with a wpost-2k test key: the reference's."""
    return made_once("wpost-cpu", partial(make_golden_key, backend="cpu"))


@pytest.fixture(scope="session")
def prefect_home(common_folder):
    (folder := common_folder / "prefect-server").mkdir(exist_ok=True)
    return folder


@pytest.fixture(scope="session")
def prefect_url(prefect_home):
    """The API's address. Users of it keep apart by each having a work_pool of their own."""
    from cuzk.flows.runtime.server import PrefectServer
    from cuzk.flows.runtime.server_password import PASSWORD

    @contextmanager
    def start():
        settings = load_settings({"home": prefect_home, "ui_port": 0})
        with pytest.MonkeyPatch.context() as patch:
            patch.delenv("PREFECT_API_URL", raising=False)
            patch.delenv(PASSWORD, raising=False)
            (prefect_home / "ui-password").write_text(":".join(PREFECT_LOGIN))
            server = PrefectServer(settings, resident=True)
        # Tests in this process step the clock and patch the launcher, which a watcher would act on.
        server._watch = lambda: None
        with closing(server):
            server.wait()
            yield server.api_url

    with started_once(prefect_home, start) as url:
        yield url


class Postgres:
    password = "s3cret-of-the-ledger"

    def __init__(self, folder):
        self._bin = (
            Path(program("initdb", *Path("/usr/lib/postgresql").glob("*/bin"))).resolve().parent
        )
        self._folder, [self._port] = folder, free_ports(1)
        self._user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.
        (folder / "password").write_text(self.password)
        if self._user:
            shutil.chown(folder, self._user)
        self._run("initdb", "-U", "cuzk", "-A", "scram-sha-256", "--pwfile=password", "-NE", "UTF8")

    def control(self, action):
        options = f"-p {self._port} -h 127.0.0.1 -k '' -F"
        self._run("pg_ctl", action, "-w", "-m", "fast", "-l", "log", "-o", options)

    def new_database(self):
        """A schema, which serves as well and is far quicker to make and to remove."""
        import psycopg

        name = f"test_{secrets.token_hex(4)}"
        url = f"postgresql://cuzk:{self.password}@127.0.0.1:{self._port}/postgres"
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute(f"CREATE SCHEMA {name}")
        return f"{url}?options=-csearch_path%3D{name}"

    def _run(self, name, *arguments):
        command = [self._bin / name, "-D", "data", *arguments]
        subprocess.run(command, cwd=self._folder, user=self._user, check=True, capture_output=True)


@pytest.fixture(scope="session")
def postgres():
    pytest.importorskip("psycopg")
    with tempfile.TemporaryDirectory() as folder:
        server = Postgres(Path(folder))
        server.control("start")
        try:
            yield server
        finally:
            server.control("stop")


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    """SeaweedFS. Yields the variables with which a client reaches its bucket, s3://cuzk."""
    pytest.importorskip("obstore")
    import httpx

    weed, folder = program("weed"), tmp_path_factory.mktemp("seaweed")
    keys = {"accessKey": "cuzk", "secretKey": "s3cret-of-the-store"}
    identity = {
        "name": "cuzk",
        "credentials": [keys],
        "actions": ["Admin", "Read", "Write", "List"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [
        f"{part}.port{kind}"
        for part in ("master", "volume", "filer", "s3")
        for kind in ("", ".grpc")
    ]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = [weed, "server", "-ip=127.0.0.1", "-dir=.", "-s3", "-s3.config=s3.json"]
    command += ["-master.telemetry=false", "-master.volumeSizeLimitMB=256", "-volume.max=32"]
    command += ["-master.peers=none"]  # Or the first write waits 15 s for an election.
    command += ["-s3.port.iceberg=0", "-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"

    def has_bucket():
        assert process.poll() is None, (folder / "log").read_text()[-2000:]
        try:
            httpx.get(endpoint)
            return httpx.post(f"http://127.0.0.1:{ports['filer.port']}/buckets/cuzk/").is_success
        except httpx.TransportError:
            return False

    with (folder / "log").open("w") as log:
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
    try:
        until(has_bucket, "SeaweedFS")
        yield {
            "AWS_ENDPOINT": endpoint,
            "AWS_ALLOW_HTTP": "true",
            "AWS_ACCESS_KEY_ID": keys["accessKey"],
            "AWS_SECRET_ACCESS_KEY": keys["secretKey"],
        }
    finally:
        process.kill()
        process.wait()
