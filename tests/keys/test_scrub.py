import pytest

from cuzk.errors import KeyFileError
from cuzk.keys import digests
from cuzk.keys.scrub import Scrubber
from cuzk.keys.store import KeyStore


def test_damage_that_leaves_no_trace_on_the_files_identity_is_found(
    tmp_path, spec, put, key_bytes, official, lotus_folder, monkeypatch
):
    monkeypatch.setattr(digests, "_identity", lambda path: [0])  # As when the disk is at fault.
    keys = KeyStore(tmp_path / "home")
    path = put(lotus_folder, key_bytes)
    Scrubber(keys).scrub(rehash=False)
    assert keys.digests.recall(path) == official[0].digest
    put(lotus_folder, key_bytes[:-1] + bytes([key_bytes[-1] ^ 1]))
    assert keys.find(spec).official
    Scrubber(keys).scrub(rehash=True)
    with pytest.raises(KeyFileError, match="is damaged"):
        keys.find(spec)
