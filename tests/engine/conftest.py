import json

import pytest

from cuzk.backends.points import G1, G2
from cuzk.engine import Engine, EngineSettings
from cuzk.filecoin.registry import spec_named
from cuzk.groth16.setup import Trapdoor
from tests.golden_cases import CASES

GOLDEN = CASES.parent
BACKENDS = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def golden_setup(name):
    setup = json.loads((GOLDEN / f"params/{name}.setup.json").read_text())
    secrets = (int(setup[each], 16) for each in ("alpha", "beta", "gamma", "delta", "tau"))
    points = (group.from_file(bytes.fromhex(setup[group.name])) for group in (G1, G2))
    return Trapdoor(*secrets, *points), setup["params_sha256"]


@pytest.fixture(scope="session", params=BACKENDS)
def backend(request):
    return request.param


@pytest.fixture(scope="session")
def golden_keys(backend, tmp_path_factory):
    """A folder with the reference's wpost-2k key, made by this backend."""
    folder = tmp_path_factory.mktemp("keys")
    with Engine(EngineSettings(params=folder, backend=backend)) as engine:
        engine.generate_key(spec_named("wpost-2k"), trapdoor=golden_setup("wpost-2k")[0])
    return folder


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
