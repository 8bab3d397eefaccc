"""The Python API beyond the examples of its page, which test_docs.py runs."""

import subprocess
import sys
from dataclasses import asdict

import pytest

import cuzk
from tests.golden_cases import CASES, golden_request

KEYS = {"params": CASES.parent / "params", "test_params": True}


def test_it_is_a_plain_library_and_is_imported_only_when_used():
    code = (
        "import sys, cuzk\n"
        "assert 'numpy' not in sys.modules\n"
        "from cuzk import *\n"
        "assert not {'prefect', 'sqlalchemy', 'zarr', 'cuzk.flows', 'cuzk.storage'} "
        " & set(sys.modules)\n"
        "from cuzk import Client, JobHandle\n"
        "assert 'prefect' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_request_knows_its_files_by_name(tmp_path):
    cuzk.write_request(request := cuzk.sample("wpost-2k"), tmp_path / "whole.json")
    (tmp_path / "one").write_bytes(request.payloads[0])
    read = cuzk.read_request(tmp_path / "whole.json", tmp_path / "one", kind="wpost")
    assert read.file_names == ("whole.json", "one")
    assert cuzk.Request(**asdict(read)).file_names == read.file_names


def test_verify_takes_the_reference_s_proof_and_only_that():
    request, proof = (
        golden_request("wpost-2k"),
        (CASES / "wpost-2k/proof-fixed-rs.bin").read_bytes(),
    )
    assert cuzk.verify(request, proof, **KEYS) and cuzk.verify(request, bytearray(proof), **KEYS)
    for wrong in (b"", proof[:192], proof + proof[:192], proof[192:] + proof[:192], bytes(576)):
        assert cuzk.verify(request, wrong, **KEYS) is False
    with pytest.raises(cuzk.InputError, match="Proof or bytes, not str"):
        cuzk.verify(request, proof.hex(), **KEYS)
    with pytest.raises(cuzk.KeyFileError, match="not Filecoin's official key"):
        cuzk.verify(request, proof, params=KEYS["params"])


@pytest.mark.parametrize(
    "wrong",
    [
        {"backend": "gpu"},
        {"threads": 0},
        {"vram": "16GiB"},
        {"devices": "0"},
        {"test_params": "no"},
    ],
    ids=str,
)
def test_a_wrong_argument_is_named(wrong):
    with pytest.raises(cuzk.InputError, match=next(iter(wrong)).removesuffix("s")):
        cuzk.Prover(**wrong)


def test_failures_are_the_exported_errors(tmp_path):
    with pytest.raises(cuzk.InputError, match="unknown circuit"):
        cuzk.sample("porep-3k")
    with pytest.raises(cuzk.InputError, match="cannot read"):
        cuzk.read_request(tmp_path / "missing.json")
    with cuzk.Prover(params=tmp_path, backend="cpu") as prover:
        with pytest.raises(cuzk.KeyFileError, match="no key for wpost-2k"):
            prover.prove(cuzk.sample("wpost-2k"))
        with pytest.raises(cuzk.InputError, match="empty"):
            prover.prove(cuzk.Request("porep", [b""]))
    with pytest.raises(cuzk.CancelledError, match="closed"):
        prover.prove(cuzk.sample("wpost-2k"))
