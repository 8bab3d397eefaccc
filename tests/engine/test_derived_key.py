"""Proving with a derived key, and without one that is faulty."""

import pytest

from cuzk.engine import Engine, EngineSettings, shares
from cuzk.filecoin.registry import Kind, spec_named
from cuzk.groth16.qap import Shift
from cuzk.keys.derived import SHIFTS
from tests.engine.conftest import GOLDEN, golden_setup
from tests.engine.rig import MiB
from tests.engine.test_golden import fixed_proof

WPOST = spec_named("wpost-2k")
long = pytest.mark.long


def folders(root):
    return {"params": root, "derived_params": root / "derived"}


def uses_derived_key(engine):
    return [bool(each.key.derived) for each in engine._runners[0].loaded_keys()] == [True]


@pytest.fixture(scope="session")
def golden_derived(backend, made_once):
    """With PoRep's shift, under which the rows that fill the domain up have terms too."""

    def fill(root):
        settings = EngineSettings(**folders(root), backend=backend)
        with Engine(settings) as engine, pytest.MonkeyPatch.context() as patch:
            patch.setitem(SHIFTS, Kind.WPOST, Shift(0, 1))
            engine.generate_key(WPOST, trapdoor=golden_setup("wpost-2k")[0], derived=True)

    return made_once(f"wpost-derived-{backend}", fill) / "derived"


@pytest.mark.parametrize(
    "settings",
    [
        {"vram": 16 * MiB, "pinned_budget": 4 * MiB, "page_cache": False},
        *(
            pytest.param(settings, marks=long)
            for settings in (
                {},
                {"threads": 1, "batch_partitions": 1, "arena_reuse": False, "overlap": False},
                {"window_bits": 9, "affine_rounds": 5, "adder_waves": 2, "b_g2": "cpu"},
                {"vram": 13 * MiB},
                {"vram": 20 * MiB, "pinning": "none", "devices": (0, 0)},
            )
        ),
    ],
    ids=str,
)
def test_fixed_blinding_gives_the_reference_s_proof(
    open_engine, golden_derived, monkeypatch, settings
):
    monkeypatch.setattr(shares, "_CONTEXT_BYTES", 0)
    monkeypatch.setattr(shares, "_CARD_MARGIN", 0)
    engine = open_engine(derived_params=golden_derived, **settings)
    expected = (GOLDEN / "cases/wpost-2k/proof-fixed-rs.bin").read_bytes()
    assert fixed_proof(engine, "wpost-2k") == expected
    assert uses_derived_key(engine)


@long
def test_deriving_gives_the_bytes_that_the_trapdoor_gives(
    open_engine, golden_derived, monkeypatch, tmp_path
):
    monkeypatch.setitem(SHIFTS, Kind.WPOST, Shift(0, 1))
    path, _ = open_engine(derived_params=tmp_path).derive_key(WPOST)
    assert path.read_bytes() == (golden_derived / path.name).read_bytes()
