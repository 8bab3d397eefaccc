import json
import multiprocessing
import shutil
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import groupby
from types import SimpleNamespace

import pytest

from cuzk import cli
from cuzk.errors import CuzkError, InputError, ResourceError
from cuzk.keys import fetch as fetching
from cuzk.keys import manifest
from cuzk.keys.digests import DigestMemory
from cuzk.keys.srs import TEST_BYTES
from cuzk.snarkpack.srs import SRS_NAME
from tests.golden_aggregates import golden_srs

PAGE = b"<html><head><title>Service unavailable</title></head></html>" * 9


class Gateway(BaseHTTPRequestHandler):
    """Misbehaves in the ways that its script lists, one a request, and then behaves."""

    def do_GET(self):
        server = self.server
        server.asked.append((self.path, self.headers.get("Authorization")))
        folder, _, name = self.path.partition("?")[0].rpartition("/")
        data = server.files[name]
        first, last = self.headers["Range"].removeprefix("bytes=").split("-")
        start, end = int(first), int(last or len(data) - 1) + 1
        server.starts.append(start)
        faults = (server.script.pop(0) if server.script else "").split() + folder.split("/")
        if last:
            server.at_range(start, faults)
        for status in (200, 404, 429, 503):
            if f"page-{status}" in faults:
                return self.reply(status, PAGE, {"Content-Length": len(PAGE)})
        if "foreign-page" in faults:
            return self.reply(200, "Réessayez plus tard".encode("utf-16"), {})
        if "no-range" in faults:
            start, end = 0, len(data)
        if "wrong-range" in faults:
            start += 7
        if start >= len(data):
            return self.reply(416, b"", {"Content-Length": 0})
        body = data[start:end]
        headers = {} if "no-length" in faults else {"Content-Length": len(body)}
        if start:
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{len(data)}"
        if "ranges" in faults:
            headers["Accept-Ranges"] = "bytes"
        if "flip" in faults:
            body = body[:100] + bytes([body[100] ^ 1]) + body[101:]
        self.reply(206 if start else 200, body[:20_000] if "cut" in faults else body, headers)

    def reply(self, status, body, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def gateway(monkeypatch, official, key_bytes, vk):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Gateway)
    server.files = {official[0].cid: key_bytes, official[1].cid: vk.to_bytes()}
    server.script, server.starts, server.asked = [], [], []
    server.at_range = lambda start, faults: None
    server.url = f"http://127.0.0.1:{server.server_port}/ipfs/"
    monkeypatch.setenv("CUZK_GATEWAY", server.url)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(fetching, "FIRST_DELAY_SECONDS", 0)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture
def target(lotus_folder, official):
    lotus_folder.mkdir()
    return lotus_folder / official[0].name


@pytest.fixture
def fetch(gateway, official, target, tmp_path):
    def run(*script, url=gateway.url):
        gateway.script[:] = script
        return fetching.fetch(
            official[0],
            target.parent,
            fetching.parse_gateways([url]),
            DigestMemory(tmp_path / "home"),
        )

    return run


@pytest.mark.parametrize(
    ("script", "starts"),
    [
        ([], [0]),
        (["page-503", "page-200"], [0, 0, 0]),
        (["cut"] * 6, range(0, 140_000, 20_000)),
        (["cut no-length"], [0, 20_000]),
        (["cut", "no-range"], [0, 20_000]),
        (["cut", "page-200", "wrong-range"], [0, 20_000, 20_000, 20_000]),
        (["cut", "foreign-page"], [0, 20_000, 20_000]),
        (["cut flip"], [0, 20_000, 0]),
    ],
)
def test_a_bad_gateway_still_yields_the_right_file(
    fetch, gateway, target, key_bytes, script, starts
):
    assert fetch(*script)
    assert target.read_bytes() == key_bytes
    assert gateway.starts == list(starts)
    assert list(target.parent.iterdir()) == [target]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("page-404", "404"),
        ("page-503", "503"),
        ("page-200", "text instead of the key"),
        ("flip", "its digest is"),
        ("cut no-range", "20,000 bytes are kept"),
    ],
)
def test_nothing_wrong_reaches_the_final_name(fetch, target, fault, cause):
    with pytest.raises(CuzkError, match=cause):
        fetch(*[fault] * 20)
    assert not target.exists()


