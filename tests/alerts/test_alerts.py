"""From a failure to the ledger, and from there to an address."""

import json
import socket
import time
from types import SimpleNamespace

import pytest

from cuzk.errors import DeviceError, InputError, InvalidProofError
from cuzk.filecoin.registry import Kind
from cuzk.incidents import Incident, Trouble, report
from cuzk.notifier import Message, Notifier
from cuzk.service import watch
from cuzk.service.alerts import messages as alerts
from cuzk.service.alerts import outbox
from cuzk.service.alerts.messages import Alerts
from cuzk.service.watch import Watch
from cuzk.settings import load_settings
from cuzk.storage.errors import StorageError
from cuzk.storage.ledger import incidents
from cuzk.storage.ledger.leases import Lease
from cuzk.storage.ledger.runs import claim_run
from tests.jobs.rig import TOKEN
from tests.servers import until


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=1000.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(alerts, "time", clock)
    monkeypatch.setattr(outbox, "time", clock)
    return clock


@pytest.fixture
def start_watch(monkeypatch, closing_stack):
    monkeypatch.setattr(watch, "TICK_SECONDS", 0.05)
    monkeypatch.setattr(watch, "CHECK_SECONDS", 0.05)

    def start(site):
        watching = Watch(site.jobs, head=True)
        closing_stack.callback(watching.close)
        watching.start()
        return watching

    return start


class PatientAlerts(Alerts):
    def send_due(self, everything=False):
        super().send_due(everything)
        self.settle(60)


def alerts_of(site, kind=PatientAlerts):
    return kind(site.jobs.database, Notifier(site.settings), site.settings)


def record(site, kind, *subjects, message="it is bad"):
    incidents.record(site.jobs.database, *(Incident(kind, str(s), message) for s in subjects))


def test_failures_and_redos_are_recorded_with_their_runs(site):
    site.engine.faults[Kind.WPOST] = [InvalidProofError("wrong"), DeviceError("Xid 79")]
    failed, redone, cancelled = (site.submit() for _ in range(3))
    site.ledger.cancel(cancelled)
    site.prove(failed, redone)

    redo, failure = site.run("incidents", "--since", "1h")
    assert (failure["kind"], failure["job_id"], failure["message"]) == (
        "post_failed",
        failed,
        "Xid 79",
    )
    assert (redo["kind"], redo["job_id"]) == ("partition_redone", redone)
    assert site.run("incidents", "--until", "1h") == []


def test_a_death_is_one_incident_if_it_was_of_a_service_or_held_a_job(site):
    service, busy, _ = leases = [Lease(site.jobs.database, site.home, 30) for _ in range(3)]
    service.offer, job = {"ready": True}, site.submit()
    claim_run(site.jobs.database, job, busy.worker_id, None, {})
    for lease in leases:
        lease.renew()
        lease._file.close()  # As its death would.
    assert [site.jobs.recover(), site.jobs.recover()] == [[job], []]
    told = [("crash", f"worker {lease.worker_id[:8]}") for lease in (service, busy)]
    assert sorted(site.incidents()) == sorted(told)


def test_a_burst_makes_one_message_and_a_failed_post_does_not_wait(make_site, listener, clock):
    sender = alerts_of(site := make_site(notify=listener.address))
    for first in range(0, 1000, 250):  # As from sweeps 15 seconds apart.
        record(site, Trouble.FILE_REJECTED, *range(first, first + 250))
        sender.send_due()
        clock.now += 15
    record(site, Trouble.POST_FAILED, "a")
    sender.send_due()
    assert listener.titles == ["PoSt failed (1)"]
    record(site, Trouble.POST_FAILED, "b", "c")
    clock.now += 10
    sender.send_due()
    assert listener.titles[1:] == ["file rejected (1000)"]
    assert "997 more" in listener.messages[1]["message"]
    clock.now += 300
    sender.send_due()
    alerts_of(site).send_due(everything=True)
    assert listener.titles[2:] == ["PoSt failed (2)"]


def test_an_alert_waits_for_an_address_that_is_down(make_site, make_listener, clock, caplog):
    first, second = make_listener(), make_listener()
    site = make_site(notify=f"{first.address}, {second.address}")
    first.code = second.code = 500
    record(site, Trouble.CRASH, "worker")
    alerts_of(site).send_due()
    first.code, sender = 200, alerts_of(site)  # After a restart.
    sender.send_due()
    second.code, clock.now = 200, clock.now + 31
    sender.send_due()
    assert first.titles == second.titles == ["crash (1)"]
    assert TOKEN not in caplog.text


def test_a_failed_winning_post_pages_alone_and_with_fields(make_site, listener, clock):
    sender = alerts_of(site := make_site(notify=f"{listener.address}?:team=ops"))
    site.engine.faults[Kind.WPOST] = [DeviceError("Xid 79")]
    site.engine.faults[Kind.WINNING] = [DeviceError("Xid 48")]
    site.prove(site.submit())
    sender.send_due()
    record(site, Trouble.POST_FAILED, "f01000 wpost-32g")
    site.prove(job := site.submit(site.request("winning")))
    sender.send_due()
    clock.now += 30
    record(site, Trouble.POST_FAILED, "winning (0123abcd)")
    sender.send_due()
    assert listener.titles == ["PoSt failed (1)", *["WinningPoSt failed (1)"] * 2]
    fields = {"kind": "post_failed", "severity": "critical", "host": socket.gethostname()}
    fields |= {"miner": "f01000", "job": job, "incidents": 1, "team": "ops"}
    assert fields.items() <= listener.messages[1].items()
    assert listener.messages[0]["severity"] == "error"


