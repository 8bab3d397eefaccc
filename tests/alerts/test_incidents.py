"""Each kind of incident, from its real source to the ledger, the metric, Prefect and an address."""

import hashlib
import resource
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import closing

import grpc
import httpx
import pytest

from cuzk.errors import DeviceError, InvalidProofError
from cuzk.filecoin.registry import Kind
from cuzk.filecoin.request import write_request
from cuzk.incidents import Incident, Trouble
from cuzk.jobs import sweeper
from cuzk.keys import manifest
from cuzk.keys.scrub import Scrubber
from cuzk.keys.store import KeyStore
from cuzk.service import watch
from cuzk.service.alerts import events
from cuzk.settings import load_settings
from cuzk.storage.errors import StorageError
from cuzk.storage.ledger import incidents
from tests.history.simulation import record, seeded
from tests.jobs.rig import sample
from tests.rpc.rig import Rig
from tests.rpc.test_switching import POST, SECTOR_PROOF, other, with_real_verifier  # noqa: F401
from tests.servers import PREFECT_LOGIN, until

pytestmark = pytest.mark.slow

DOOMED_SERVICE = """
import os, pathlib, sys
from cuzk.storage.ledger.database import Database
from cuzk.storage.ledger.leases import Lease
lease = Lease(Database(home := pathlib.Path(sys.argv[1])), home, 3600)
lease.offer = {}
lease.renew()
os.kill(os.getpid(), 9)
"""


class Sources:
    """A method for each kind, which brings it about and returns words of its message."""

    def __init__(self, fixture):
        self.fixture = fixture
        self.home, self.patch, self.listener, self.other, self.closing = map(
            fixture, ("tmp_path", "monkeypatch", "listener", "other", "closing_stack")
        )

    def start(self, **flags):
        (inbox := self.home / "inbox").mkdir()
        given = {"home": self.home, "inbox": inbox, "inbox_patience": 0, "disk_reserve": 0}
        given |= {"listen": "127.0.0.1:0", "metrics_listen": "127.0.0.1:0"}
        given |= {"inbox_schedule": "1h"}
        given |= {"notify": self.listener.address, "notify_wait": 0}
        settings = load_settings(given | {"work_pool": secrets.token_hex(4)} | flags)
        engine = with_real_verifier(settings.engine)
        self.rig = self._owned(Rig(settings, engine, self.fixture("prefect_url"), scheduled=True))
        return self.rig

    def post_failed(self):
        rig = self.start()
        rig.engine.faults[Kind.WPOST].append(DeviceError("Xid 79"))
        rig.prove(POST)
        return "Xid 79"

    def crash(self):
        subprocess.run([sys.executable, "-c", DOOMED_SERVICE, self.home])
        self.start()
        return "died"

    def ledger_failed(self):
        rig, limits = self.start(), resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
        try:
            with pytest.raises(StorageError):
                rig.worker.lease.renew()
            until(lambda: self.listener.titles == ["the ledger cannot be used"], "the outage")
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        return f"{self.home} cannot be written: File too large"

    def job_failed(self):
        rig = self.start()
        rig.engine.faults[Kind.SNAP].append(DeviceError("Xid 79"))
        rig.prove(sample("snap"))
        return "Xid 79"

    def deadline_missed(self):
        self.patch.setattr(watch, "late_jobs", lambda _: ())  # Or it may be at risk as well.
        self.start().worker.submit_request(POST, deadline=time.time() - 90)
        return "after its deadline"

    def deadline_at_risk(self):
        rig = self.start()
        rig.engine.held.add(Kind.WPOST)
        alike = {"circuit": "wpost-2k", "partitions": 1}
        record(rig.jobs.database, seeded(0), facts=alike, partitions=1, slow={"msm_h": 10_000})
        rig.worker.submit_request(POST, deadline=time.time() + 100)
        return "needs about"

    def disk_low(self):
        self.start(disk_reserve="1000000TiB")
        return "disk_reserve is"

    def key_missing(self):
        rig = self.start()
        rig.engine.find_key = KeyStore(self.home).find
        self._drop_and_sweep()
        return "wpost-2k"

    def key_damaged(self):
        self.start()
        folder = shutil.copytree(self.fixture("wpost_params"), self.home / "keys")
        for path in folder.iterdir():  # They become official keys.
            digest = manifest.manifest_digest(hashlib.blake2b(path.read_bytes()))
            entry = manifest.Entry(path.name, "Qm", digest, 2048)
            self.patch.setitem(manifest.official_files(), path.name, entry)
        [key] = folder.glob("*.params")
        key.write_bytes((sound := key.read_bytes())[:-1] + bytes([sound[-1] ^ 1]))
        self._owned(Scrubber(KeyStore(self.home, folder))).start(interval=0)
        return "is damaged"

    def undelivered(self):
        self.start()
        (self.home / "outbox/input.proof").mkdir(parents=True)
        self._drop_and_sweep()
        return "input.proof"

    def file_rejected(self):
        self.start()
        (self.home / "inbox/page").write_text("<html>")
        self._run_flow("sweep-inbox")
        return "HTML"

    def request_refused(self):
        with pytest.raises(grpc.RpcError):
            self.start(max_queued_bytes=1).prove(sample(Kind.SNAP))
        return "max_queued_bytes"

    def flow_failed(self):
        self.start()
        self._run_flow("summary", since="whenever")
        return "expected a duration"

    def partition_redone(self):
        rig = self.start()
        rig.engine.faults[Kind.WPOST].append(InvalidProofError("a flipped bit"))
        rig.worker.submit_request(POST)
        return "did not verify"

    def fallback(self):
        rig = self.start(role="first", other_prover=self.other.address, window_post_patience="2s")
        rig.engine.held.add(Kind.WPOST)
        assert rig.prove(POST).proof == self.other.proof
        return "goes to the other prover"

    def disagreement(self):
        self.other.proof = SECTOR_PROOF
        self.start(role="shadow", other_prover=self.other.address).prove(POST)
        return "not valid"

    def slowdown(self):
        database, random, now = self.start().jobs.database, seeded(0), time.time()
        record(database, random, 10, now - 86400, partitions=2)
        record(database, random, 6, now - 1000, partitions=2, slow={"msm_h": 2})
        self._run_flow("check-regressions")
        return "msm_h"

    def _drop_and_sweep(self):
        write_request(POST, self.home / "inbox/input")
        self._run_flow("sweep-inbox")

    def _run_flow(self, name, **parameters):
        from cuzk.flows.runtime.client import connect

        with connect(self.rig.service._prefect) as client:
            deployment = client.read_deployment_by_name(f"{name}/{self.rig.settings.work_pool}")
            client.create_flow_run_from_deployment(deployment.id, parameters=parameters)

    def _owned(self, thing):
        return self.closing.enter_context(closing(thing))


