import pytest

from tests.service.browser import browse
from tests.service.homes import Home


@pytest.fixture
def make_home(tmp_path, wpost_params):
    homes = []

    def make(*arguments, **settings):
        homes.append(Home(tmp_path / f"home-{len(homes)}", wpost_params, *arguments, **settings))
        return homes[-1]

    yield make
    for home in homes:
        home.close()


@pytest.fixture(scope="module")
def _running_service(tmp_path_factory, wpost_params, prefect_url):
    home = Home(tmp_path_factory.mktemp("served"), wpost_params, prefect_url, concurrent_jobs=1)
    try:
        home.service = home.serve()
        yield home
    finally:
        home.close()


@pytest.fixture
def served(_running_service):
    """A home with a running `cuzk serve`, which the module's tests share."""
    yield _running_service
    for fault in _running_service.folder.glob("faults/*"):
        fault.unlink()


@pytest.fixture(scope="module")
def _browser(_running_service):
    with browse(_running_service.service.ready["ui"]) as opened:
        yield opened


@pytest.fixture
def ui(_browser):
    yield _browser
    _browser.leave()
