import os
import time

import pytest

from cuzk.errors import KeyFileError
from cuzk.keys import digests
from cuzk.keys.scrub import Scrubber
from cuzk.keys.store import KeyStore

WEEK = 7 * 86400


def test_damage_that_leaves_no_trace_on_the_files_identity_is_found(
    tmp_path, spec, put, key_bytes, official, lotus_folder, monkeypatch
):
    monkeypatch.setattr(digests, "_identity", lambda path: [0])  # As when the disk is at fault.
    keys = KeyStore(tmp_path / "home")
    path = put(lotus_folder, key_bytes)
    Scrubber(keys).scrub(WEEK)
    assert keys.digests.recall(path) == official[0].digest
    put(lotus_folder, key_bytes[:-1] + bytes([key_bytes[-1] ^ 1]))
    assert keys.find(spec).official
    Scrubber(KeyStore(tmp_path / "home")).scrub(WEEK)
    assert keys.find(spec).official
    [record] = (tmp_path / "home/digests").rglob("*.json")
    os.utime(record, (time.time() - WEEK - 1,) * 2)
    Scrubber(KeyStore(tmp_path / "home")).scrub(WEEK)  # As a service that has just started.
    with pytest.raises(KeyFileError, match="is damaged"):
        keys.find(spec)