@pytest.fixture
def sources(request, closing_stack, monkeypatch):
    monkeypatch.setattr(sweeper, "SETTLE_SECONDS", 0)
    monkeypatch.setattr(watch, "TICK_SECONDS", 0.05)
    monkeypatch.setattr(watch, "CHECK_SECONDS", 0.05)
    yield Sources(request.getfixturevalue)
    closing_stack.close()


@pytest.mark.parametrize("kind", Trouble)
def test_it_is_in_the_ledger_the_metric_an_event_and_a_message(kind, sources, prefect_url):
    words = getattr(sources, kind)()
    rig, listener = sources.rig, sources.listener
    [incident] = until(lambda: incidents.newest(rig.jobs.database, 9), "the incident", 60)
    assert incident["kind"] == kind and words in incident["message"]

    page = httpx.get(f"http://{rig.server.metrics_address}/metrics", timeout=60).text
    counted = {line for line in page.splitlines() if line.startswith("cuzk_incidents_total")}
    assert counted == {f'cuzk_incidents_total{{kind="{k}"}} {float(k == kind)}' for k in Trouble}

    def payloads():
        chosen = {"filter": {"event": {"name": [f"cuzk.incident.{kind}"]}}}
        found = httpx.post(
            f"{prefect_url}/events/filter", json=chosen, auth=PREFECT_LOGIN, timeout=60
        ).json()
        return [event["payload"] for event in found["events"]]

    payload = {key: incident[key] for key in ("kind", "subject", "message", "job_id", "host")}
    until(lambda: payload in payloads(), "the event")
    until(lambda: listener.titles[-1:] == [f"{kind.words} (1)"], "the message")
    assert incident["subject"] in listener.messages[-1]["message"]


@pytest.mark.parametrize("lost", [2, 99], ids=["twice", "always"])
def test_an_event_that_the_server_took_but_lost_is_sent_again(sources, monkeypatch, lost):
    posts, post = [], events.Emitter._post

    def losing(self, path, body):
        if path == "/events":
            posts.append(body)
            if len(posts) <= lost:
                return None
        return post(self, path, body)

    monkeypatch.setattr(events.Emitter, "_post", losing)
    monkeypatch.setattr(events, "REPEAT_SECONDS", 0.5 if lost == 2 else 0)
    monkeypatch.setattr(events, "MOST_POSTS", 90)
    sources.post_failed()
    database = sources.rig.jobs.database
    until(lambda: posts and not incidents.unemitted(database, 1), "the event's end", 100)
    assert all(each == posts[0] for each in posts)
    assert 3 <= len(posts) < 90 if lost == 2 else len(posts) == 90


def test_repeats_outlast_the_time_for_which_the_server_ignores_them():
    from prefect.server.utilities.messaging.memory import Cache

    last_heeded_post = (events.MOST_POSTS - 2) * events.REPEAT_SECONDS
    assert last_heeded_post > Cache._recently_seen_messages.ttl


def test_the_prune_flow_ages_out_old_incidents(sources):
    def subjects():
        return {each["subject"] for each in incidents.newest(database, 100)}

    database = sources.start(keep_details_for=3600).jobs.database
    old, new = (
        Incident(Trouble.CRASH, n, "", at=at) for n, at in (("old", 1), ("new", time.time()))
    )
    incidents.record(database, old, new)
    assert {"old", "new"} <= subjects()
    sources._run_flow("prune")
    until(lambda: "old" not in subjects())
    assert "new" in subjects()
