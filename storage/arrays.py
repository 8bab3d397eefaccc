"""Assignments and requests as chunked Zarr arrays, in a folder or on S3."""

import asyncio
import json
import re
import secrets
import shutil
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
import zarr
from numpy.typing import NDArray
from zarr.abc.store import Store
from zarr.codecs import BytesCodec, Crc32cCodec
from zarr.core.buffer import default_buffer_prototype
from zarr.core.sync import sync
from zarr.errors import ContainsGroupError
from zarr.storage import LocalStore, ObjectStore

from cuzk import files
from cuzk.circuit.system import Assignment
from cuzk.errors import InputError
from cuzk.interpreter import make_loop_give_way
from cuzk.storage.errors import DamagedError, StorageError

VERSION = 1
CHUNK_BYTES = 4 << 20
_ROOT = "zarr.json"
_OURS = re.compile("[0-9a-z-]+")


class ArrayStore:
    """A write returns a reference for the ledger, and the bytes that it took.

    The reference holds each array's digest, since Zarr reads a missing or swapped chunk without
    complaint. No path is written twice, so a worker that has lost its lease can harm nothing.
    """

    def __init__(self, home: Path, url: str | None = None) -> None:
        self._folder: Path | None = None
        if url and url.startswith("s3://"):
            self._store: Store = _s3_store(url)
        elif url and "://" in url:
            raise InputError("store_url must be a folder or s3://bucket/prefix")
        else:
            self._folder = Path(url).expanduser() if url else home / "store"
            self._store = LocalStore(self._folder)
        self.name = str(self._folder or url)
        self._check_version()
        make_loop_give_way(sync(_running_loop()))

    def put_assignment(self, job_id: str, k: int, assignment: Assignment) -> tuple[str, int]:
        return self._put(job_id, f"p{k:02}", bits=assignment.bits, elements=assignment.elements)

    def assignment(self, reference: str) -> Assignment:
        return Assignment(**self._get(reference, "bits", "elements"))

    def check(self) -> None:
        """Check that the store keeps what is written."""
        name = f"probe-{uuid.uuid4().hex}"
        try:
            self.request(self.put_request(name, b"probe")[0])
        finally:
            self.delete(name, set(self.names(name)))

    def put_request(self, job_id: str, request: bytes) -> tuple[str, int]:
        name = f"input-{int(time.time())}"
        return self._put(job_id, name, request=np.frombuffer(request, np.uint8))

    def request(self, reference: str) -> bytes:
        """One copy of a whole C1 would hold the GIL, but a large join lets go of it."""
        array, step = self._get(reference, "request")["request"], 1 << 20
        return b"".join([array[at : at + step].tobytes() for at in range(0, len(array), step)])

    def copy_request(self, reference: str, source: "ArrayStore") -> None:
        """Copy a request from another store, so that the same reference finds it in this one."""
        with suppress(DamagedError):
            self.request(reference)
            return
        arrays, path = source._get(reference, "request"), json.loads(reference)["path"]
        with self._naming_errors():
            sync(self._store.delete_dir(path))  # A damaged copy may be in the way.
        self._put_at(path, arrays)

    def names(self, folder: str = "") -> list[str]:
        """List the ids of the jobs that have something stored, or the names in one job's folder."""

        async def listed() -> list[str]:
            return [name async for name in self._store.list_dir(folder) if _OURS.fullmatch(name)]

        with self._naming_errors():
            return sync(listed())

    def delete(self, job_id: str, names: set[str]) -> None:
        """Delete only the named arrays, since someone may be writing the job's input again."""
        # Another process may be deleting them too.
        with self._naming_errors(), suppress(FileNotFoundError):
            for name in names:
                sync(self._store.delete_dir(f"{job_id}/{name}"))
            if names.issuperset(self.names(job_id)):  # SeaweedFS lists emptied folders for a while.
                sync(self._store.delete(f"{job_id}/{_ROOT}"))
                if self._folder:
                    with suppress(OSError):
                        (self._folder / job_id).rmdir()

    def _check_version(self) -> None:
        """Refuse a newer store. Its root is read as plain JSON, which any version has."""
        with self._naming_errors():
            root = sync(self._store.get(_ROOT, default_buffer_prototype()))
            if root is None:
                # Several processes may make the root at the same moment, each with the same
                # content.
                with suppress(ContainsGroupError):
                    zarr.create_group(self._store, attributes={"cuzk_store": VERSION})
                if self._folder:
                    _flush([self._folder / _ROOT, self._folder])
                return
        try:
            # Zarr itself puts back a root with no attributes if the folder is deleted in use.
            found = json.loads(root.to_bytes()).get("attributes", {}).get("cuzk_store", VERSION)
        except (ValueError, AttributeError, RecursionError):
            found = None
        if type(found) is not int or found < 1:
            raise StorageError(
                f"{self.name}/{_ROOT}, which holds the store's version, is damaged. "
                "Delete that file, and it is made again"
            )
        if found > VERSION:
            raise InputError(
                f"the store at {self.name} is from a newer cuzk: its version is {found}, and this "
                f"release knows {VERSION}. It was left untouched; upgrade cuzk."
            )

    def _put(self, job_id: str, name: str, **arrays: NDArray[Any]) -> tuple[str, int]:
        return self._put_at(f"{job_id}/{name}-{secrets.token_hex(4)}", arrays)

    def _put_at(self, path: str, arrays: dict[str, NDArray[Any]]) -> tuple[str, int]:
        try:
            with self._naming_errors():
                for part, array in arrays.items():
                    _write(self._store, f"{path}/{part}", array)
                if self._folder:
                    folder = self._folder / path
                    _flush([*folder.rglob("*"), folder, folder.parent, self._folder])
        except StorageError:
            if self._folder:
                shutil.rmtree(self._folder / path, ignore_errors=True)
            raise
        described = {part: _describe(array) for part, array in arrays.items()}
        size = sum(array.nbytes for array in arrays.values())
        return json.dumps({"path": path, "arrays": described}), size

    def _get(self, reference: str, *parts: str) -> dict[str, NDArray[Any]]:
        try:
            stored = json.loads(reference)
            path, described = stored["path"], {part: stored["arrays"][part] for part in parts}
        except (ValueError, TypeError, LookupError):
            raise DamagedError(f"the ledger's reference into {self.name} is damaged") from None
        return {part: self._read(f"{path}/{part}", described[part]) for part in parts}

    def _read(self, path: str, expected: dict[str, Any]) -> NDArray[Any]:
        try:
            with self._naming_errors():
                stored = zarr.open_array(self._store, path=path, mode="r", zarr_format=3)
                if list(stored.shape) != expected["shape"]:
                    raise ValueError(f"its shape is {stored.shape}, not {expected['shape']}")
                array = np.ascontiguousarray(stored[...])
        except (ValueError, TypeError, LookupError, AttributeError, FileNotFoundError) as error:
            raise DamagedError(f"{self.name}/{path} is damaged: {error}") from None
        if (found := _describe(array)) != expected:
            raise DamagedError(
                f"{self.name}/{path} is damaged: "
                f"its digest is {found['xxh3']}, and {expected['xxh3']} was written"
            )
        return array

    @contextmanager
    def _naming_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            # The S3 client reports a missing bucket as it does a missing file.
            if isinstance(error, FileNotFoundError) and "NoSuchBucket" in str(error):
                raise StorageError(
                    f"cannot use the store at {self.name}: its bucket does not exist. "
                    "Make the bucket, or correct store_url or AWS_ENDPOINT"
                ) from None
            remote = type(error).__module__.startswith(("obstore", "pyo3_object_store"))
            missing = isinstance(error, FileNotFoundError)
            if remote or (isinstance(error, OSError) and not missing):
                reason = str(error).partition("\n")[0]
                raise StorageError(f"cannot use the store at {self.name}: {reason}") from None
            raise


