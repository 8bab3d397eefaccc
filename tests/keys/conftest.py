import hashlib
from pathlib import Path

import pytest

from cuzk.filecoin.registry import spec_named
from cuzk.groth16.keyfile import SECTION_POINT_BYTES, read_verifying_key
from cuzk.keys import manifest, store

GOLDEN = Path(__file__).parents[1] / "golden"


@pytest.fixture(autouse=True)
def lotus_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("CUZK_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("FIL_PROOFS_PARAMETER_CACHE", str(tmp_path / "lotus"))
    monkeypatch.setattr(store, "UPSTREAM_FOLDER", tmp_path / "upstream")
    return tmp_path / "lotus"


@pytest.fixture
def spec():
    return spec_named("wpost-2k")


@pytest.fixture
def vk(spec):
    return read_verifying_key(GOLDEN / "params" / f"{spec.cache_name}.vk")


@pytest.fixture
def key_bytes(vk):
    """A well-formed .params file, of valid points that prove nothing."""
    lists = (
        (600).to_bytes(4, "big") + (vk.alpha_g1 if size == 96 else vk.beta_g2) * 600
        for size in SECTION_POINT_BYTES.values()
    )
    return vk.to_bytes() + b"".join(lists)


@pytest.fixture
def put(spec):
    def write(folder, data, suffix=".params", name=spec.cache_name):
        folder.mkdir(parents=True, exist_ok=True)
        path = folder / f"{name}{suffix}"
        path.write_bytes(data)
        return path

    return write


@pytest.fixture
def make_official(monkeypatch):
    """Enter a file in the manifest, since the real official keys are not at hand."""

    def enter(name, data):
        digest = hashlib.blake2b(data).hexdigest()[:32]
        entry = manifest.Entry(name, f"Qm{digest}", digest, 2048)
        monkeypatch.setitem(manifest.official_files(), name, entry)
        return entry

    return enter


@pytest.fixture
def official(spec, vk, key_bytes, make_official):
    """The manifest entries of `key_bytes` and its verifying key."""
    return (
        make_official(f"{spec.cache_name}.params", key_bytes),
        make_official(f"{spec.cache_name}.vk", vk.to_bytes()),
    )
