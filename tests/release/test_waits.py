"""What a proof need not wait for: a second check of its input, and Prefect's start."""

from concurrent.futures import Future, wait
from contextlib import closing
from dataclasses import replace
from threading import Event
from types import SimpleNamespace

import pytest

from cuzk.engine import Job
from cuzk.errors import CuzkError, InputError
from cuzk.filecoin.registry import Kind
from cuzk.filecoin.request import Request
from cuzk.flows.runtime.launcher import Launcher
from cuzk.jobs import decoder, intake
from cuzk.jobs.service_socket import Receiver, send_to_service
from cuzk.trace import Trace
from tests.engine.rig import PATIENCE, in_background, proves, request


def test_the_service_checks_a_commands_input_and_leaves_it_what_it_refuses(tiny_prover, tmp_path):
    worker = tiny_prover()._worker()
    worker.lease.offer = {"params": None, "test_params": True}
    worker.lease.renew()
    settings, good = worker.settings, request()
    with closing(Receiver(worker)), Launcher(settings) as command:
        job = command.submit(good, label="by socket")
        assert (job.status, job.label) == ("queued", "by socket") and job.job_id in worker._loaded
        with pytest.raises(InputError, match=r"bad\.bin"):
            command.submit(replace(good, payloads=(good.payloads[0][:-1],), sources=("bad.bin",)))
        assert send_to_service(replace(settings.engine, params=tmp_path), request(), {}) is None
    assert command.submit(request()).job_id not in worker._loaded


def test_a_command_proves_before_its_server_is_up_or_without_it(tiny_prover, monkeypatch, caplog):
    class Unready(Future):
        def result(self):
            assert prover.jobs.ledger.unfinished() == []
            raise CuzkError("Prefect's server did not start")

    prover = tiny_prover()
    monkeypatch.setattr(prover, "start_server", lambda: SimpleNamespace(is_child=True))
    monkeypatch.setattr(prover, "_foreground", Unready)
    assert prover.prove(request()).status == "completed"
    assert "not in Prefect: Prefect's server did not start" in caplog.text


def test_sectors_load_one_at_a_time_and_a_post_waits_for_none(monkeypatch):
    for module in intake, decoder:
        monkeypatch.setattr(module, "load_statement", lambda request, threads: request.kind)
    with intake._loading_a_sector:
        sector = in_background(intake.load_provable, Request(Kind.SNAP, ()), 1, Trace())
        assert intake.load_provable(request(), 1, Trace()) is Kind.WPOST
        assert not wait([sector], 0.05).done
    assert sector.result(PATIENCE) is Kind.SNAP


@pytest.mark.slow
def test_the_inputs_are_weighed_while_the_device_still_works(tiny_prover, monkeypatch):
    engine, weighed, real = tiny_prover().engine, Event(), Job.prepare_to_verify

    def held_back(job, *arguments, sum_g1=Job.sum_g1):
        assert weighed.wait(PATIENCE)
        return sum_g1(job, *arguments)

    monkeypatch.setattr(Job, "prepare_to_verify", lambda *each: (real(*each), weighed.set()))
    monkeypatch.setattr(Job, "sum_g1", held_back)
    assert proves(engine)
