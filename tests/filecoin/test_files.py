"""Files and flags as people have them, and as they must be refused."""

import base64
import gzip
import io
import json
import os
import tarfile
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from cuzk.errors import InputError
from cuzk.filecoin.by_kind import load_statement
from cuzk.filecoin.post.sample import sample_post
from cuzk.filecoin.registry import Kind, proof_type
from cuzk.filecoin.request import Request, read_request, write_request
from tests.golden_cases import (
    CASES,
    golden_expected,
    golden_files,
    golden_request,
    golden_statement,
)

C1 = (CASES / "porep-2k-a/c1.json").read_bytes()
BINCODE = (CASES / "porep-2k-a/c1.bincode").read_bytes()
ENVELOPE = (CASES / "porep-2k-a/c1.lotus-bench.json").read_bytes()
RANDOMNESS = golden_expected("wpost-2k")["randomness"]


def pretty(text):
    return json.dumps(json.loads(text), indent=2, sort_keys=True) + "\n"


def envelope(inner, **keys):
    return json.dumps({"SectorNum": 2728, "Phase1Out": inner, "SectorSize": 2048} | keys).encode()


def b64(data):
    return base64.b64encode(data).decode()


def load(tmp_path, data, **flags):
    path = tmp_path / "sécteur nº 1.json"
    path.write_bytes(data)
    return load_statement(read_request([path], **flags))


SAME_C1 = {
    "envelope": ENVELOPE,
    "bincode": BINCODE,
    "bom": b"\xef\xbb\xbf" + ENVELOPE,
    "pretty and sorted": pretty(C1).encode(),
    "crlf and tabs": pretty(C1).replace("\n", "\r\n").replace("  ", "\t").encode(),
    "leading space": b" \r\n" * 100 + C1,
    "utf-16": pretty(C1).encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + ENVELOPE.decode()).encode("utf-16-be"),
    "utf-16 unmarked": C1.decode().encode("utf-16-le"),
    "utf-32": C1.decode().encode("utf-32"),
    "base64": base64.b64encode(C1),
    "base64 unpadded": base64.urlsafe_b64encode(BINCODE).rstrip(b"="),
    "base64 wrapped": base64.encodebytes(C1).replace(b"\n", b"\r\n"),
    "base64 indented": b"  " + base64.encodebytes(C1).replace(b"\n", b" \n  "),
    "base64 quoted": json.dumps(b64(C1)).encode(),
    "base64 in utf-16": b64(C1).encode("utf-16"),
    "base64 of the envelope": base64.b64encode(ENVELOPE),
    "gzip": gzip.compress(ENVELOPE),
    "gzip of bincode": gzip.compress(BINCODE, mtime=0),
    "gzip of utf-16": gzip.compress(pretty(C1).encode("utf-16")),
    "gzip in two members": gzip.compress(C1[:999]) + gzip.compress(C1[999:]),
    "envelope of bincode": envelope(b64(BINCODE)).replace(b"/", b"\\/"),
    "envelope with wrapped base64": envelope(base64.encodebytes(C1).decode()),
    "envelope of an object": envelope(json.loads(C1)),
    "envelope in lower case": ENVELOPE.replace(b"Phase1Out", b"phase1out"),
    "envelope with a note": envelope(b64(C1), Note='a "[1,-2]" \\', Offset=-1.5e-3),
    "envelope with a unit": envelope(b64(C1), SectorSize="2KiB", SectorNum="2728"),
    "envelope with points": envelope(b64(C1), SectorSize=2048.0, SectorNum=2728.0),
}


@pytest.mark.parametrize("form", SAME_C1)
def test_every_form_of_a_c1_is_the_same_statement(form, tmp_path):
    expected = golden_statement("porep-2k-a").digest
    assert load(tmp_path, SAME_C1[form]).digest == expected
    assert load_statement(Request(Kind.POREP, (SAME_C1[form],))).digest == expected


