"""Against the Go program in miner/, which is made of Lotus's own client, types and rules."""

import json
import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

from cuzk.filecoin.registry import Kind
from cuzk.service.lotus import api
from tests.filecoin.test_chain import b64
from tests.lotus.rig import C1, SNAP, SNAP_CIDS, linked
from tests.rpc.rig import stamps
from tests.servers import until

pytestmark = [pytest.mark.long, pytest.mark.skipif(not shutil.which("go"), reason="needs Go")]

SOURCE = Path(__file__).with_name("miner")
NO_SESSION = "00000000-0000-0000-0000-000000000000"


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    """The first build fetches Lotus, and takes two minutes of one core."""

    def go(*words):
        environment = os.environ | {"CGO_ENABLED": "0"}
        return subprocess.check_output(["go", *words], cwd=SOURCE, env=environment)

    folder = tmp_path_factory.mktemp("miner")
    lotus = json.loads(go("mod", "download", "-json", "github.com/filecoin-project/lotus"))["Dir"]
    rules = {f"{SOURCE}/sealer/sched_resources.go": f"{lotus}/storage/sealer/sched_resources.go"}
    (folder / "overlay.json").write_text(json.dumps({"Replace": rules}))
    quickly = ("-gcflags=all=-N -l -dwarf=false", "-ldflags=-w")
    go("build", *quickly, "-overlay", folder / "overlay.json", "-o", folder / "miner", ".")
    return folder / "miner"


@contextmanager
def running(program, port=0):
    """Yields a function that calls the program's Control."""
    with subprocess.Popen([program, f"127.0.0.1:{port}"], stdout=subprocess.PIPE) as process:
        address = process.stdout.readline().decode().strip()

        def control(method, *params):
            body = {"jsonrpc": "2.0", "id": 1, "method": f"Filecoin.{method}", "params": params}
            reply = httpx.post(f"http://{address}/control", json=body, trust_env=False, timeout=60)
            assert "error" not in reply.json()
            return reply.json().get("result")

        control.port = address.rpartition(":")[2]
        try:
            yield control
        finally:
            process.kill()


def test_lotus_s_rules_schedule_us_only_by_our_own_table(start, program, monkeypatch):
    monkeypatch.setattr(api, "total_memory", lambda: 64 << 30)
    monkeypatch.setattr(api, "available_memory", lambda: 32 << 30)
    with running(program) as miner, linked(start, miner.port):
        until(lambda: miner("Session") != NO_SESSION)
        for task in api.TASKS.values():
            assert [miner("Room", task, seal, True) for seal in range(20)] == [4] * 20
            assert miner("Room", task, 8, False) == 0
        assert miner("Room", "post/v0/windowproof", 8, True) == 0


def test_both_tasks_come_back_although_both_sides_restart(start, program):
    with running(program) as miner, linked(start, miner.port) as rig:
        until(lambda: miner("Session") != NO_SESSION)
        refused = miner("Commit", C1.miner_id, 1, 5, b64(C1.payloads[0]))
        assert "replica_id" in until(lambda: miner("Result", refused))["Error"]["Message"]

    with running(program, miner.port) as miner, linked(start, miner.port, working=False) as rig:
        until(lambda: miner("Session") != NO_SESSION)
        commit = miner("Commit", C1.miner_id, C1.sector_number, 5, b64(C1.payloads[0]))
        update = miner("Update", 1000, 3, 10, *SNAP_CIDS, list(map(b64, SNAP.payloads)))
        until(lambda: len(rig.jobs.ledger.unfinished()) == 2)

    with linked(start, miner.port) as rig:
        until(lambda: not rig.jobs.ledger.unfinished())
        with running(program, miner.port) as miner:
            until(lambda: miner("Session") != NO_SESSION)
            assert [
                until(lambda call=call: miner("Result", call)) for call in (commit, update)
            ] == [
                {"Method": "ReturnSealCommit2", "Proof": b64(stamps(C1)), "Error": None},
                {"Method": "ReturnProveReplicaUpdate2", "Proof": b64(stamps(SNAP)), "Error": None},
            ]
        assert {kind for kind, _ in rig.engine.started} == {Kind.POREP, Kind.SNAP}
