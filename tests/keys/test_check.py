from dataclasses import replace
from pathlib import Path

import pytest

from cuzk import cli
from cuzk.errors import KeyFileError
from cuzk.field import P
from cuzk.filecoin.registry import spec_named
from cuzk.groth16.keyfile import SECTION_POINT_BYTES, open_key
from cuzk.keys import check
from cuzk.keys.check import KeyChecker
from cuzk.keys.digests import DigestMemory


@pytest.fixture
def checker(tmp_path, monkeypatch):
    monkeypatch.setattr(check, "_POINTS_PER_READ", 256)
    counts = {"ic": 23} | dict.fromkeys(SECTION_POINT_BYTES, 600)
    return KeyChecker(DigestMemory(tmp_path / "home"), lambda spec: counts)


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :]


@pytest.mark.parametrize("is_official", [False, True])
def test_a_sound_key_is_read_once(checker, spec, put, key_bytes, tmp_path, request, is_official):
    if is_official:
        request.getfixturevalue("official")
    path = put(tmp_path, key_bytes)
    first = checker.check(spec, path)
    assert (first.official, first.remembered) == (is_official, False)
    assert checker.check(spec, path) == replace(first, remembered=True)
    assert replace(checker, rehash=True).check(spec, path) == first


@pytest.mark.parametrize("is_official", [False, True])
@pytest.mark.parametrize("name", SECTION_POINT_BYTES)
def test_a_damaged_point_is_named(
    checker, spec, put, key_bytes, tmp_path, request, name, is_official
):
    if is_official:
        request.getfixturevalue("official")
    section = open_key(put(tmp_path, key_bytes)).sections[name]
    path = put(tmp_path, flipped(key_bytes, section.offset + 599 * section.point_bytes + 60))
    for _ in range(2):
        with pytest.raises(KeyFileError, match=rf"damaged point: {name}\[599\]"):
            checker.check(spec, path)


def test_another_circuits_key_is_named(checker, spec, put, key_bytes, tmp_path):
    other = replace(checker, counts=lambda spec: checker.counts(spec) | {"l": 601})
    with pytest.raises(KeyFileError, match="another circuit: its list l"):
        other.check(spec, put(tmp_path, key_bytes))


def test_a_vk_must_match_the_key_beside_it(checker, spec, put, key_bytes, vk, tmp_path):
    put(tmp_path, key_bytes)
    path = put(tmp_path, replace(vk, alpha_g1=vk.beta_g1).to_bytes(), ".vk")
    with pytest.raises(KeyFileError, match="not the verifying key of"):
        checker.check(spec, path)


@pytest.mark.parametrize("name", ["a", "b_g2"])
def test_every_sort_of_bad_point_is_found(checker, spec, put, key_bytes, tmp_path, name):
    section = open_key(put(tmp_path, key_bytes)).sections[name]
    size, at = section.point_bytes, section.offset + 300 * section.point_bytes
    good = key_bytes[at : at + size]
    unreduced = good[:-48] + (int.from_bytes(good[-48:], "big") + P).to_bytes(48, "big")
    flagged = [bytes([good[0] | flag]) + good[1:] for flag in (0x20, 0x40, 0x80)]
    flips = [flipped(good, byte) for byte in range(5, size, 48)]
    for bad in (bytes(size), b"\x40" + bytes(size - 1), unreduced, *flagged, *flips):
        with pytest.raises(KeyFileError, match=rf"{name}\[300\], at byte {at:,}"):
            checker.check(spec, put(tmp_path, key_bytes[:at] + bad + key_bytes[at + size :]))


def test_a_download_that_left_zeros_is_not_another_circuit(checker, spec, put, key_bytes, tmp_path):
    with pytest.raises(KeyFileError, match="is damaged: its list l is empty"):
        checker.check(spec, put(tmp_path, key_bytes[:9000].ljust(len(key_bytes), b"\0")))


def test_a_damaged_head_is_found_although_the_file_was_hashed(
    checker, spec, put, key_bytes, tmp_path
):
    path = put(tmp_path, flipped(key_bytes, 30))
    checker.digests.digest(path)
    with pytest.raises(KeyFileError, match="damaged point, alpha_g1"):
        checker.check(spec, path)


def test_a_named_circuit_needs_its_proving_key(put, vk, official, lotus_folder, capsys):
    put(lotus_folder, vk.to_bytes(), ".vk")
    assert cli.run(["params", "check"]) == 0
    assert cli.run(["params", "check", "wpost-2k"]) == 2
    assert ".params is not in" in capsys.readouterr().err


def test_the_command_names_truncation_and_absence(put, key_bytes, lotus_folder, capsys):
    assert cli.run(["params", "check"]) == 2
    assert "no keys in" in capsys.readouterr().err
    put(lotus_folder, key_bytes[:-1])
    assert cli.run(["params", "check", "wpost-2k"]) == 1
    assert "truncated" in capsys.readouterr().out


def test_the_reference_key_passes_as_a_test_key_of_its_own_circuit(spec, tmp_path, capsys):
    source = Path(__file__).parents[3] / "shared/golden/params" / f"{spec.cache_name}.params"
    if not source.exists():
        pytest.skip("the reference's proving key is too large to keep in the repository")
    check_folder = ["params", "check", "--params", str(tmp_path)]
    link = tmp_path / source.name
    link.symlink_to(source)
    assert cli.run([*check_folder, "--test-params"]) == 0
    assert cli.run(check_folder) == 2
    assert "--test-params" in capsys.readouterr().err
    link.rename(tmp_path / f"{spec_named('wpost-8m').cache_name}.params")
    assert cli.run([*check_folder, "--test-params"]) == 1
    assert "another circuit" in capsys.readouterr().out
