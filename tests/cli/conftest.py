from tests.service.conftest import _browser, _running_service, make_home, served, ui  # noqa: F401
