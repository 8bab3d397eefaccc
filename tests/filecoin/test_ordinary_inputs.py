"""Inputs that are a little off, in the ways that real ones are."""

import gzip
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

import cuzk
from cuzk.filecoin.by_kind import load_statement
from tests.golden_cases import CASES, golden_files, golden_request, golden_statement


def refusal(request):
    with pytest.raises(cuzk.InputError) as caught:
        load_statement(request)
    return caught.value


@pytest.mark.parametrize("name", ["wpost-2k", "wpost-2k-v1"])
@pytest.mark.parametrize("typed", [True, False])
def test_every_bad_file_of_a_folder_is_named_and_no_good_one(name, typed, tmp_path):
    good = golden_request(name)
    files = [tmp_path / path.name for path in golden_files(name)]
    for path in golden_files(name):
        shutil.copy(path, tmp_path)
    files[1].write_bytes(b"")
    files[2].write_bytes(good.payloads[2][:-100])
    files[3].write_bytes(good.payloads[3][:20])
    (tmp_path / "zeroed").write_bytes(bytes(len(good.payloads[0])))
    (tmp_path / "packed.gz").write_bytes(gzip.compress(good.payloads[0])[:-9])
    (tmp_path / "link").symlink_to("gone")

    known = good.registered_proof if typed else None
    flags = {"kind": "wpost", "randomness": good.randomness, "registered_proof": known}
    request = cuzk.read_request(tmp_path, **flags)
    cuzk.write_request(request, tmp_path / ".saved")
    error = refusal(request)
    found = {
        each["source"].removeprefix(f"{tmp_path}/"): (each["sector_number"], each["error"])
        for each in error.bad_sectors
    }
    expected = {
        files[1].name: (None, "it is empty"),
        files[2].name: (3066, "cut short"),
        files[3].name: (4215, "cut short"),
        "zeroed": (None, "not a PoSt"),
        "packed.gz": (None, "incomplete gzip"),
        "link": (None, "cannot read"),
    }
    assert found.keys() == expected.keys()
    for file, (number, words) in expected.items():
        assert found[file][0] == number and words in found[file][1] and file in str(error)


def test_sound_sectors_are_not_blamed_for_wrong_public_data():
    good = golden_request("wpost-2k")
    one_cut = replace(good, payloads=(*good.payloads[:4], good.payloads[4][:100]))
    for change, words in (
        ({"randomness": b"\1" * 32}, "the randomness or the registered proof is wrong"),
        ({"registered_proof": 5}, "they are sound under 10"),
    ):
        error = refusal(replace(one_cut, **change))
        assert words in str(error)
        assert [each["sector_number"] for each in error.bad_sectors] == [5409]
    assert "registered proof 13 is of wpost-32g" in str(
        refusal(replace(one_cut, registered_proof=13))
    )

    stale = replace(good, payloads=(*good.payloads[:4], golden_request("wpost-2k-v1").payloads[4]))
    assert "may have been made for other randomness" in str(refusal(stale))


def in_old_form(value):
    if isinstance(value, dict):
        as_today = ("comm_d_proofs", "comm_r", "comm_d", "seed", "ticket")
        return {key: each if key in as_today else in_old_form(each) for key, each in value.items()}
    if isinstance(value, list) and len(value) == 32 and type(value[0]) is int:
        return np.frombuffer(bytes(value), np.uint64).tolist()
    return list(map(in_old_form, value)) if isinstance(value, list) else value


def test_a_c1_with_elements_as_four_u64_is_read():
    old = in_old_form(json.loads((CASES / "porep-2k-a/c1.json").read_text()))
    assert len(old["replica_id"]) == 4
    statement = load_statement(cuzk.Request("porep", [json.dumps(old).encode()]))
    assert statement.digest == golden_statement("porep-2k-a").digest


def test_keys_of_an_older_version_are_called_that(tmp_path):
    request = golden_request("wpost-2k")
    (
        tmp_path / (golden_statement("wpost-2k").spec.cache_name.replace("v28", "v27") + ".vk")
    ).touch()
    with pytest.raises(cuzk.KeyFileError, match=r"v27 files in .* are keys of an older version"):
        cuzk.verify(request, b"", params=tmp_path)
