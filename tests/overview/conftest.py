from tests.rpc.conftest import start

__all__ = ["start"]