@pytest.mark.parametrize("padding", range((1 << 20) - 16, (1 << 20) + 2, 6))
def test_a_request_is_known_wherever_its_version_stands(padding, tmp_path):
    text = b"{" + b" " * padding + b'"cuzk_request":1,"kind":"snap","vanilla_proofs":["QUJD"]}'
    (path := tmp_path / "request.json").write_bytes(text)
    assert read_request([path]) == Request(Kind.SNAP, (b"ABC",))


def test_standard_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(ENVELOPE))))
    assert load_statement(read_request(["-"], miner_id="t02117968")).sector_number == 2728


def test_every_form_of_post_sectors_is_the_same_statement(tmp_path):
    blobs = golden_request("wpost-2k").payloads
    listed = json.dumps([b64(blob) for blob in blobs], indent=1)
    flags = {"kind": "window-post", "randomness": RANDOMNESS}
    expected = golden_statement("wpost-2k").digest
    for data in (listed.encode(), listed.encode("utf-16"), gzip.compress(listed.encode())):
        assert load(tmp_path, data, **flags).digest == expected

    folder = tmp_path / "sectors"
    folder.mkdir()
    (folder / ".DS_Store").write_text("not a sector")
    forms = (bytes, gzip.compress, base64.b64encode, base64.encodebytes, bytes)
    for name, form, blob in zip("edcba", forms, blobs, strict=True):
        (folder / name).write_bytes(form(blob))
    assert load_statement(read_request([folder], **flags)).digest == expected


@pytest.mark.parametrize(
    "start", [b"\x1f\x8b\x08", b"\xff\xfe", b"\xef\xbb\xbf", b"{", b"<", b"PK\3\4"]
)
def test_a_sector_number_is_never_taken_for_a_magic_number(start, tmp_path):
    number = int.from_bytes(start, "little")

    class Numbering(np.random.Generator):
        def integers(self, low, *rest):
            return np.array([number], np.uint64) if low == 1 else super().integers(low, *rest)

    request = sample_post(proof_type(Kind.WINNING, 0), 1000, Numbering(np.random.PCG64(0)), 1)
    assert request.payloads[0].startswith(start)
    flags = {"kind": "winning", "randomness": request.randomness.hex()}
    assert load(tmp_path, request.payloads[0], **flags).sector_number == number


def cid(prefix, name):
    raw = bytes.fromhex(prefix + golden_expected("snap-2k")[name])
    return "b" + base64.b32encode(raw).decode().lower().rstrip("=")


SEALED, UNSEALED = "0182e20381e80220", "0181e203922020"


def test_flags_as_people_spell_them():
    expected = golden_expected("snap-2k")
    request = read_request(
        golden_files("snap-2k"),
        kind="Snap-Deals",
        registered_proof="StackedDrg2KiBV1",
        miner_id=" F02117968 ",
        sector_number="3066",
        comm_r_old="0X" + expected["comm_r_old"].upper(),
        comm_r_new=cid(SEALED, "comm_r_new"),
        comm_d_new=cid(UNSEALED, "comm_d_new"),
    )
    assert cid(UNSEALED, "comm_d_new").startswith("baga6ea4sea")
    assert request == golden_request("snap-2k")
    for miner in ("1000", "f01000", "t01000"):
        for randomness in (RANDOMNESS, b64(bytes.fromhex(RANDOMNESS))):
            request = read_request([], miner_id=miner, randomness=randomness)
            assert (request.miner_id, request.randomness.hex()) == (1000, RANDOMNESS)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"kind": "seal"}, "expected one of porep, snap, wpost, winning"),
        ({"miner_id": "f1abjxfbp274xpdqcpuaykwkfb43omjotacm2p3za"}, "an ID address"),
        ({"miner_id": "-5"}, "an ID address"),
        ({"miner_id": "9" * 5000}, "below 2^64"),
        ({"sector_number": "1e3"}, "whole number"),
        ({"registered_proof": "-1"}, "whole number"),
        ({"registered_proof": "V1"}, "not a registered proof type"),
        ({"randomness": "0xabc"}, "64 hex digits, not 3"),
        ({"randomness": "g" * 64}, "hex or base64"),
        ({"comm_d_new": cid(SEALED, "comm_r_new")}, "of the unsealed sector, not the sealed"),
        ({"comm_r_new": cid(SEALED, "comm_r_new")[:-3]}, "not a whole CID"),
        ({"comm_r_new": "bagé"}, "not a whole CID"),
    ],
)
def test_bad_flags_are_explained(flags, message):
    with pytest.raises(InputError) as caught:
        read_request(golden_files("snap-2k"), **flags)
    assert message in str(caught.value) and len(str(caught.value)) < 300


