"""Digests of large files, computed once and remembered for as long as the file is the same."""

import hashlib
import json
import logging
import math
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from cuzk.errors import KeyFileError
from cuzk.files import write_atomically
from cuzk.keys.manifest import manifest_digest

Progress = Callable[[int, int], None]
"""Called with the bytes done and the bytes in all."""

_CHUNK_BYTES = 8 << 20
_NOTICEABLE_BYTES = 1 << 30
_TIMESTAMP_TICK_SECONDS = 0.02

log = logging.getLogger(__name__)


def hash_file(path: Path, progress: Progress | None = None) -> hashlib.blake2b:
    hasher = hashlib.blake2b()
    with path.open("rb", buffering=0) as file:
        size = os.fstat(file.fileno()).st_size
        while chunk := file.read(_CHUNK_BYTES):
            hasher.update(chunk)
            if progress:
                progress(file.tell(), size)
    return hasher


class DigestMemory:
    """Keeps its records under `home`, because the folder of keys is not ours to write to."""

    def __init__(self, home: Path) -> None:
        # The format's version is in the path, so releases never read each other's records.
        self._folder = home / "digests" / "v1"
        self._records: dict[Path, tuple[list[int], str]] = {}
        self._hashed_at: dict[Path, float] = {}
        self._locks: dict[Path, threading.Lock] = {}

    def digest(self, path: Path, progress: Progress | None = None) -> str:
        # One lock a file: WinningPoSt's key must not wait while WindowPoSt's is hashed.
        with self._locks.setdefault(path.resolve(), threading.Lock()):
            return self.recall(path) or self.rehash(path, progress)

    def rehash(self, path: Path, progress: Progress | None = None) -> str:
        """Read the file again whatever is remembered, which finds damage done by the disk."""
        try:
            before = _identity(path)
            if (size := path.stat().st_size) >= _NOTICEABLE_BYTES:
                log.info("hashing %s (%.1f GiB)", path, size / 2**30)
            # A write within the tick of the last one would leave the timestamps as they are.
            time.sleep(_TIMESTAMP_TICK_SECONDS)
            digest = manifest_digest(hash_file(path, progress))
            if _identity(path) != before:
                raise KeyFileError(f"{path} changed while it was being hashed")
            self.remember(path, digest)
        except OSError as error:
            raise KeyFileError(f"cannot read the key {path}: {error.strerror}") from None
        return digest

    def recall(self, path: Path) -> str | None:
        path = path.resolve()
        with suppress(OSError, ValueError, TypeError):
            identity = _identity(path)
            # The record on disk comes first, since `params check` may have found damage since.
            with suppress(OSError, ValueError, TypeError):
                recorded, digest = json.loads(self._record_path(path).read_bytes())
                if recorded == identity:
                    return str(digest)
            if path in self._records and self._records[path][0] == identity:
                return self._records[path][1]
        return None

    def age(self, path: Path) -> float:
        """Return the seconds since any process last hashed the file, or infinity if none has."""
        moments = [self._hashed_at.get(path := path.resolve(), -math.inf)]
        with suppress(OSError):
            moments.append(self._record_path(path).stat().st_mtime)
        return min(abs(time.time() - each) for each in moments)  # The clock may have stepped back.

    def remember(self, path: Path, digest: str) -> None:
        path = path.resolve()
        self._records[path] = record = _identity(path), digest
        self._hashed_at[path] = time.time()
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            write_atomically(self._record_path(path), json.dumps(record).encode())
        except OSError as error:
            log.warning("cannot remember the digest of %s: %s", path, error)

    def forget(self, path: Path) -> None:
        self._records.pop(path.resolve(), None)
        with suppress(OSError):
            self._record_path(path.resolve()).unlink()

    def _record_path(self, path: Path) -> Path:
        return self._folder / f"{hashlib.sha256(os.fsencode(path)).hexdigest()}.json"


def _identity(path: Path) -> list[int]:
    """The device number is left out because it can change at a reboot."""
    stat = path.stat()
    return [stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
