from tests.service.conftest import _running_service, make_home, served, ui  # noqa: F401
