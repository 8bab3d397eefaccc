import tempfile
from pathlib import Path

import pytest

from cuzk.settings import load_settings
from tests.rpc.rig import Rig, StandInEngine


@pytest.fixture
def socket_path():
    """pytest's own folders can be too long for a socket's name."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder) / "cuzk.sock"


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Starts a service on a free port. All of a test's services share one home."""
    monkeypatch.setenv("CUZK_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    rigs = []

    def start_service(make_engine=StandInEngine, working=True, **flags):
        settings = load_settings({"listen": "127.0.0.1:0", "params": tmp_path / "keys"} | flags)
        rigs.append(Rig(settings, make_engine(settings.engine), working))
        return rigs[-1]

    yield start_service
    for rig in rigs:
        rig.close()
        rig.engine.close()


@pytest.fixture
def rig(start):
    return start()