def test_a_later_run_resumes(fetch, gateway, target, key_bytes):
    with pytest.raises(CuzkError):
        fetch("cut", "page-404")
    assert fetch()
    assert gateway.starts[-1] == 20_000
    assert target.read_bytes() == key_bytes


def test_a_partial_file_that_is_too_long_is_dropped(fetch, target, key_bytes):
    target.with_name(target.name + ".partial").write_bytes(key_bytes + b"\x80")
    assert fetch()
    assert target.read_bytes() == key_bytes


def test_a_sound_file_is_kept_and_a_damaged_one_replaced(fetch, gateway, target, key_bytes):
    target.write_bytes(key_bytes)
    assert not fetch()
    assert not gateway.starts
    target.write_bytes(PAGE)
    assert fetch()
    assert target.read_bytes() == key_bytes


def test_a_full_disk_and_a_bad_address_are_named(fetch, monkeypatch):
    with pytest.raises(InputError, match="http://"):
        fetch(url="not an address")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(ResourceError, match="1,000 free"):
        fetch()


@pytest.fixture
def ranged(gateway, monkeypatch):
    monkeypatch.setattr(fetching, "RANGE_BYTES", 30_000)
    return gateway.url + "ranges/"


def test_ranges_come_side_by_side(fetch, gateway, ranged, target, key_bytes):
    together, first_four = threading.Barrier(4), iter(range(4))
    gateway.at_range = lambda *_: next(first_four, None) is None or together.wait(60)
    assert fetch(url=ranged) and target.read_bytes() == key_bytes
    assert len(gateway.starts) > 5 and gateway.starts.count(0) == 1 and not together.broken


@pytest.mark.parametrize("fault", ["cut", "page-200", "page-429", "no-range", "wrong-range"])
def test_ranges_that_always_go_wrong_still_yield_the_file(
    fetch, gateway, ranged, target, key_bytes, fault
):
    gateway.at_range = lambda _, faults: faults.append(fault)
    assert fetch(url=ranged) and target.read_bytes() == key_bytes


@pytest.mark.parametrize("fault", ["page-404", "page-503", "flip", "cut/no-range"])
def test_gateways_are_tried_in_turn(gateway, target, key_bytes, fault):
    flags = "--gateway", f"{gateway.url}{fault}/", "--gateway", f"{gateway.url}good/"
    assert cli.run(["params", "fetch", "wpost-2k", *flags]) == 0
    assert target.read_bytes() == key_bytes
    folders = [path.rpartition("/")[0] for path, _ in gateway.asked]
    assert [folder for folder, _ in groupby(folders)] == [f"/ipfs/{fault}", "/ipfs/good"]


def test_tokens_reach_the_gateway_and_no_message(gateway, target, capsys):
    bad = gateway.url.replace("//", "//s3cret@") + "page-503/?key=s3cret"
    flags = "--gateway", bad, "--gateway", bad.replace("503", "404")
    assert cli.run(["params", "fetch", "wpost-2k", *flags]) == 1
    said = "".join(capsys.readouterr())
    assert "s3cret" not in said and "503 Service Unavailable; nor from" in said
    assert all(path.endswith("?key=s3cret") and login for path, login in gateway.asked)


def fetch_in_a_process(entries, together):
    manifest.official_files().update({entry.name: entry for entry in entries})
    together.wait()
    raise SystemExit(cli.run(["params", "fetch", "wpost-2k"]))


