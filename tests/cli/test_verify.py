"""`cuzk verify` from chain data, and what commands say of inputs that are a little off."""

import json
import os
import shutil

import httpx
import pytest

from cuzk.proxies import bypass_proxies
from tests.filecoin.test_chain import PROOF, b64, lotus_json
from tests.golden_cases import CASES, golden_expected, golden_files

KEYS = ("--params", CASES.parent / "params", "--test-params")


def test_a_porep_is_verified_from_flags(run, tmp_path):
    case = golden_expected("porep-2k-a")
    flags = ["--registered-proof=5", f"--sector-num={case['sector_number']}", "--proof=proof"]
    names = ("miner_id", "comm_r", "comm_d", "ticket", "seed")
    flags += [f"--{name.replace('_', '-')}={case[name]}" for name in names]
    (tmp_path / "proof").write_text(b64(PROOF) + "\n")
    assert run("verify", *flags, *KEYS)[1]["valid"]

    code, found = run("verify", *flags, "--sector-num=1", *KEYS)
    assert (code, found["valid"]) == (1, False) and "public data is wrong" in found["error"]
    code, found = run("verify", *flags[:-1], *KEYS)
    assert code == 2 and "--seed" in found["error"]
    assert run("verify", CASES / "porep-2k-a/c1.json", *flags, *KEYS)[0] == 2
    (tmp_path / "proof").write_text(b64(PROOF)[:200])
    code, found = run("verify", *flags, *KEYS)
    assert code == 2 and "valid" not in found


def test_a_post_is_verified_from_its_sectors_or_from_lotus_s_json(run, tmp_path):
    case = golden_expected("wpost-2k")
    (tmp_path / "sectors.json").write_text(json.dumps(case["sectors"]))
    (tmp_path / "info.json").write_text(json.dumps(lotus_json("wpost-2k")))
    flags = ["--registered-proof=10", "--randomness", case["randomness"], "--sectors=sectors.json"]
    assert run("verify", *flags, "--proof", CASES / "wpost-2k/proof.bin", *KEYS)[1]["valid"]
    assert run("verify", "info.json", *KEYS)[1]["valid"]
    assert run("verify", "info.json", "--proof", CASES / "wpost-2k-v1/proof.bin", *KEYS)[0] == 1


def test_a_script_can_read_which_sectors_are_bad(run, tmp_path):
    (folder := tmp_path / "sectors").mkdir()
    copies = [shutil.copy(path, folder) for path in golden_files("wpost-2k")]
    for path, size in zip(copies, (0, 100, 5000), strict=False):
        os.truncate(path, size)
    randomness = golden_expected("wpost-2k")["randomness"]
    code, found = run("prove", folder, "--type=wpost", "--randomness", randomness, "--direct")
    named = {each["source"]: each["sector_number"] for each in found["bad_sectors"]}
    assert code == 2 and named == dict(zip(copies, (None, 2854, 3066), strict=False))


def test_v27_keys_are_called_older(run, tmp_path):
    (tmp_path / "v27-proof-of-spacetime-fallback.params").touch()
    for words in (["list"], ["check"], ["check", "wpost-32g"]):
        run("params", *words, "--params", tmp_path)
        assert "older version" in run.notes


@pytest.mark.parametrize("proxy", ["socks5://127.0.0.1:1", "socks://127.0.0.1:1"])
def test_other_libraries_clients_reach_loopback_directly(proxy, monkeypatch):
    monkeypatch.setattr(os, "environ", {"all_proxy": proxy, "NO_PROXY": "example.org"})
    bypass_proxies("127.0.0.2")
    with httpx.Client() as client:
        for host in ("127.0.0.2", "localhost", "example.org"):
            assert client._transport_for_url(httpx.URL(f"http://{host}/")) is client._transport
