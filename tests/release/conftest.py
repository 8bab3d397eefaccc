import json
from contextlib import ExitStack

import pytest

from cuzk import cli
from cuzk.filecoin.by_kind import load_statement
from cuzk.filecoin.registry import Kind
from cuzk.flows.runtime.launcher import Launcher
from cuzk.settings import load_settings
from tests.engine import rig


@pytest.fixture
def command(capsys, tmp_path):
    """Runs a command in this process, in a new home. Gives its exit code and its JSON."""

    def run(*arguments):
        capsys.readouterr()
        code = cli.run([*map(str, arguments), "--json", "--home", str(tmp_path / "home")])
        return code, json.loads(capsys.readouterr().out)

    return run


@pytest.fixture
def tiny_prover(tmp_path, monkeypatch):
    """Opens provers that take each request to be for the tiny circuit that it fits."""

    def load(request, threads=None):
        if request.kind is Kind.WINNING:
            return load_statement(request, threads, rig.WINNING)
        fits_tiny = len(request.payloads[0]) == len(rig.request().payloads[0])
        return load_statement(request, threads, rig.TINY if fits_tiny else rig.OTHER)

    def open_one(*specs, **flags):
        defaults = {"home": tmp_path / "home", "test_params": True, "backend": "cpu", "threads": 1}
        prover = provers.enter_context(Launcher(load_settings(defaults | flags), use_service=False))
        for spec in specs or [rig.TINY]:
            prover.engine.generate_key(spec)
        return prover

    monkeypatch.setattr("cuzk.jobs.intake.load_statement", load)
    with ExitStack() as provers:
        yield open_one
