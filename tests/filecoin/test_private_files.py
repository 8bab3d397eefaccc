"""A service may be told to read any file, so an error must not quote one."""

import base64
import re

import pytest

from cuzk.errors import InputError
from cuzk.filecoin.by_kind import load_statement
from cuzk.filecoin.request import read_request

SECRET = b"hunter22"
FLAGS = {
    "porep": {},
    "wpost": {"registered_proof": "10", "randomness": "11" * 32, "miner_id": "1"},
    "snap": {"registered_proof": "0"}
    | {f"comm_{x}": "11" * 32 for x in ("r_old", "r_new", "d_new")},
}


@pytest.mark.parametrize("kind", FLAGS)
def test_an_error_holds_no_part_of_a_file_as_text_or_as_a_number(tmp_path, kind):
    for content in (
        b"password = %s\n" % SECRET * 9,
        b'{"%s": "%s"}' % (SECRET, SECRET),
        b'{"a": %s}' % SECRET,
        b'{"vanilla_proofs": {"%s": 1}}' % SECRET,
        b'["%s!"]' % SECRET,
        SECRET,
        b"\x01\xff%s" % SECRET * 4000,
        base64.b64encode(b"\xff\x01%s" % SECRET * 40),
    ):
        (tmp_path / "file").write_bytes(content)
        with pytest.raises(InputError) as refusal:
            load_statement(read_request([tmp_path / "file"], kind=kind, **FLAGS[kind]), 1)
        assert not re.search(r"hunter|\d{8}", str(refusal.value).replace(str(tmp_path), ""))
