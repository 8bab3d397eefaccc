"""The worker's side of Lotus's protocol, against a miner that can be made to misbehave."""

import json
import threading
import uuid
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

from cuzk.errors import InputError
from cuzk.filecoin.registry import Kind
from cuzk.service.lotus import calls, link
from cuzk.service.lotus.miner import Miner
from cuzk.storage.ledger import interests
from cuzk.storage.ledger.interests import Party
from tests.filecoin.test_chain import b64
from tests.lotus.rig import C1, linked
from tests.rpc.rig import stamps
from tests.servers import until

PERMISSIONS = {"operator": ["read", "admin"], "dial": ["admin"], "reader": ["read"]}
SECTOR = {"ID": {"Miner": C1.miner_id, "Number": C1.sector_number}, "ProofType": 5}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        miner = self.server
        call = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        method, params, reply = call["method"].removeprefix("Filecoin."), call["params"], {}
        if method == "AuthVerify":
            reply = {"result": PERMISSIONS[params[0]]} if params[0] in PERMISSIONS else None
        elif method == "Session":
            reply = {"result": miner.session}
        elif method == "WorkerConnect":
            miner.workers.append(params[0])
        else:
            miner.returns.append(params)
            reply = {"error": {"code": 1, "message": miner.refusal}} if miner.refusal else {}
        known = self.headers["Authorization"].removeprefix("Bearer ") in PERMISSIONS
        reply = {"error": {"code": 1, "message": "JWT failed"}} if reply is None else reply
        with suppress(ConnectionError):
            self.send_response(200 if known else 401)
            self.end_headers()
            self.wfile.write(json.dumps({"jsonrpc": "2.0", "id": call["id"]} | reply).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def miner(monkeypatch):
    monkeypatch.setattr(link, "PAUSE_SECONDS", 0.05)
    monkeypatch.setattr(calls, "RETRY_SECONDS", 0.05)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.session, server.workers, server.returns, server.refusal = "first", [], [], None
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def post(miner, method, *params, token="dial"):
    body = {"jsonrpc": "2.0", "id": 7, "method": f"Filecoin.{method}", "params": params}
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    url = until(lambda: miner.workers)[-1]
    return httpx.post(url, json=body, headers=headers, trust_env=False, verify=False, timeout=60)


def test_a_result_is_repeated_until_it_is_acknowledged_across_restarts_of_both(start, miner):
    with linked(start, miner.server_port, working=False) as rig:
        call = post(miner, "SealCommit2", SECTOR, b64(C1.payloads[0])).json()["result"]
        assert call["Sector"] == SECTOR["ID"]
        until(rig.jobs.ledger.unfinished)
        cut_short = calls.new_call(Kind.SNAP, 1, 2)
        miner.refusal = "the datastore is busy"
        interests.record(rig.jobs.database, cut_short, None)

    with linked(start, miner.server_port) as rig:
        proved = [call, b64(stamps(C1)), None]
        until(lambda: miner.returns.count(proved) >= 2)
        assert {error["Code"] for c, _, error in miner.returns if c["ID"] == cut_short.id} == {101}
        miner.session, miner.refusal = "second", "result for call 1 already reported"
        until(
            lambda: len(miner.workers) == 3 and not interests.read(rig.jobs.database, Party.LOTUS)
        )
        assert len(rig.engine.started) == 1


def test_bad_calls_are_named_and_strangers_refused(start, miner):
    with linked(start, miner.server_port) as rig:
        for token in (None, "reader", "forged"):
            assert post(miner, "Version", token=token).status_code == 401
        assert post(miner, "SealPreCommit1").json()["error"]["code"] == -32601
        assert "base64" in post(miner, "SealCommit2", SECTOR, "?").json()["error"]["message"]

        another = SECTOR | {"ID": {"Miner": C1.miner_id, "Number": 0}}
        post(miner, "SealCommit2", another, b64(C1.payloads[0]))
        [(_, proof, error)] = until(lambda: miner.returns)
        assert proof is None and "replica_id is not that of" in error["Message"]

        rig.engine.faults[Kind.POREP].append(InputError("a fault"))
        post(miner, "SealCommit2", SECTOR, b64(C1.payloads[0]))
        assert "a fault" in until(lambda: miner.returns[1:])[0][2]["Message"]

        rig.link.drain()
        assert post(miner, "Session").json()["result"] == str(uuid.UUID(int=0))
        assert "error" in post(miner, "SealCommit2", SECTOR, b64(C1.payloads[0])).json()


@pytest.mark.parametrize("token", ["reader", "forged"])
def test_a_token_that_will_not_do_is_refused_at_the_start(start, miner, token):
    with pytest.raises(InputError, match="--perm admin"), linked(start, miner.server_port, token):
        pass


def test_the_miner_s_address_is_read_as_lotus_spells_it():
    for address, url in {
        "/ip6/::1/tcp/2345/http\n": "http://[::1]:2345/rpc/v0",
        "/dns/miner.example/tcp/8443/wss": "https://miner.example:8443/rpc/v0",
        "ws://10.0.0.2:2345/rpc/v0": "http://10.0.0.2:2345/rpc/v0",
    }.items():
        assert str(Miner(f"a.b-c_d:{address}").url) == url
    for wrong in ("/ip4/127.0.0.1/tcp/2345/http", "http://miner:2345", "secret", "secret:miner"):
        with pytest.raises(InputError, match="must be TOKEN") as caught:
            Miner(wrong)
        assert "secret" not in str(caught.value)
