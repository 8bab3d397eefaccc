import json
from pathlib import Path

import pytest

from cuzk.curve import g1_from_file, g2_from_file
from cuzk.errors import KeyFileError
from cuzk.groth16.keyfile import open_key

REPO = Path(__file__).parents[2]


def test_the_reference_key_has_the_recorded_lists(spec, vk):
    path = REPO.parent / "shared/golden/params" / f"{spec.cache_name}.params"
    if not path.exists():
        pytest.skip("the reference's proving key is too large to keep in the repository")
    setup = json.loads((REPO / "tests/golden/params/wpost-2k.setup.json").read_text())
    key, data = open_key(path), path.read_bytes()
    key.require_counts("wpost-2k", **setup["query_lengths"])
    assert key.vk == vk
    assert data.startswith(vk.to_bytes())
    assert key.sections["b_g2"].end == setup["params_bytes"]
    for section in key.sections.values():
        decode = g2_from_file if section.name == "b_g2" else g1_from_file
        decode(data[section.end - section.point_bytes : section.end])


def test_a_cut_anywhere_is_named_a_truncation(tmp_path, put, key_bytes):
    edges = [s.offset - 2 for s in open_key(put(tmp_path, key_bytes)).sections.values()]
    for size in [0, 50, 866, 1000, *edges, len(key_bytes) // 2, len(key_bytes) - 1]:
        with pytest.raises(KeyFileError, match=f"truncated: it has {size:,} bytes"):
            open_key(put(tmp_path, key_bytes[:size]))


def test_a_ceremony_transcript_may_follow_the_key(tmp_path, put, key_bytes):
    key = open_key(put(tmp_path, key_bytes + bytes(range(256))))
    assert key.sections["b_g2"].end == len(key_bytes)


def test_other_files_are_not_taken_for_keys(tmp_path, put, key_bytes):
    with pytest.raises(KeyFileError, match="holds text"):
        open_key(put(tmp_path, b"<html><body>502 Bad Gateway</body></html>" * 50))
    with pytest.raises(KeyFileError, match="claims 4,294,967,295 inputs"):
        open_key(put(tmp_path, key_bytes[:864] + b"\xff" * 4 + key_bytes[868:]))
    with pytest.raises(KeyFileError, match="cannot read"):
        open_key(tmp_path)


def test_other_counts_mean_another_circuit(tmp_path, put, key_bytes):
    with pytest.raises(KeyFileError, match="another circuit: its list h has 600 points"):
        open_key(put(tmp_path, key_bytes)).require_counts("wpost-2k", ic=23, h=32767)
