"""Who may call our Prefect server, and what happens when it stops answering."""

import os
import signal
import sqlite3
import sys
import time
from contextlib import closing
from pathlib import Path

import httpx
import pytest
from websockets import ConnectionClosedError

from cuzk.errors import InputError
from cuzk.flows.runtime import server as servers
from cuzk.flows.runtime import server_database
from cuzk.flows.runtime.server_password import PASSWORD, own_password
from cuzk.incidents import listening
from cuzk.settings import load_settings
from tests.flows.prefect_schema import migrated_database
from tests.servers import until

STAND_IN = """
import http.server, socket, sys
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
server = http.server.HTTPServer(None, Handler, bind_and_activate=False)
server.socket = socket.socket(fileno=int(sys.argv[1]))
server.serve_forever()
"""


@pytest.mark.slow
def test_the_real_server_refuses_callers_without_its_password(prefect_url):
    from websockets.sync.client import connect

    assert httpx.get(f"{prefect_url}/health").status_code == 200
    for login in None, ("cuzk", ""):
        assert httpx.post(f"{prefect_url}/flow_runs/filter", auth=login).status_code == 401
    for path in "events/in", "events/out":
        address = f"{prefect_url.replace('http', 'ws')}/{path}"
        with connect(address, subprotocols=["prefect"], proxy=None) as websocket:
            websocket.send('{"type": "auth", "token": null}')
            with pytest.raises(ConnectionClosedError):
                list(websocket)


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Its child answers every question, and starts in a moment."""
    (tmp_path / "server_process.py").write_text(STAND_IN)
    monkeypatch.setattr(servers, "__file__", str(tmp_path / "server.py"))
    monkeypatch.setattr(servers, "WATCH_SECONDS", 0.02)
    monkeypatch.setattr(os, "environ", {"PATH": str(Path(sys.executable).parent)})
    with closing(servers.PrefectServer(load_settings({"home": tmp_path}), False)) as server:
        server.wait()
        yield server


def password_sent_to(server):
    from prefect.settings import PREFECT_API_AUTH_STRING

    with server.connected():
        return PREFECT_API_AUTH_STRING.value()


def test_a_home_s_password_is_private_and_goes_only_to_its_own_server(server, tmp_path):
    file = tmp_path / "ui-password"
    password = file.read_text().strip()
    assert len(password) > 30 and file.stat().st_mode & 0o777 == 0o600
    assert password_sent_to(server) == own_password(tmp_path) == password
    file.write_bytes(f"{password}\r\n".encode("utf-8-sig"))
    file.chmod(0o644)
    assert own_password(tmp_path) == password and file.stat().st_mode & 0o777 == 0o600
    file.write_text("")
    assert own_password(tmp_path) not in ("", password)
    os.environ[PASSWORD] = "me:mine"
    assert own_password(tmp_path) == "me:mine"
    os.environ["PREFECT_API_URL"] = server.api_url
    named = servers.PrefectServer(load_settings({"home": tmp_path}), False)
    assert password_sent_to(named) not in ("me:mine", file.read_text().strip())


def test_a_frozen_server_is_replaced_and_reported(server, monkeypatch):
    frozen, incidents = server._process, []
    with monkeypatch.context() as patch, listening(incidents.append):
        patch.setattr(servers, "ANSWER_SECONDS", 0.2)
        frozen.send_signal(signal.SIGSTOP)
        assert not servers.answers(server.api_url)
        until(lambda: server._process is not frozen)
    server.wait()
    assert "stopped answering" in incidents[0].message
    assert frozen.returncode == -signal.SIGKILL and servers.answers(server.api_url)


def test_a_server_that_ends_is_replaced(server):
    ended = server._process
    ended.kill()
    until(lambda: server._process is not ended and servers.answers(server.api_url))


def test_a_server_is_restarted_when_the_clock_steps_back(server, monkeypatch):
    old, steps, now = server._process, [], time.time
    server.on_clock_step = lambda: steps.append(server._process)
    time.sleep(0.1)
    monkeypatch.setattr(time, "time", lambda: now() - 3600)
    until(lambda: steps)
    assert steps != [old] and servers.answers(server.api_url)


def test_an_address_that_answers_but_not_as_the_api_is_named(server, tmp_path):
    os.environ["PREFECT_API_URL"] = server.ui_url
    with pytest.raises(InputError, match="is not Prefect's API"):
        servers.PrefectServer(load_settings({"home": tmp_path}), False).wait()


def test_the_recorder_s_interval_survives_prefect_s_rounding():
    """At zero its loop would take a whole core."""
    name = "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL"
    assert int(float(servers._SERVER_DEFAULTS[name])) > 0


def contents(database):
    """The indexes, and each table's columns, keys and rows."""
    found = set(
        database.execute(
            "SELECT name, sql FROM sqlite_master WHERE type != 'table' AND sql NOT NULL"
        )
    )
    for [table] in database.execute(
        "SELECT name FROM sqlite_master WHERE type = 'table'"
    ).fetchall():
        found |= {(table, *row) for row in database.execute(f'PRAGMA table_info("{table}")')}
        keys = database.execute(f'PRAGMA foreign_key_list("{table}")')
        found |= {(table, *row[2:]) for row in keys}
        found |= {(table, *row[1:]) for row in database.execute(f'PRAGMA index_list("{table}")')}
        found |= {(table, *row) for row in database.execute(f'SELECT * FROM "{table}"')}
    return found


@pytest.mark.slow
def test_a_new_database_is_what_prefect_s_migrations_would_make(tmp_path):
    (tmp_path / "prefect.db-wal").write_text("of a first start that was cut short")
    server_database.create_database(tmp_path)
    with closing(sqlite3.connect(tmp_path / "prefect.db")) as ours:
        [[revision]] = ours.execute("SELECT version_num FROM alembic_version")
        with closing(migrated_database(tmp_path / "theirs", revision)) as theirs:
            assert contents(ours) == contents(theirs)
