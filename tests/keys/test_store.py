import os

import pytest

from cuzk.errors import InputError, KeyFileError
from cuzk.filecoin.registry import all_specs, spec_named
from cuzk.keys import digests
from cuzk.keys.manifest import official_files
from cuzk.keys.store import KeyStore


@pytest.fixture
def home(tmp_path):
    return tmp_path / "home"


@pytest.fixture
def hashed(monkeypatch):
    """The files that were hashed in full."""
    paths, hash_file = [], digests.hash_file
    monkeypatch.setattr(
        digests, "hash_file", lambda path, progress: paths.append(path) or hash_file(path, progress)
    )
    return paths


def test_every_circuit_is_in_the_manifest():
    for spec in all_specs():
        for suffix in (".params", ".vk"):
            assert official_files()[spec.cache_name + suffix].sector_size == spec.sector_size


def test_a_missing_key_says_where_it_was_sought(home, spec, lotus_folder):
    with pytest.raises(KeyFileError, match=f"no key for wpost-2k.*{lotus_folder}.*params fetch"):
        KeyStore(home).find(spec)


def test_a_test_key_needs_the_flag_and_is_never_hashed(home, spec, vk, key_bytes, hashed):
    path = KeyStore(home).generation_target(spec)
    path.write_bytes(key_bytes)
    for look_up in (KeyStore(home).find, KeyStore(home).verifying_key):
        with pytest.raises(KeyFileError, match="--test-params"):
            look_up(spec)
    trusting = KeyStore(home, test_params=True)
    assert (trusting.find(spec).path, trusting.find(spec).official) == (path, False)
    assert trusting.verifying_key(spec) == vk
    assert not hashed


def test_an_official_key_is_hashed_once_and_its_folder_left_alone(
    home, spec, put, key_bytes, official, lotus_folder, hashed
):
    path = put(lotus_folder, key_bytes)
    for _ in range(2):
        found = KeyStore(home).find(spec)
        assert (found.official, found.digest) == (True, official[1].digest)
    assert hashed == [path]
    assert list(lotus_folder.iterdir()) == [path]


@pytest.mark.parametrize("test_params", [False, True])
def test_damage_is_noticed_although_size_and_date_are_kept(
    home, spec, put, key_bytes, official, lotus_folder, test_params
):
    path = put(lotus_folder, key_bytes)
    keys = KeyStore(home, test_params=test_params)
    keys.find(spec)
    before = path.stat()
    path.write_bytes(key_bytes[:-1] + bytes([key_bytes[-1] ^ 1]))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(KeyFileError, match="is damaged"):
        keys.find(spec)


@pytest.mark.parametrize("test_params", [False, True])
def test_a_damaged_verifying_key_is_not_taken_for_a_test_key(
    home, spec, put, vk, official, lotus_folder, test_params
):
    path = put(lotus_folder, vk.to_bytes()[:-8] + bytes(8), ".vk")
    with pytest.raises(KeyFileError, match=rf"{path.name}: .* damaged point, ic\[22\]"):
        KeyStore(home, test_params=test_params).verifying_key(spec)


def test_an_unwritable_home_does_not_stop_proving(
    home, spec, put, key_bytes, official, lotus_folder, hashed
):
    home.write_text("not a folder")
    put(lotus_folder, key_bytes)
    keys = KeyStore(home)
    assert keys.find(spec).official
    assert keys.find(spec).official
    assert len(hashed) == 1


def test_another_circuits_official_key_is_named(home, put, key_bytes, official, lotus_folder):
    winning = spec_named("winning-2k")
    put(lotus_folder, key_bytes, name=winning.cache_name)
    with pytest.raises(KeyFileError, match="official key of wpost-2k, not of winning-2k"):
        KeyStore(home, test_params=True).find(winning)


def test_verifying_needs_only_the_vk(home, tmp_path, spec, put, vk, official):
    put(tmp_path / "keys", vk.to_bytes(), ".vk")
    assert KeyStore(home, tmp_path / "keys").verifying_key(spec) == vk


def test_test_keys_never_land_among_official_ones(
    home, tmp_path, spec, put, vk, official, lotus_folder
):
    (tmp_path / "link").symlink_to(lotus_folder)
    put(tmp_path / "copied", vk.to_bytes(), ".vk")
    for folder in (lotus_folder, tmp_path / "link", tmp_path / "upstream", tmp_path / "copied"):
        with pytest.raises(InputError, match="a test key cannot go there"):
            KeyStore(home, folder).generation_target(spec_named("porep-2k"))


def test_official_keys_never_land_among_test_keys(home, tmp_path, put, vk):
    put(tmp_path / "mine", vk.to_bytes(), ".vk")
    for folder in (tmp_path / "mine", home / "test-params"):
        with pytest.raises(InputError, match="folder of test keys"):
            KeyStore(home, folder).fetch_target()


def test_listing_names_problems(home, put, vk, key_bytes, official, lotus_folder):
    put(lotus_folder, key_bytes[:-5])
    put(lotus_folder, vk.to_bytes(), ".vk")
    params, verifying = KeyStore(home).list()
    assert "truncated" in params.problem
    assert (verifying.circuit, verifying.official, verifying.problem) == ("wpost-2k", True, None)
