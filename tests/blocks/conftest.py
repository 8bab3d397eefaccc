from contextlib import ExitStack, closing

import pytest

from tests.blocks.hosts import Host, Proxy
from tests.rpc.conftest import start

__all__ = ["start"]


@pytest.fixture
def make_host(tmp_path):
    with ExitStack() as stack:
        yield lambda name, **settings: stack.enter_context(
            closing(Host(tmp_path / name, **settings))
        )


@pytest.fixture
def make_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ExitStack() as stack:
        yield lambda *hosts, **variables: stack.enter_context(closing(Proxy(*hosts, **variables)))
