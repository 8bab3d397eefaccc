import pytest

from cuzk.backends.cpu import CpuDevice
from cuzk.backends.ntt import TWIDDLE_BYTES, Transforms
from cuzk.backends.workspace import Workspace


@pytest.fixture(scope="session", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    device = CpuDevice(2)
    if request.param == "cuda":
        from cuzk.backends.cuda.card import CudaDevice
        from cuzk.settings.schema import default_home

        device = CudaDevice(0, "cuda:0", device, default_home() / "cache")
    device.start()
    return device


@pytest.fixture
def space(device):
    """Its memory is poisoned, so that reading what nothing wrote shows."""
    space = Workspace(device, device.allocate(128 << 20))
    space.clear(space.arena, 0x5A5A5A5A)
    yield space
    device.mark().wait()


@pytest.fixture
def ntt(space):
    return Transforms(space, space.take(TWIDDLE_BYTES))
