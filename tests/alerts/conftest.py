from tests.jobs.conftest import closing_stack, listener, make_listener, make_site, served, site  # noqa: F401
