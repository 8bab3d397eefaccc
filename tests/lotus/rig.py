"""A miner that can be made to misbehave, and a link to it on a service with the stand-in engine."""

import json
import threading
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

from tests.filecoin.test_chain import b64, cid
from tests.golden_cases import golden_request
from tests.servers import until

C1, SNAP = golden_request("porep-2k-a"), golden_request("snap-2k")
SNAP_CIDS = [
    cid(SNAP.comm_r_old.hex()),
    cid(SNAP.comm_r_new.hex()),
    cid(SNAP.comm_d_new.hex(), "0181e203922020"),
]
PERMISSIONS = {"operator": ["read", "admin"], "dial": ["admin"], "reader": ["read"]}
PERMISSIONS["liar"] = "not-admin"
SECTOR = {"ID": {"Miner": C1.miner_id, "Number": C1.sector_number}, "ProofType": 5}


class FakeMiner(ThreadingHTTPServer):
    """`answers` has the result of each method that needs no thought."""

    request_queue_size = 128

    def __init__(self, actor=C1.miner_id):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answers = {"Session": "first", "ActorAddress": f"f0{actor}", "ActorSectorSize": 2048}
        self.workers, self.returns, self.refusal = [], [], None
        self.is_daemon = self.is_away = False
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *details):
        self.shutdown()
        super().__exit__(*details)

    def answer(self, method, params):
        if method == "AuthVerify":
            return {"result": PERMISSIONS[params[0]]} if params[0] in PERMISSIONS else _error("JWT")
        if self.is_daemon and method != "Session":
            return _error(f"method 'Filecoin.{method}' not found", -32601)
        if method in self.answers:
            return {"result": self.answers[method]}
        if method == "WorkerConnect":
            self.workers.append(params[0])
            return {}
        self.returns.append(params)
        return _error(self.refusal) if self.refusal else {}

    def post(self, method, *params, token="dial"):
        """Call the worker that joined last."""
        body = {"jsonrpc": "2.0", "id": 7, "method": f"Filecoin.{method}", "params": params}
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        options = {"trust_env": False, "verify": False, "timeout": 120}
        return httpx.post(until(lambda: self.workers)[-1], json=body, headers=headers, **options)

    def commit(self, sector=SECTOR):
        return self.post("SealCommit2", sector, b64(C1.payloads[0])).json()["result"]

    def offered(self):
        return sorted(self.post("TaskTypes").json()["result"])


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        call = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.server.is_away:
            return
        reply = self.server.answer(call["method"].removeprefix("Filecoin."), call["params"])
        known = self.headers["Authorization"].removeprefix("Bearer ") in PERMISSIONS
        with suppress(ConnectionError):
            self.send_response(200 if known else 401)
            self.end_headers()
            self.wfile.write(json.dumps({"jsonrpc": "2.0", "id": call["id"]} | reply).encode())

    def log_message(self, *_):
        pass


def _error(message, code=1):
    return {"error": {"code": code, "message": message}}


def api_info(miner_port, token="operator"):
    return f"MINER_API_INFO={token}:/ip4/127.0.0.1/tcp/{miner_port}/http"


@contextmanager
def linked(start, miner_port, token="operator", **flags):
    link = {"lotus_miner": api_info(miner_port, token), "lotus_listen": "127.0.0.1:0"}
    with closing(start(**link | flags)) as rig:
        rig.link = rig.service._lotus
        yield rig
