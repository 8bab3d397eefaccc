from tests.jobs.conftest import closing_stack, listener, make_listener  # noqa: F401