def test_every_message_is_short_and_one_that_is_refused_holds_up_no_other(
    make_site, listener, clock
):
    sender = alerts_of(site := make_site(notify=listener.address, notify_wait=0))
    listener.code = 500
    for kind in Trouble:
        record(site, kind, *(f"{n} " * 250 for n in range(5)), message="very bad " * 250)
    sender.send_due()
    listener.code, listener.refuses = 200, lambda body: body["kind"] == "crash"
    clock.now += 31
    sender.send_due()
    assert len(listener.messages) == len(Trouble) - 1
    assert [topic.kind for topic in incidents.unsent(site.jobs.database)] == ["crash"]
    record(site, Trouble.POST_FAILED, "winning-32g")
    sender.send_due()
    assert listener.titles[-1] == "WinningPoSt failed (1)"

    lines = [f"line {n} of a long summary" for n in range(100)]
    assert not Notifier(site.settings).send(Message("a summary", "\n".join(lines), "summary"))
    parts = [each["message"] for each in listener.messages if each["kind"] == "summary"]
    assert "\n".join(parts).splitlines() == lines
    assert max(len(each["title"] + each["message"]) for each in listener.messages) < 1000


def test_a_slow_address_delays_no_other(make_site, make_listener):
    slow, healthy = make_listener(), make_listener()
    slow.open.clear()
    sender = alerts_of(site := make_site(notify=f"{slow.address}?rto=99 {healthy.address}"), Alerts)
    for count, kind in enumerate((Trouble.CRASH, Trouble.POST_FAILED), start=1):
        record(site, kind, "it")
        sender.send_due()
        until(lambda count=count: len(healthy.messages) == count, "the healthy address", 30)
    until(lambda: sender.send_due() or not incidents.unsent(site.jobs.database), "the marks", 30)
    assert not slow.messages
    slow.open.set()
    sender.settle(60)
    assert sorted(slow.titles) == sorted(healthy.titles)


def test_an_alert_shows_no_secret_and_no_control_character(make_site, listener, monkeypatch):
    monkeypatch.setenv("PREFECT_API_AUTH_STRING", "admin:hunter22")
    site = make_site(notify=listener.address, lotus_miner="eyJhbGci.x:/ip4/127.0.0.1/tcp/1/http")
    said = f"{TOKEN} hunter22 eyJhbGci.x (postgresql://u:letmein@db/x) https://h/?key=sesame"
    record(site, Trouble.CRASH, "a\x1b[2J\nb", message=said)
    alerts_of(site).send_due()
    [message] = listener.messages
    assert "a\\x1b[2J\\nb" in message["message"] and "@db/x" in message["message"]
    for secret in (TOKEN, "hunter22", "eyJhbGci", "letmein", "sesame"):
        assert secret not in json.dumps(message)


def test_a_silent_address_holds_up_no_proof(make_site, listener, start_watch):
    site = make_site(notify=listener.address, notify_wait=0, disk_reserve="1000000TiB")
    listener.open.clear()
    start_watch(site)
    until(site.incidents, "the disk's incident")
    site.file(site.inbox / "a")
    site.sweep()
    site.prove()
    until((site.outbox / "a.proof").exists, "the proof")
    listener.open.set()
    until(lambda: listener.titles == ["disk low (1)"], "the alert")


def test_what_is_held_back_goes_out_at_the_end(make_site, listener, start_watch):
    site = make_site(notify=listener.address, notify_wait="1h")
    job = site.submit(deadline=time.time() - 1)
    watching = start_watch(site)
    until(site.incidents, "the deadline's incident")
    report(Trouble.FALLBACK, "job", "out of memory")
    watching.close()
    assert sorted(listener.titles) == ["deadline at risk (1)", "fallback (1)"]
    assert {each["job"] for each in listener.messages} == {job, None}


def test_a_ledger_that_cannot_be_used_is_told_of_once(
    make_site, listener, start_watch, monkeypatch
):
    site, tries = make_site(notify=listener.address), []

    def unusable(database):
        tries.append(database)
        raise StorageError("cannot use the ledger: the disk is full")

    monkeypatch.setattr(incidents, "unsent", unusable)
    start_watch(site)
    until(lambda: len(tries) > 2 and listener.messages, "three tries")
    assert [each["message"] for each in listener.messages] == [
        "cannot use the ledger: the disk is full"
    ]


def test_notify_sends_a_test_and_names_the_address_that_fails(site, make_listener, monkeypatch):
    assert "CUZK_NOTIFY" in site.run("notify", code=2)["error"]
    good, bad = make_listener(), make_listener()
    bad.code = 403
    monkeypatch.setenv("CUZK_NOTIFY", f"{good.address} {bad.address}")
    said = site.run("notify", code=1)
    assert good.titles == ["a test"] and [each["sent"] for each in said["addresses"]] == [
        True,
        False,
    ]
    assert "403" in said["addresses"][1]["error"]
    assert TOKEN not in json.dumps([said, site.run("config")]) + site.said
    monkeypatch.setenv("CUZK_NOTIFY", f"nosuch://{TOKEN}")
    assert "address 1 (nosuch://***)" in site.run("notify", code=2)["error"]


def test_a_comma_may_be_part_of_an_address():
    both = load_settings({"notify": "a://h?to=x,y, b://k"}).notify
    assert both == ("a://h?to=x,y", "b://k")
    with pytest.raises(InputError) as refusal:
        load_settings({"notify": TOKEN})
    assert TOKEN not in str(refusal.value)
