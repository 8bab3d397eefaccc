import errno
import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from cuzk.circuit.system import Assignment
from cuzk.errors import InputError
from cuzk.storage import arrays
from cuzk.storage.arrays import ArrayStore
from cuzk.storage.errors import DamagedError, StorageError
from tests.servers import free_ports


@pytest.fixture
def assignment(monkeypatch):
    monkeypatch.setattr(arrays, "CHUNK_BYTES", 1024)
    rng = np.random.default_rng(1)
    return Assignment(
        rng.integers(0, 2**32, 1000, np.uint32), rng.integers(0, 2**64, (100, 4), np.uint64)
    )


@pytest.fixture(params=["folder", "s3"])
def store(request, tmp_path, monkeypatch):
    if request.param == "folder":
        return ArrayStore(tmp_path)
    for name, value in request.getfixturevalue("s3").items():
        monkeypatch.setenv(name, value)
    return ArrayStore(tmp_path, f"s3://cuzk/{tmp_path.name}")


def test_what_is_written_reads_back_until_its_job_is_deleted(store, assignment):
    reference, size = store.put_assignment("job", 3, assignment)
    other, _ = store.put_request("job2", b"request")
    found = store.assignment(reference)
    assert np.array_equal(found.bits, assignment.bits)
    assert np.array_equal(found.elements, assignment.elements)
    assert size == 7200
    assert sorted(store.names()) == ["job", "job2"]
    store.delete("job", set(store.names("job")))
    with pytest.raises(DamagedError):
        store.assignment(reference)
    assert store.request(other) == b"request"


def test_empty_arrays_are_stored(tmp_path):
    store = ArrayStore(tmp_path)
    empty = Assignment(np.zeros(1, np.uint32), np.zeros((0, 4), np.uint64))
    assert store.assignment(store.put_assignment("job", 0, empty)[0]).elements.shape == (0, 4)


def flip(path):
    data = bytearray(path.read_bytes())
    data[5] ^= 1
    path.write_bytes(data)


DAMAGE = {
    "flipped bit": lambda array: flip(array / "c/1"),
    "missing chunk": lambda array: (array / "c/1").unlink(),
    "swapped chunk": lambda array: (array / "c/1").write_bytes((array / "c/0").read_bytes()),
    "empty chunk": lambda array: (array / "c/1").write_bytes(b""),
    "short chunk": lambda array: os.truncate(array / "c/1", 100),
    "missing metadata": lambda array: (array / "zarr.json").unlink(),
    "garbled metadata": lambda array: (array / "zarr.json").write_bytes(b"\xff{"),
    "wrong metadata": lambda array: (array / "zarr.json").write_text("[]"),
    "absurd shape": lambda array: (array / "zarr.json").write_text(
        json.dumps(json.loads((array / "zarr.json").read_text()) | {"shape": [2**50]})
    ),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_noticed(tmp_path, assignment, damage):
    store = ArrayStore(tmp_path)
    reference, _ = store.put_assignment("job", 0, assignment)
    DAMAGE[damage](next(tmp_path.glob("store/job/p00-*/bits")))
    with pytest.raises(DamagedError, match="bits is damaged"):
        store.assignment(reference)


def test_a_full_disk_is_named_and_leaves_nothing_behind(tmp_path, assignment, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    store = ArrayStore(tmp_path)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(StorageError, match="No space left"):
        store.put_assignment("job", 0, assignment)
    assert not list(tmp_path.glob("store/job/p00*"))


def test_an_unreachable_bucket_is_not_taken_for_damage(tmp_path, monkeypatch):
    pytest.importorskip("obstore")
    monkeypatch.setenv("AWS_ENDPOINT", f"http://127.0.0.1:{free_ports(1)[0]}")
    monkeypatch.setenv("AWS_ALLOW_HTTP", "true")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "cuzk")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2")
    with pytest.raises(StorageError, match="s3://cuzk") as caught:
        ArrayStore(tmp_path, "s3://cuzk")
    assert "hunter2" not in str(caught.value)


def test_a_missing_bucket_is_named(tmp_path, monkeypatch):
    pytest.importorskip("obstore")

    class NoBucket(BaseHTTPRequestHandler):
        def do_PUT(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_response(404)
            self.end_headers()
            self.wfile.write(b"<Error><Code>NoSuchBucket</Code></Error>")

        do_GET = do_HEAD = do_PUT

    with ThreadingHTTPServer(("127.0.0.1", 0), NoBucket) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("AWS_ALLOW_HTTP", "true")
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "cuzk")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2")
        try:
            with pytest.raises(StorageError, match="s3://cuzk: its bucket does not exist"):
                ArrayStore(tmp_path, "s3://cuzk")
        finally:
            server.shutdown()


def test_a_newer_store_is_refused_untouched(tmp_path):
    ArrayStore(tmp_path)
    marker = tmp_path / "store/zarr.json"
    newer = json.dumps({"zarr_format": 4, "attributes": {"cuzk_store": 2}})
    marker.write_text(newer)
    with pytest.raises(InputError, match="newer cuzk"):
        ArrayStore(tmp_path)
    assert marker.read_text() == newer


def test_several_may_make_a_new_store_at_once(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        for round_ in range(10):
            stores = list(pool.map(ArrayStore, [tmp_path / str(round_)] * 8))
    reference, _ = stores[0].put_request("job", b"input")
    assert stores[-1].request(reference) == b"input"


@pytest.mark.parametrize("junk", [b"", b"\xff{", b"[]", b'{"attributes": {"cuzk_store": "x"}}'])
def test_a_damaged_root_is_named_and_its_remedy_loses_nothing(tmp_path, junk):
    reference, _ = ArrayStore(tmp_path).put_request("job", b"input")
    (tmp_path / "store/zarr.json").write_bytes(junk)
    with pytest.raises(StorageError, match=r"zarr\.json.*damaged\. Delete"):
        ArrayStore(tmp_path)
    (tmp_path / "store/zarr.json").unlink()
    assert ArrayStore(tmp_path).request(reference) == b"input"


@pytest.mark.parametrize("reference", ["{", "[]", '{"path": "job", "arrays": {}}'])
def test_a_damaged_reference_is_damage_too(tmp_path, reference):
    with pytest.raises(DamagedError, match="reference"):
        ArrayStore(tmp_path).assignment(reference)
