import os
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from tests.jobs.rig import Listener, Site


@pytest.fixture
def closing_stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def make_listener(closing_stack, monkeypatch):
    monkeypatch.setenv("no_proxy", os.environ.get("no_proxy", ""))  # So that it is put back.
    return lambda: closing_stack.enter_context(closing(Listener()))


@pytest.fixture
def listener(make_listener):
    return make_listener()


@pytest.fixture
def make_site(closing_stack, monkeypatch):
    monkeypatch.setattr("cuzk.jobs.sweeper.SETTLE_SECONDS", 0)
    # pytest's own folders can be too long for a socket's name.
    home = Path(closing_stack.enter_context(tempfile.TemporaryDirectory()))
    return lambda **flags: closing_stack.enter_context(closing(Site(home, **flags)))


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def site(request, make_site, monkeypatch):
    if request.param == "postgres":
        monkeypatch.setenv("CUZK_DATABASE_URL", request.getfixturevalue("postgres").new_database())
    return make_site()


@pytest.fixture
def served(site):
    """Commands and clients reach its worker."""
    site.take_commands()
    return site