def test_two_fetchers_download_each_file_once(gateway, official, target, key_bytes):
    gateway.script[:] = ["", "cut"]
    processes = multiprocessing.get_context("spawn")
    arguments = (official, processes.Barrier(2))
    fetchers = [processes.Process(target=fetch_in_a_process, args=arguments) for _ in range(2)]
    for fetcher in fetchers:
        fetcher.start()
    for fetcher in fetchers:
        fetcher.join()
    assert [fetcher.exitcode for fetcher in fetchers] == [0, 0]
    assert gateway.starts == [0, 0, 20_000]
    assert target.read_bytes() == key_bytes
    assert sorted(path.suffix for path in target.parent.iterdir()) == [".params", ".vk"]


def test_fetched_keys_are_listed_and_need_no_second_hashing(capsys):
    def run(*words):
        assert cli.run(["params", *words, "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    assert [file["downloaded"] for file in run("fetch", "wpost-2k", "--vk-only")] == [True]
    assert [file["downloaded"] for file in run("fetch", "wpost-2k")] == [False, True]
    assert [file["official"] for file in run("list")] == [True, True]
    assert [file["remembered"] for file in run("check")] == [True, True]


def test_the_srs_is_fetched_only_by_name_and_with_its_digest(gateway, make_official, lotus_folder):
    sound, path = golden_srs().path.read_bytes(), lotus_folder / SRS_NAME
    # Like the official one, it is longer than any test SRS.
    sound += bytes(TEST_BYTES)
    gateway.files[make_official(SRS_NAME, sound).cid] = sound
    assert cli.run(["params", "fetch", "wpost-2k"]) == 0 and not path.exists()
    gateway.script[:] = ["flip"]
    assert cli.run(["params", "fetch", "srs"]) == 1 and not path.exists()
    for before in None, sound[:1000], sound[:-1] + b"\1":
        if before:
            path.write_bytes(before)
        gateway.script[:] = ["page-200", "cut"]
        assert cli.run(["params", "fetch", "srs"]) == 0 and path.read_bytes() == sound
        assert cli.run(["params", "check", "srs"]) == 0


def test_a_damaged_official_srs_is_not_listed_as_a_test_one(make_official, lotus_folder, capsys):
    sound = golden_srs().path.read_bytes() + bytes(TEST_BYTES)
    make_official(SRS_NAME, sound)
    lotus_folder.mkdir(exist_ok=True)
    (lotus_folder / SRS_NAME).write_bytes(sound[:-1] + b"\1")
    assert cli.run(["params", "list", "srs", "--json"]) == 0
    [listed] = json.loads(capsys.readouterr().out)
    assert "is damaged" in listed["problem"] and "params fetch srs" in listed["problem"]


@pytest.mark.parametrize("proxy", ["socks5://127.0.0.1:1", "socks://127.0.0.1:1"])
def test_a_gateway_on_loopback_needs_no_proxy(proxy, gateway, target, key_bytes, monkeypatch):
    monkeypatch.delenv("no_proxy")
    monkeypatch.delenv("NO_PROXY", raising=False)
    monkeypatch.setenv("all_proxy", proxy)
    assert cli.run(["params", "fetch", "wpost-2k"]) == 0
    assert target.read_bytes() == key_bytes


def test_another_gateway_is_reached_through_a_socks_proxy(gateway, target, key_bytes, monkeypatch):
    class SocksThenGateway(Gateway):
        def handle(self):
            self.rfile.read(3)
            self.wfile.write(b"\5\0")
            asked.append(self.rfile.read(self.rfile.read(5)[4] + 2)[:-2])
            self.wfile.write(b"\5\0\0\1" + bytes(6))
            super().handle()

    asked, gateway.RequestHandlerClass = [], SocksThenGateway
    for name in ("http_proxy", "HTTP_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("all_proxy", f"socks5://127.0.0.1:{gateway.server_port}")
    assert cli.run(["params", "fetch", "wpost-2k", "--gateway", "http://gateway.invalid/ipfs"]) == 0
    assert target.read_bytes() == key_bytes and set(asked) == {b"gateway.invalid"}
