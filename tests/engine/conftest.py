import json
from contextlib import ExitStack

import pytest

from cuzk.backends.cpu import CpuDevice
from cuzk.backends.points import G1, G2
from cuzk.engine import Engine, EngineSettings, shares
from cuzk.engine.devices import LogicalDevice
from cuzk.filecoin.registry import spec_named
from cuzk.groth16.setup import Trapdoor
from tests.engine import rig
from tests.engine.paths import prove  # noqa: F401
from tests.golden_cases import CASES

GOLDEN = CASES.parent
BACKENDS = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def golden_setup(name):
    setup = json.loads((GOLDEN / f"params/{name}.setup.json").read_text())
    secrets = (int(setup[each], 16) for each in ("alpha", "beta", "gamma", "delta", "tau"))
    points = (group.from_file(bytes.fromhex(setup[group.name])) for group in (G1, G2))
    return Trapdoor(*secrets, *points), setup["params_sha256"]


def make_golden_key(folder, backend):
    with Engine(EngineSettings(params=folder, backend=backend)) as engine:
        engine.generate_key(spec_named("wpost-2k"), trapdoor=golden_setup("wpost-2k")[0])


@pytest.fixture(scope="session", params=BACKENDS)
def backend(request):
    return request.param


@pytest.fixture(scope="session")
def golden_keys(backend, made_once):
    """A folder with the reference's wpost-2k key, made by this backend."""
    return made_once(f"wpost-{backend}", lambda folder: make_golden_key(folder, backend))


@pytest.fixture
def open_engine(backend, golden_keys):
    engines = []

    def open_one(**settings):
        defaults = {"params": golden_keys, "test_params": True, "backend": backend}
        engines.append(Engine(EngineSettings(**defaults | settings)))
        return engines[-1]

    yield open_one
    for engine in engines:
        engine.close()


@pytest.fixture(scope="session")
def tiny_keys(backend, made_once):
    def fill(folder):
        with Engine(EngineSettings(params=folder, backend=backend)) as engine:
            for spec in (rig.TINY, rig.OTHER, rig.WINNING):
                engine.generate_key(spec)

    return made_once(f"tiny-{backend}", fill)


@pytest.fixture
def tiny_engine(backend, tiny_keys, monkeypatch):
    """Opens engines with the tiny keys. `vram` is then all for keys and working memory."""
    monkeypatch.setattr(shares, "_CONTEXT_BYTES", 0)
    monkeypatch.setattr(shares, "_CARD_MARGIN", 0)
    with ExitStack() as engines:

        def open_one(**settings):
            defaults = {"params": tiny_keys, "test_params": True, "backend": backend, "threads": 1}
            return engines.enter_context(Engine(EngineSettings(**defaults | settings)))

        yield open_one


@pytest.fixture
def two_devices(backend, monkeypatch):
    """The settings for two logical devices. Without a card, two CPU devices pose as one."""

    def posing(settings):
        cards = [CpuDevice(1), CpuDevice(1)]
        cards[0].name, cards[1].name = "card", "card'"
        helper = LogicalDevice(CpuDevice(1), helper=True)
        return [*(LogicalDevice(card, card=0) for card in cards), helper]

    if backend == "cpu":
        monkeypatch.setattr("cuzk.engine.engine.open_devices", posing)
    return {"devices": (0, 0), "vram": 512 * rig.MiB}
