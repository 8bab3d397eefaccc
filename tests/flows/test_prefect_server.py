"""Who may call our Prefect server, and what happens when it stops answering."""

import os
import signal
import socket
import sqlite3
import sys
import time
from contextlib import closing
from pathlib import Path

import httpx
import pytest
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Route, WebSocketRoute
from starlette.testclient import TestClient
from starlette.websockets import WebSocketDisconnect

from cuzk.errors import InputError
from cuzk.flows.runtime import server as servers
from cuzk.flows.runtime.server_process import LocalOnly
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


@pytest.fixture
def guarded():
    async def greet(websocket):
        await websocket.accept()
        await websocket.close()

    routes = [Route("/", lambda _: PlainTextResponse("")), WebSocketRoute("/", greet)]
    return TestClient(LocalOnly(Starlette(routes=routes), "Prover", ["https://ours.example"]))


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "localhost"},
        {"host": "127.0.0.1:4200", "origin": "http://127.0.0.1:4200"},
        {"host": "LOCALHOST:8000", "origin": "http://localhost:8000"},  # Through a tunnel.
        {"host": "[::1]:4200"},
        {"host": "prover:4200"},
        {"host": "localhost", "origin": "https://ours.example"},
    ],
)
def test_loopback_and_ui_host_are_served(guarded, headers):
    assert guarded.get("/", headers=headers).status_code == 200
    with guarded.websocket_connect("/", headers=headers):
        pass


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "page.example:4200"},
        {"host": "localhost.page.example"},
        {"host": "127.0.0.1.page.example"},
        {"host": "192.0.2.1"},
        {"host": "[::1"},
        {"host": ""},
        {"host": "localhost", "origin": "http://page.example"},
        {"host": "localhost", "origin": "null"},
    ],
)
def test_a_web_page_is_refused_and_told_of_the_password(guarded, headers):
    refusal = guarded.get("/", headers=headers)
    assert refusal.status_code == 403 and servers.PASSWORD in refusal.text
    with pytest.raises(WebSocketDisconnect), guarded.websocket_connect("/", headers=headers):
        pass


@pytest.mark.slow
def test_the_real_server_refuses_a_foreign_host(prefect_url):
    assert httpx.get(f"{prefect_url}/health").status_code == 200
    assert httpx.get(f"{prefect_url}/health", headers={"host": "page.example"}).status_code == 403
    url = httpx.URL(prefect_url)
    for host, status in (("localhost", b"101"), ("page.example", b"403")):
        with socket.create_connection((url.host, url.port)) as connection:
            connection.sendall(
                f"GET /api/events/out HTTP/1.1\r\nHost: {host}\r\nUpgrade: websocket\r\n"
                "Connection: Upgrade\r\nSec-WebSocket-Version: 13\r\n"
                "Sec-WebSocket-Protocol: prefect\r\n"
                f"Sec-WebSocket-Key: {'A' * 22}==\r\n\r\n".encode()
            )
            assert connection.recv(1000).split()[1] == status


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
    servers.create_database(tmp_path)
    with closing(sqlite3.connect(tmp_path / "prefect.db")) as ours:
        [[revision]] = ours.execute("SELECT version_num FROM alembic_version")
        with closing(migrated_database(tmp_path / "theirs", revision)) as theirs:
            assert contents(ours) == contents(theirs)