def name_in(reference: str | None) -> str | None:
    """Return a reference's name within its job's folder, or None if the reference is damaged."""
    with suppress(ValueError, TypeError, LookupError):
        return str(json.loads(reference or "")["path"]).partition("/")[2]
    return None


def is_checkpoint(name: str) -> bool:
    """Return whether a name within a job's folder is that of an assignment."""
    return re.fullmatch("p[0-9]+-[0-9a-f]{8}", name) is not None


def input_age(name: str) -> float | None:
    """Return the seconds since an input was written, or None if its name does not say."""
    found = re.fullmatch("input-([0-9]+)-[0-9a-f]{8}", name)
    return time.time() - int(found[1]) if found else None


async def _running_loop() -> asyncio.AbstractEventLoop:
    """Zarr encodes every chunk on one loop, and holds the interpreter's lock while it copies."""
    return asyncio.get_running_loop()


def _s3_store(url: str) -> Store:
    if "@" in url or "?" in url:
        raise InputError("store_url cannot hold credentials; set AWS_ACCESS_KEY_ID and its kin")
    try:
        from obstore.store import S3Store
    except ImportError:
        raise InputError("S3 needs cuzk's fleet extra: pip install '.[fleet]'") from None
    # Tasks have their own retries, and the S3 client's default ones would go on for minutes.
    retries: Any = {"max_retries": 3}
    try:
        return ObjectStore(S3Store.from_url(url, retry_config=retries))
    except Exception as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"store_url or an AWS_ variable is not valid: {reason}") from None


def _write(store: Store, path: str, array: NDArray[Any]) -> None:
    row_bytes = array.itemsize * int(np.prod(array.shape[1:]))
    rows = max(1, min(len(array), CHUNK_BYTES // row_bytes))
    zarr.create_array(
        store,
        name=path,
        shape=array.shape,
        dtype=array.dtype,
        chunks=(rows, *array.shape[1:]),
        serializer=BytesCodec(endian="little"),
        compressors=[Crc32cCodec()],
        config={"write_empty_chunks": True},
    )[...] = array


def _describe(array: NDArray[Any]) -> dict[str, Any]:
    digest = xxhash.xxh3_128_hexdigest(array.reshape(-1).view(np.uint8).data)
    return {"shape": list(array.shape), "dtype": array.dtype.str, "xxh3": digest}


def _flush(paths: Iterable[Path]) -> None:
    """Zarr's local store never syncs, and the ledger must not name what a power cut can lose."""
    for path in paths:
        files.sync(path)
