"""The ledger or the store fails: a valid proof or a clear failure, and the next job succeeds."""

import errno
import os
import shutil
import socket
import threading
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import pytest
from sqlalchemy import event, select, update

from cuzk.pipeline import SUMS
from cuzk.storage.errors import StorageError
from cuzk.storage.ledger.models import Attempt, PartialResult, Status
from tests.engine.rig import request
from tests.release.stages import run_stages


class Relay:
    """Passes connections on to a local port, or drops them while it is cut."""

    def __init__(self, port):
        self.listener = socket.create_server(("127.0.0.1", 0))
        self._port, self._cut, self._open = port, False, []
        threading.Thread(target=self._accept, daemon=True).start()

    @contextmanager
    def cut(self):
        self._cut = True
        while self._open:
            with self._open.pop() as end, suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        yield
        self._cut = False

    def _accept(self):
        with suppress(OSError):
            while near := self.listener.accept()[0]:
                if self._cut:
                    near.close()
                    continue
                self._open += [near, far := socket.create_connection(("127.0.0.1", self._port))]
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self._pass_on, args=ends, daemon=True).start()

    def _pass_on(self, source, sink):
        with suppress(OSError):
            shutil.copyfileobj(source.makefile("rb", 0), sink.makefile("wb", 0))
            sink.shutdown(socket.SHUT_WR)


@contextmanager
def full_disk():
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", full)
        yield


@pytest.fixture(params=["full disk", "unreachable S3"])
def outage(request, monkeypatch):
    """The store's settings, and a context in which the store fails."""
    if request.param == "full disk":
        yield {}, full_disk
        return
    variables = request.getfixturevalue("s3")
    relay = Relay(urlsplit(variables["AWS_ENDPOINT"]).port)
    endpoint = {"AWS_ENDPOINT": f"http://127.0.0.1:{relay.listener.getsockname()[1]}"}
    for name, value in (variables | endpoint).items():
        monkeypatch.setenv(name, value)
    yield {"store_url": "s3://cuzk/outage"}, relay.cut
    with relay.listener, relay.cut():
        relay.listener.shutdown(socket.SHUT_RDWR)


def submit(prover):
    from cuzk.jobs.intake import load_statement  # The fixture's, for the tiny circuits.

    return prover._worker().submit(each := request(), load_statement(each))


def test_a_failing_store_spares_running_jobs_and_refuses_new_ones(tiny_prover, outage, caplog):
    settings, failing = outage
    prover = tiny_prover(**settings)
    running = submit(prover)
    with failing():
        assert run_stages(prover, running).status == Status.COMPLETED
        with pytest.raises(StorageError, match="cannot use the store at"):
            submit(prover)
        assert prover.prove(request(), direct=True).proof
    assert caplog.text.count("goes on without a checkpoint") == 1
    assert not prover.jobs.ledger.unfinished()
    assert run_stages(prover, prover.submit(request())).status == Status.COMPLETED
    assert caplog.text.count("goes on without a checkpoint") == 1


def test_a_full_ledger_is_named_and_loses_no_direct_proof(tiny_prover, caplog):
    def forbid_growth(connection, _):
        connection.execute("PRAGMA max_page_count = 1")  # SQLite takes the present size instead.

    prover = tiny_prover()
    database = prover.jobs.database.engine
    event.listen(database, "connect", forbid_growth)
    database.dispose()
    with pytest.raises(StorageError, match="database or disk is full"):
        for _ in range(200):
            prover.submit(request())
    for _ in range(20):
        assert prover.prove(request(), direct=True).proof
        if "not in the history" in caplog.text:
            break
    assert "database or disk is full" in caplog.text

    event.remove(database, "connect", forbid_growth)
    database.dispose()
    assert run_stages(prover, prover.jobs.ledger.unfinished()[0]).status == Status.COMPLETED


@pytest.mark.parametrize("stage", SUMS)
@pytest.mark.parametrize(
    "byte", [b"\xff", *(pytest.param(each, marks=pytest.mark.slow) for each in (b"", b"\0"))]
)
def test_sums_that_were_damaged_in_the_ledger_send_their_partition_back(tiny_prover, stage, byte):
    prover = tiny_prover()
    job = run_stages(prover, prover.submit(request(partitions=2)))
    sums = PartialResult.attempt_id.in_(select(Attempt.id).where(Attempt.stage == stage))
    damage = update(PartialResult).where(sums).values(data=byte * 192)
    assert prover.jobs.database.write(lambda session: session.execute(damage).rowcount) == 2
    prover.jobs.ledger.retry(job.job_id, partition=1)
    state = run_stages(prover, job)
    assert (state.status, state.redone) == (Status.COMPLETED, 1)
