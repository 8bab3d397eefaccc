import pytest

from cuzk.service.lotus import calls, membership
from tests.cli.conftest import run  # noqa: F401
from tests.lotus.rig import FakeMiner
from tests.rpc.conftest import start  # noqa: F401


@pytest.fixture
def miner(monkeypatch):
    monkeypatch.setattr(membership, "PAUSE_SECONDS", 0.05)
    monkeypatch.setattr(calls, "RETRY_SECONDS", 0.05)
    monkeypatch.setattr(calls, "HOLD_SECONDS", 0.05)
    with FakeMiner() as server:
        yield server