BAD_C1 = {
    "empty": (b"", "is empty"),
    "blank": (b"\xef\xbb\xbf \r\n", "is empty"),
    "html": (b"\n<!DOCTYPE html><html>502 Bad Gateway</html>", "HTML"),
    "prose": (b"Error: permission denied\n", "is text, but not JSON or base64"),
    "json cut short": (C1[:-500], "the JSON is cut short"),
    "envelope cut short": (ENVELOPE[:5000], "the JSON is cut short"),
    "inner json cut short": (envelope(b64(C1[:5001])), "Phase1Out: the JSON is cut short"),
    "bincode cut short": (BINCODE[:-1], "cut short, at 28247 of 28248 bytes"),
    "bincode too long": (BINCODE + b"xy", "too long, at 28250 bytes for 28248"),
    "gzip cut short": (gzip.compress(C1)[:-9], "incomplete gzip"),
    "utf-16 cut short": (C1.decode().encode("utf-16")[:-1], "cut short"),
    "zip": (b"PK\3\4" + bytes(99), "compressed with zip"),
    "tar": (gzip.compress(tarfile.TarInfo("c1.json").tobuf() + C1), "is a tar archive"),
    "noise": (b"\xc9chec de connexion", "is not a C1, in JSON or in bincode"),
    "sector in base64": (b64(golden_files("wpost-2k")[0].read_bytes()).encode(), "like a PoSt"),
    "two documents": (C1 + C1, f"trailing characters (byte {len(C1) + 1})"),
    "another document": (b'{"jsonrpc": "2.0", "error": {"code": -32601}}', "is not a C1"),
    "list": (b'["AAAA"]', "give the --type"),
    "null envelope": (envelope(None), "Phase1Out is not a base64 string"),
    "stray character": (envelope(b64(C1).replace("A", "!", 1)), "stray character"),
    "wrong size": (envelope(b64(C1), SectorSize=2**35), "the C1 is of a 2KiB sector"),
    "byte too large": (C1.replace(b'"seed":[84', b'"seed":[256'), "seed is not a list of 32"),
    "byte negative": (C1.replace(b'"seed":[84', b'"seed":[-1'), "seed is not a list of 32"),
    "byte missing": (C1.replace(b'"seed":[84,', b'"seed":['), "seed is not a list of 32"),
    "byte with a zero": (C1.replace(b'"seed":[84', b'"seed":[084'), "malformed"),
    "number for a node": (C1.replace(b'"seed":', b'"seed":-1,"x":'), "seed is not a list of 32"),
    "index as true": (C1.replace(b'"index":0', b'"index":true', 1), "path[0].index is not a whole"),
    "index too large": (C1.replace(b'"index":0', b'"index":2', 1), "whole number below 2"),
    "key missing": (C1.replace(b'"c_x"', b'"cx"', 1), "replica_column_proofs has no key 'c_x'"),
    "absurd length": (BINCODE[:8] + b"\xff" * 8 + BINCODE[16:], "has an impossible length"),
    "base64 five times": (
        b64(b64(b64(b64(b64(C1).encode()).encode()).encode()).encode()).encode(),
        "layers",
    ),
}


