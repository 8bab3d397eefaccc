import socket
import stat
import threading
from ipaddress import ip_network

import grpc
import httpx
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from cuzk.errors import InputError
from cuzk.service import access
from cuzk.service.access import Guard
from cuzk.service.grpc.client import Client
from cuzk.service.grpc.schema import pb
from cuzk.service.rpc_server import RpcServer
from cuzk.settings import Settings, load_settings
from tests.servers import until


def test_the_default_address_is_loopback():
    assert Settings().listen.startswith("127.0.0.1:")


@pytest.mark.parametrize(
    ("peer", "by_default", "when_listed"),
    [
        ("unix:", True, True),
        ("ipv4:127.0.0.1:5000", True, True),
        ("ipv6:%5B::1%5D:5000", True, True),
        ("ipv6:[::ffff:127.0.0.1]:5000", True, True),
        ("ipv4:192.0.2.7:5000", False, True),
        ("ipv6:%5B::ffff:192.0.2.7%5D:5000", False, True),
        ("ipv6:%5B2001:db8::1%25eth0%5D:5000", False, True),
        ("ipv4:198.51.100.7:5000", False, False),
        ("something new", False, False),
        ("", False, False),
    ],
)
def test_who_is_served(peer, by_default, when_listed):
    listed = Guard([ip_network("192.0.2.0/24"), ip_network("2001:db8::/32")])
    assert (Guard([]).peer_refusal(peer) is None) == by_default
    assert (listed.peer_refusal(peer) is None) == when_listed


def test_a_stranger_is_refused_everywhere_and_told_the_setting(start, monkeypatch):
    monkeypatch.setattr(access, "LOOPBACK", ())  # Which makes this test the stranger.
    rig = start(metrics_listen="127.0.0.1:0", allowed_networks="192.0.2.0/24")
    health, question = (
        health_pb2_grpc.HealthStub(rig.client.channel),
        health_pb2.HealthCheckRequest(),
    )
    for call in (
        rig.client.Prove,
        rig.client.GetStatus,
        lambda: health.Check(question),
        lambda: next(health.Watch(question)),
    ):
        with pytest.raises(grpc.RpcError) as caught:
            call()
        assert caught.value.code() == grpc.StatusCode.PERMISSION_DENIED
        assert "allowed_networks" in caught.value.details()
    claim = {"X-Forwarded-For": "192.0.2.7"}
    page = httpx.get(f"http://{rig.server.metrics_address}/metrics", headers=claim)
    assert (page.status_code, "allowed_networks" in page.text) == (403, True)
    rig.close()
    assert start(allowed_networks="127.0.0.0/24").client.GetStatus().queues


def test_a_caller_that_hangs_up_early_is_not_logged_as_a_stranger(rig, monkeypatch):
    peers, warnings, hung_up, judge = [], [], threading.Event(), Guard.peer_refusal

    def judge_and_note(guard, peer):
        refusal = judge(guard, peer)
        peers.append(peer)
        return refusal

    rig.client.GetStatus()
    monkeypatch.setattr(Guard, "peer_refusal", judge_and_note)
    monkeypatch.setattr(access.log, "warning", lambda *words: warnings.append(words))

    def call_a_busy_server():
        hung_up.clear()
        rig.server._loop.call_soon_threadsafe(hung_up.wait)
        with Client(rig.server.address) as client, pytest.raises(grpc.RpcError):
            client.stub("GetStatus")(pb.GetStatusRequest(), timeout=0.1)
        hung_up.set()
        return "" in peers

    until(call_a_busy_server, "a call with no caller")
    assert not warnings


def test_an_open_address_is_announced_with_the_setting(monkeypatch):
    warnings = []
    monkeypatch.setattr(access.log, "warning", lambda text, *facts: warnings.append(text % facts))
    for address in ("127.0.0.1:1", "[::1]:1", "unix:///x", "0.0.0.0:9820"):
        Guard([]).announce(address)
    [warning] = warnings
    assert "0.0.0.0:9820" in warning
    assert "allowed_networks" in warning


def test_a_socket_is_closed_to_other_users_and_removed_at_the_end(start, socket_path):
    rig = start(listen=f"unix://{socket_path}")
    assert rig.client.GetStatus().queues
    assert stat.S_IMODE(socket_path.stat().st_mode) == 0o600
    rig.close()
    assert not socket_path.exists()


def test_defect_11_a_live_address_is_refused_and_a_dead_socket_replaced(start, socket_path):
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind(str(socket_path))
    for listen in (f"unix://{socket_path}", "127.0.0.1:0"):
        rig = start(listen=listen)
        with pytest.raises(InputError, match="in use"):
            RpcServer(load_settings({"listen": rig.server.address}))
        assert rig.client.GetStatus().queues
        rig.close()


def test_a_taken_http_address_is_refused_by_its_setting(start):
    taken = start(working=False, metrics_listen="127.0.0.1:0").server.metrics_address
    with pytest.raises(InputError, match="metrics_listen: cannot listen"):
        RpcServer(load_settings({"listen": "127.0.0.1:0", "metrics_listen": taken}))


def test_a_file_is_never_replaced_by_the_socket(socket_path):
    socket_path.write_text("notes")
    with pytest.raises(InputError, match="not a socket"):
        RpcServer(load_settings({"listen": f"unix://{socket_path}"}))
    assert socket_path.read_text() == "notes"


def test_a_server_that_never_started_frees_its_address(start):
    server = RpcServer(load_settings({"listen": "127.0.0.1:0"}))
    server.close()
    assert start(listen=server.address).client.GetStatus().queues
