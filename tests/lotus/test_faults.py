"""No fault of ours reaches the miner as an error, and `cuzk status` shows every broken link."""

import time

import pytest

from cuzk.errors import DeviceError, KeyFileError
from cuzk.filecoin.registry import Kind
from cuzk.service.lotus import api, calls, health
from cuzk.storage.arrays import ArrayStore
from cuzk.storage.errors import StorageError
from cuzk.storage.ledger.leases import CrashError
from cuzk.storage.ledger.sectors import waiting
from cuzk.storage.pruning import prune
from tests.filecoin.test_chain import b64
from tests.lotus.rig import C1, linked
from tests.rpc.rig import stamps
from tests.servers import until

pytestmark = pytest.mark.slow

PROVED = [b64(stamps(C1)), None]


@pytest.fixture
def status(run):
    """Return the faults that `cuzk status` shows as one text, and its links."""

    def ask():
        shown = run("status")[1]
        return " ".join(shown["faults"]), shown["lotus"]

    return ask


def lose_keys(engine):
    """Return the set of the circuits whose keys the engine cannot find."""
    missing, find = {"porep-2k", "snap-2k"}, engine.find_key

    def find_key(spec):
        if spec.name in missing:
            raise KeyFileError(f"no key for {spec.name}")
        return find(spec)

    engine.find_key = find_key
    return missing


def test_a_task_is_offered_only_while_its_key_is_there(start, miner, status):
    with linked(start, miner.server_port) as rig:
        until(lambda: miner.offered() == sorted(api.TASKS.values()))
        missing = lose_keys(rig.engine)
        until(lambda: not miner.offered())
        until(lambda: "no task can be offered: no key for porep-2k" in status()[0])

        call = miner.commit()  # It was on its way when the key went.
        until(lambda: status()[1][0]["held"])
        prune(rig.jobs.database, rig.jobs.store, max_age=0, budget=0)
        missing.remove("porep-2k")
        assert until(lambda: miner.returns) == [[call, *PROVED]]
        until(lambda: len(miner.workers) == 2)  # The miner schedules again when a worker joins.
        assert miner.offered() == [api.TASKS[Kind.POREP]]
        until(lambda: not status()[0])
        assert not waiting(rig.jobs.database)


def test_a_call_is_held_through_a_full_disk_and_a_failing_card(start, miner, monkeypatch):
    def refuse(*_):
        raise StorageError("the disk is full")

    with linked(start, miner.server_port) as rig:
        rig.engine.faults[Kind.POREP] += [DeviceError("the card failed")] * 2
        with monkeypatch.context() as disk:
            disk.setattr(ArrayStore, "put_request", refuse)
            call = miner.commit()
            until(lambda: not miner.offered())
        assert until(lambda: miner.returns) == [[call, *PROVED]]
        assert not rig.engine.faults[Kind.POREP]
        until(miner.offered)


@pytest.mark.parametrize("fault", ["card", "key"])
def test_cancelling_hands_a_held_call_back(start, miner, run, status, monkeypatch, fault):
    monkeypatch.setattr(calls, "HOLD_SECONDS", 600)
    with linked(start, miner.server_port) as rig:
        rig.engine.faults[Kind.POREP] += [DeviceError("the card failed")] * 9
        if fault == "key":
            lose_keys(rig.engine).remove("snap-2k")
        miner.commit()
        [job_id] = until(lambda: [job for link in status()[1] for job in link["held"]])
        assert "cuzk cancel" in status()[0] and not miner.returns
        until(lambda: any("is held" in each["message"] for each in run("incidents")[1]))
        assert run("cancel", job_id)[0] == 0
        [(_, proof, error)] = until(lambda: miner.returns)
        assert proof is None and job_id in error["Message"]


def test_a_job_that_kills_its_worker_is_held_until_it_is_retried(start, miner, run, status):
    with linked(start, miner.server_port) as rig:
        rig.engine.faults[Kind.POREP] += [CrashError("its worker died")] * 99
        call = miner.commit()
        [job_id] = until(lambda: [job for link in status()[1] for job in link["held"]])
        rig.engine.faults[Kind.POREP].clear()
        time.sleep(20 * calls.HOLD_SECONDS + 1)
        assert not miner.returns and status()[1][0]["held"] == [job_id]
        assert run("retry", job_id)[0] == 0
        assert until(lambda: miner.returns) == [[call, *PROVED]]


def test_a_miner_that_is_away_or_forgotten_is_a_fault(start, miner, run, status, monkeypatch):
    with linked(start, miner.server_port) as rig:
        miner.refusal = "the datastore is busy"
        miner.commit()
        until(lambda: miner.returns)
        faults, [link] = status()
        assert not faults and (link["state"], len(link["owed"])) == ("joined", 1)
        monkeypatch.setattr(health, "PATIENCE_SECONDS", 0)
        assert "has not taken the result" in status()[0]
        miner.is_away = True
        until(lambda: "does not answer" in status()[0])
        assert run("status", "--check")[0] == 1
        [incident] = health.broken_links(rig.jobs)
        assert f"f0{C1.miner_id}" in incident.subject

    start(working=False)
    assert "is not in lotus_miner" in status()[0]
    assert run("cancel", *link["owed"])[0] == 0
    assert status() == ("", [])
