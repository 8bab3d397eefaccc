"""What a proof need not wait for: a second check of its input, and Prefect's start."""

from concurrent.futures import Future
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import pytest

from cuzk.errors import CuzkError, InputError
from cuzk.flows.runtime.launcher import Launcher
from cuzk.tasks.handover import Receiver, hand_over
from tests.engine.rig import request


def test_the_service_checks_a_commands_input_and_leaves_it_what_it_refuses(tiny_prover, tmp_path):
    worker = tiny_prover()._worker()
    worker.lease.offer = {"params": None, "test_params": True}
    worker.lease.renew()
    settings, good = worker.settings, request()
    with closing(Receiver(worker)), Launcher(settings) as command:
        job = command.submit(good, label="handed over")
        assert (job.status, job.label) == ("queued", "handed over") and job.job_id in worker._loaded
        with pytest.raises(InputError, match=r"bad\.bin"):
            command.submit(replace(good, payloads=(good.payloads[0][:-1],), sources=("bad.bin",)))
        assert hand_over(replace(settings.engine, params=tmp_path), request(), {}) is None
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
