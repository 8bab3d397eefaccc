from tests.rpc.conftest import start  # noqa: F401