@pytest.mark.parametrize("form", BAD_C1)
def test_a_bad_c1_gets_one_message_with_its_file_and_cause(form, tmp_path):
    data, message = BAD_C1[form]
    with pytest.raises(InputError) as caught:
        load(tmp_path, data)
    assert message in str(caught.value)
    assert "sécteur nº 1.json" in str(caught.value) and "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: b"[" * 10**7, "nested more than 32 deep"),
        (lambda: b'{"a":' * 10**6, "nested more than 32 deep"),
        (lambda: b"[" + b"{}," * 3 * 10**6 + b"{}]", "values, the limit"),
        (lambda: gzip.compress(b" " * 10**6) * 2000, "unpacks to more than"),
    ],
)
def test_refusing_what_is_past_a_limit_takes_little_memory(make, message):
    request = Request(Kind.POREP, (make(),))
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=message):
            load_statement(request)
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()


def test_a_file_is_held_in_memory_once(tmp_path):
    (tmp_path / "large").write_bytes(bytes(32 << 20))
    tracemalloc.start()
    try:
        assert len(read_request([tmp_path / "large"]).payloads[0]) == 32 << 20
        assert tracemalloc.get_traced_memory()[1] < 48 << 20
    finally:
        tracemalloc.stop()


def test_a_list_of_too_many_proofs_is_refused(tmp_path):
    with pytest.raises(InputError, match="at most 100000 vanilla proofs"):
        load(tmp_path, json.dumps(["A" * 20] * 100_001).encode(), kind="wpost")


def test_files_that_cannot_be_read_are_named(tmp_path):
    with pytest.raises(InputError, match=r"cannot read .*absent: No such file"):
        read_request([tmp_path / "absent"])
    with pytest.raises(InputError, match="has no files"):
        read_request([tmp_path])
    (tmp_path / "huge").touch()
    os.truncate(tmp_path / "huge", 44 << 30)
    with pytest.raises(InputError, match="huge is larger than the limit of 1 GiB"):
        read_request([tmp_path / "huge"])


@pytest.mark.parametrize("name", ["porep-2k-a", "snap-2k", "wpost-2k", "winning-2k"])
def test_a_request_survives_storing_and_writing(name, tmp_path):
    request, path = golden_request(name), tmp_path / "request"
    assert Request.from_bytes(request.to_bytes()) == request
    write_request(request, path)
    written = path.read_bytes()
    for data in (written, pretty(written).encode("utf-16"), request.to_bytes()):
        path.write_bytes(data)
        assert read_request([path]) == request
        assert read_request([path], miner_id="7") == replace(request, miner_id=7)
    assert read_request([path]).digest == request.digest != replace(request, miner_id=7).digest


def test_payloads_may_come_from_a_generator():
    files = golden_files("wpost-2k")
    request = Request("wpost", (path.read_bytes() for path in files))
    assert request.payloads == golden_request("wpost-2k").payloads


def test_this_releases_stored_request_stays_readable():
    stored = b'{"cuzk_request":1,"kind":"wpost","miner_id":7,"randomness":"%s","sizes":[2,1]}\nabc'
    request = Request(Kind.WPOST, (b"ab", b"c"), miner_id=7, randomness=bytes.fromhex(RANDOMNESS))
    assert Request.from_bytes(stored % RANDOMNESS.encode()) == request
    assert request.to_bytes() == stored % RANDOMNESS.encode()


def test_a_newer_or_damaged_request_is_refused(tmp_path):
    stored = golden_request("wpost-2k").to_bytes()
    with pytest.raises(InputError, match="format version 2"):
        Request.from_bytes(stored.replace(b'"cuzk_request":1', b'"cuzk_request":2'))
    with pytest.raises(InputError, match="its length is wrong"):
        Request.from_bytes(stored[:-1])
    with pytest.raises(InputError, match="is a wpost request, not snap"):
        load(tmp_path, stored, kind="snap")


@pytest.mark.parametrize(
    "fields",
    [
        {"payloads": C1},
        {"payloads": ["text"]},
        {"payloads": None},
        {"miner_id": -1},
        {"randomness": bytes(31)},
    ],
    ids=["bare bytes", "text", "none", "negative", "short"],
)
def test_a_request_refuses_values_of_the_wrong_sort(fields):
    with pytest.raises(InputError, match="must be"):
        Request(**{"kind": "porep", "payloads": [C1]} | fields)
