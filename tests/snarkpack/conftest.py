from tests.backends.conftest import device, space

__all__ = ["device", "space"]
