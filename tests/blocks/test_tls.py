"""Mutual TLS, and the reloading of its certificates."""

import ssl
import time
from dataclasses import replace
from unittest.mock import Mock

import grpc
import httpx
import pytest

from cuzk.errors import DeviceError, InputError, KeyFileError
from cuzk.filecoin.registry import Kind
from cuzk.service import access
from cuzk.service.grpc.client import Client
from cuzk.service.rpc_server import RpcServer
from cuzk.settings import load_settings
from tests.blocks.hosts import make_certificates
from tests.rpc.rig import sample
from tests.servers import free_ports


@pytest.fixture
def sites(tmp_path):
    return [make_certificates(tmp_path, name) for name in ("ours", "theirs")]


def admits(rig, server, caller):
    """Whether gRPC and HTTP both serve `caller`, who expects the authority of `server`."""
    context = ssl.create_default_context(cafile=server["tls_client_ca"])
    pair = []
    if caller:
        context.load_cert_chain(caller["tls_cert"], caller["tls_key"])
        pair = [caller[name].read_bytes() for name in ("tls_key", "tls_cert")]
    credentials = grpc.ssl_channel_credentials(server["tls_client_ca"].read_bytes(), *pair)
    with Client(rig.server.address) as client:
        alone = [("grpc.use_local_subchannel_pool", 1)]
        client.channel = grpc.secure_channel(rig.server.address, credentials, alone)
        try:
            by_grpc = bool(client.GetStatus().queues)
        except grpc.RpcError:
            by_grpc = False
    url = rig.server.web_url.replace("0.0.0.0", "127.0.0.1")
    try:
        by_http = httpx.get(f"{url}/live", verify=context, trust_env=False).is_success
    except httpx.TransportError:
        by_http = False
    assert by_grpc == by_http
    return by_grpc


def test_only_a_valid_certificate_is_admitted_and_certificates_reload(start, sites, monkeypatch):
    ours, theirs = sites
    monkeypatch.setattr(access, "LOOPBACK", ())  # So that no network is admitted.
    rig = start(working=False, metrics_listen="0.0.0.0:0", **ours)
    assert admits(rig, ours, ours)
    assert not admits(rig, ours, theirs) and not admits(rig, ours, None)
    with pytest.raises(grpc.RpcError):
        rig.client.GetStatus()

    with pytest.raises(InputError, match="not a certificate and its unencrypted key"):
        rig.service.reload(replace(rig.settings, tls_key=theirs["tls_key"], drain_timeout=1))
    assert admits(rig, ours, ours) and rig.service.settings == rig.settings
    rig.service.reload(replace(rig.settings, **theirs))
    assert admits(rig, theirs, theirs) and not admits(rig, theirs, ours)


def test_the_other_prover_and_haproxy_are_clients(start, sites, tmp_path, make_proxy):
    ours, post = sites[0], sample(Kind.WINNING)
    far = start(working=False, metrics_listen="0.0.0.0:0", required="winning-2k", **ours)
    own = {name: ours[name] for name in ("tls_cert", "tls_key")}
    other = {"other_prover": far.server.address, "other_prover_ca": ours["tls_client_ca"]}
    near = start(working=False, home=tmp_path / "near", role="first", **own, **other)
    near.engine.faults[Kind.WINNING].append(DeviceError("so that the request is handed over"))
    near.engine.keys.verifying_key = Mock(side_effect=KeyFileError("there is none"))
    assert "its proof is not valid" in near.prove(post).error_message  # It is only a stand-in's.
    assert len(far.engine.started) == 2  # The first was its trial.
    assert near.server.other_prover_fault(probe=True) is None

    (both := tmp_path / "haproxy.pem").write_bytes(b"".join(f.read_bytes() for f in own.values()))
    # The call can reach the second host only if that host's check has passed.
    down = "127.0.0.1:{}".format(*free_ports(1))
    hosts = [
        (each, far.server.metrics_address.split(":")[1]) for each in (down, far.server.address)
    ]
    proxy = make_proxy(*hosts, WINNING_RETRIES=5, TLS_CERT=both, TLS_CA=ours["tls_client_ca"])
    time.sleep(2)
    proxy.win()
    far.close()
    assert "does not answer" in near.server.other_prover_fault(probe=True)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"tls_key": None}, "go together"),
        ({"tls_client_ca": None}, "go together"),
        ({"tls_cert": "/nowhere.pem"}, "tls_cert: cannot read"),
        ({"tls_client_ca": __file__}, "holds no certificate"),
    ],
)
def test_wrong_files_are_named(sites, change, words):
    with pytest.raises(InputError, match=words):
        RpcServer(load_settings({"listen": "127.0.0.1:0"} | sites[0] | change))
