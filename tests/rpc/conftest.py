import secrets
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
def start(request, tmp_path, monkeypatch):
    """Starts a service on a free port. All of a test's services share one home and one work pool.

    Unless it is `working`, the service has no Prefect server, and so leaves sealing queued.
    """
    monkeypatch.setenv("CUZK_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    rigs = []
    defaults = {"listen": "127.0.0.1:0", "params": tmp_path / "keys", "disk_reserve": 0}
    defaults["work_pool"] = f"test-{secrets.token_hex(4)}"

    def start_service(make_engine=StandInEngine, working=True, scheduled=False, **flags):
        settings = load_settings(defaults | flags)
        prefect_url = request.getfixturevalue("prefect_url") if working else None
        rigs.append(Rig(settings, make_engine(settings.engine), prefect_url, scheduled))
        return rigs[-1]

    yield start_service
    for rig in rigs:
        rig.close()


@pytest.fixture
def rig(start):
    return start()
