"""Sweeps and deliveries, with no schedule and no Prefect."""

import os
from dataclasses import replace
from unittest.mock import Mock

import pytest

from cuzk.errors import KeyFileError
from cuzk.filecoin.registry import Kind
from cuzk.jobs import sweeper
from cuzk.jobs.inbox import Inbox
from cuzk.jobs.worker import Worker
from cuzk.storage.errors import StorageError
from tests.rpc.rig import stamps


@pytest.fixture
def parsed(monkeypatch):
    """The names of the files, each time that one is parsed."""
    names, real = [], sweeper.load_provable

    def load(request, *rest):
        names.append(request.sources[0].partition("[")[0].rpartition("/")[2])
        return real(request, *rest)

    monkeypatch.setattr(sweeper, "load_provable", load)
    return names


def test_a_file_that_is_still_arriving_waits(make_site):
    site, patient = make_site(), make_site(inbox_patience=3600)
    site.file(site.inbox / ".hidden")
    data = (site.inbox / ".hidden").read_bytes()
    (site.inbox / "b.part").write_bytes(data)
    with (site.inbox / "a").open("wb", buffering=0) as file:
        file.write(data[:500])
        site.sweep()
    patient.sweep()
    assert site.places() == [".hidden", "a", "b.part"] and not site.incidents()
    with (site.inbox / "a").open("ab") as file:
        file.write(data[500:])
    site.sweep()
    assert site.places() == [".hidden", "b.part", "proving"]


def test_files_whose_key_is_missing_are_parsed_once_and_hold_up_no_other(site, parsed):
    keys, find = {Kind.WPOST}, site.engine.keys.find

    def find_key(spec):
        if spec.kind not in keys:
            raise KeyFileError(f"there is no key for {spec.name}")
        return find(spec)

    site.engine.find_key = site.engine.keys.find = find_key
    for name in "ab":
        site.file(site.inbox / name, site.request("winning"))
    site.sweep()
    site.file(site.inbox / "good")
    site.sweep()
    site.sweep()
    assert sorted(parsed) == ["a", "b", "good"] and site.places() == ["a", "b", "proving"]
    assert sorted(site.incidents()) == [("key_missing", "a"), ("key_missing", "b")]
    site.engine.find_key = find  # It is there now, but unfit: only one file is tried with it.
    site.sweep()
    assert len(parsed) == 4
    keys.add(Kind.WINNING)
    site.sweep()
    assert site.places() == ["proving"] * 3


def test_a_post_goes_first_even_if_it_comes_during_a_sweep(site, parsed, monkeypatch):
    monkeypatch.setattr(sweeper, "ROUND_SECONDS", 0.05)
    snap, post = site.request("snap"), site.request()
    site.file(site.inbox / "old", snap)
    site.file(site.inbox / "due", replace(snap, deadline="1h"))
    submit = site.worker.submit

    def slow(*arguments, **options):
        if len(parsed) == 1:
            site.file(site.inbox / "post", post)
            monkeypatch.setattr(sweeper, "ROUND_SECONDS", 60)
            sweeper.time.sleep(0.06)
        return submit(*arguments, **options)

    site.worker.submit = slow
    site.sweep()
    assert parsed == ["due", "post", "old"]


def test_what_is_no_file_is_reported_once_and_left(make_site, tmp_path):
    site = make_site()
    site.file(site.inbox / "night" / "a")
    os.mkfifo(site.inbox / "pipe")
    (site.inbox / "link").symlink_to(tmp_path / "gone")
    site.sweep()
    site.sweep()
    make_site().sweep()
    assert site.incidents() == [("file_rejected", name) for name in ("link", "night", "pipe")]
    assert site.places() == ["night"]


def test_an_outbox_inside_the_inbox_is_no_stranger(tmp_path):
    (tmp_path / "out/proofs").mkdir(parents=True)
    assert not list(Inbox(tmp_path, tmp_path / "out/proofs").entries())


@pytest.mark.parametrize("name", ["a", "n" * 255])
def test_a_cancelled_job_that_is_retried_is_delivered(site, name):
    (site.inbox / name).write_text("{")
    site.sweep()
    request = site.file(site.inbox / name)
    site.sweep()
    [job] = site.ledger.queue()
    site.ledger.cancel(job.job_id)
    site.deliver()
    assert site.places() == ["rejected"] * 4 and site.incidents() == [("file_rejected", name)]
    assert "cancelled" in next(site.inbox.glob("rejected/*.1.reason.txt")).read_text()
    site.run("retry", job.job_id)
    site.prove()
    site.restart_delivery()  # It needs no memory of the first.
    site.deliver()
    assert (site.outbox / f"{name[:200]}.proof").read_bytes() == stamps(request)
    assert site.places() == ["done", "rejected", "rejected"]


def test_a_name_that_cannot_be_written_holds_up_only_its_own_proof(site, monkeypatch):
    monkeypatch.setattr("cuzk.jobs.delivery.RETRY_SECONDS", 0)
    site.restart_delivery()
    requests = {name: site.file(site.inbox / name) for name in "abc"}
    (site.outbox / "a.proof").mkdir(parents=True)
    os.mkfifo(site.outbox / "b.proof")
    site.sweep()
    site.prove()
    site.deliver()
    site.deliver()
    assert site.places() == ["done", "proving", "proving"]
    assert sorted(site.incidents()) == [("undelivered", "a"), ("undelivered", "b")]
    (site.outbox / "a.proof").rmdir()
    (site.outbox / "b.proof").unlink()
    site.deliver()
    for name, request in requests.items():
        assert (site.outbox / f"{name}.proof").read_bytes() == stamps(request)


def test_only_proved_inputs_are_pruned(tmp_path):
    for name in ("waiting", "done/a", "done/b", "rejected/c"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("12345")
    inbox = Inbox(tmp_path, tmp_path / "outbox")
    assert [inbox.prune(3600, 10), inbox.prune(3600, 9), inbox.prune(-1, 10)] == [0, 1, 1]
    assert {path.name for path in tmp_path.rglob("*") if path.is_file()} == {"waiting", "c"}


def test_no_file_fails_a_sweep_twice(make_site, monkeypatch):
    site, read, submit = make_site(), sweeper.read_request, Worker.submit
    site.file(site.inbox / "typo", replace(site.request(), deadline="6:"))
    site.file(site.inbox / "odd")
    site.file(site.inbox / "sound")

    def read_all_but_one(paths):
        return [][0] if paths[0].name == "odd" else read(paths)

    monkeypatch.setattr(sweeper, "read_request", read_all_but_one)
    monkeypatch.setattr(Worker, "submit", Mock(side_effect=StorageError("the store is away")))
    site.sweep()
    assert site._sweeper.outcomes == {
        "typo": "rejected",
        "odd": "rejected",
        "sound": "could not take",
    }
    site.sweep()
    assert not site._sweeper.outcomes
    monkeypatch.setattr(Worker, "submit", submit)
    site.sweep()
    assert site._sweeper.outcomes == {"sound": "took"}
