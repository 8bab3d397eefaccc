"""Downloading official keys. A file gets its final name only once its digest is right."""

import fcntl
import hashlib
import logging
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_exponential

from cuzk.curve import FP_BYTES
from cuzk.errors import CuzkError, InputError, ResourceError
from cuzk.field import P
from cuzk.files import sync
from cuzk.groth16.keyfile import looks_like_text
from cuzk.keys.digests import DigestMemory, Progress, hash_file
from cuzk.keys.manifest import Entry, manifest_digest
from cuzk.proxies import web_client

FIRST_DELAY_SECONDS = 0.5
_TRIES = 6
"""In a row. A try that gets further than any before starts the count over."""

_PASSING_STATUSES = {408, 425, 429, 500, 502, 503, 504}
_GREATEST_FIRST_BYTE = P.to_bytes(FP_BYTES)[0]
"""A key starts with a big-endian coordinate."""

log = logging.getLogger(__name__)


class _SetbackError(Exception):
    """A failure after which another try may succeed."""


_SETBACKS = (_SetbackError, httpx.RequestError)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold the lock that Lotus's and Curio's fetchers take: fcntl's, on an empty fetch.lock."""
    path = folder / "fetch.lock"
    while True:
        with path.open("ab") as file:
            try:
                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except (BlockingIOError, PermissionError):
                log.warning("waiting for another download, which holds %s", path)
                fcntl.lockf(file, fcntl.LOCK_EX)
            # Each holder removes the file, so the one that we waited on may be gone.
            if path.exists() and os.path.samestat(os.fstat(file.fileno()), path.stat()):
                try:
                    yield
                finally:
                    path.unlink(missing_ok=True)
                return


def fetch(
    entry: Entry,
    folder: Path,
    gateway: str,
    digests: DigestMemory,
    progress: Progress | None = None,
) -> bool:
    """Whether the file had to be downloaded. The caller holds `locked(folder)`."""
    url = _address(gateway, entry.cid)
    target = folder / entry.name
    if target.exists():
        if digests.digest(target, progress) == entry.digest:
            return False
        log.warning("%s is damaged, and will be replaced", target)
    download = _Download(entry, folder / f"{entry.name}.partial", progress)
    download.complete(url)
    download.path.replace(target)
    sync(folder)
    digests.remember(target, entry.digest)
    return True


def _address(gateway: str, cid: str) -> httpx.URL:
    with suppress(httpx.InvalidURL):
        url = httpx.URL(f"{gateway.rstrip('/')}/{cid}")
        if url.scheme in ("http", "https") and url.host:
            return url
    raise InputError("the gateway must be an address that starts with http:// or https://")


class _Download:
    """A partial file, and the hash of what it holds."""

    def __init__(self, entry: Entry, path: Path, progress: Progress | None) -> None:
        self.path = path
        self._entry = entry
        self._progress = progress
        self._hasher = hash_file(path, progress) if path.exists() else hashlib.blake2b()
        self._size = path.stat().st_size if path.exists() else 0

    def complete(self, url: httpx.URL) -> None:
        furthest = 0
        retrying = Retrying(
            retry=retry_if_exception(lambda e: isinstance(e, _SETBACKS) and self._size <= furthest),
            wait=wait_exponential(FIRST_DELAY_SECONDS),
            stop=stop_after_attempt(_TRIES),
            before_sleep=lambda state: self._warn(state.outcome and state.outcome.exception()),
            reraise=True,
        )
        with web_client(url.host, follow_redirects=True, timeout=60) as client:
            while manifest_digest(self._hasher) != self._entry.digest:
                furthest = max(furthest, self._size)
                try:
                    retrying(self._try_once, client, url)
                except _SETBACKS as setback:
                    if self._size <= furthest:
                        raise self._failure(url, _cause(setback)) from None
                    self._warn(setback)
        sync(self.path)

    def _warn(self, setback: object) -> None:
        log.warning("%s: %s; trying again", self._entry.name, _cause(setback))

    def _try_once(self, client: httpx.Client, url: httpx.URL) -> None:
        headers = {"Accept-Encoding": "identity"}
        if self._size:
            headers["Range"] = f"bytes={self._size}-"
        with client.stream("GET", url, headers=headers) as response:
            status = response.status_code
            if status == httpx.codes.REQUESTED_RANGE_NOT_SATISFIABLE and self._size:
                total: int | None = self._size
            elif status in (httpx.codes.OK, httpx.codes.PARTIAL_CONTENT):
                total = self._receive(response)
            else:
                cause = f"the gateway answered {status} {response.reason_phrase}"
                raise (
                    _SetbackError(cause)
                    if status in _PASSING_STATUSES
                    else self._failure(url, cause)
                )
        digest = manifest_digest(self._hasher)
        if digest == self._entry.digest:
            return
        if total is None or self._size < total:
            raise _SetbackError(f"the transfer ended after {self._size:,} bytes")
        cause = f"its digest is {digest}, and Filecoin's manifest says {self._entry.digest}"
        spliced = status != httpx.codes.OK
        self._start_over()
        # The fault may lie in the part from an earlier try, so a spliced file gets another.
        raise _SetbackError(cause) if spliced else self._failure(url, cause)

    def _receive(self, response: httpx.Response) -> int | None:
        """Write the body, and return the whole file's size if the gateway told it."""
        start, total = _extent(response)
        if start not in (0, self._size):
            raise _SetbackError(f"the gateway sent bytes from {start:,}, not from {self._size:,}")
        chunks = response.iter_bytes()
        head = b""
        while len(head) < 64 and (chunk := next(chunks, b"")):
            head += chunk
        # Checked before anything is written, so that an error page costs no earlier progress.
        if (start == 0 or len(head) >= 32) and looks_like_text(head):
            raise _SetbackError(f"the gateway sent text instead of the key: {head[:64]!r}")
        if not head:
            raise _SetbackError("the gateway sent nothing")
        if start == 0:
            if head[0] > _GREATEST_FIRST_BYTE:
                raise _SetbackError(f"the gateway sent something other than a key: {head[:64]!r}")
            self._start_over()
        if total and total - start > (free := shutil.disk_usage(self.path.parent).free):
            raise ResourceError(
                f"{self._entry.name} needs {total - start:,} more bytes, "
                f"and {self.path.parent} has {free:,} free"
            )
        with self.path.open("ab") as file:
            chunk = head
            while chunk:
                file.write(chunk)
                self._hasher.update(chunk)
                self._size += len(chunk)
                if self._progress and total:
                    self._progress(self._size, total)
                chunk = next(chunks, b"")
        return total

    def _start_over(self) -> None:
        self.path.unlink(missing_ok=True)
        self._hasher, self._size = hashlib.blake2b(), 0

    def _failure(self, url: httpx.URL, cause: str) -> CuzkError:
        kept = f" {self._size:,} bytes are kept for the next try." if self._size else ""
        return CuzkError(f"cannot fetch {self._entry.name} from {url.host}: {cause}.{kept}")


def _cause(setback: object) -> str:
    return str(setback).rstrip(".") or type(setback).__name__


def _extent(response: httpx.Response) -> tuple[int, int | None]:
    """Where in the file the body starts, and the file's size."""
    if response.status_code == httpx.codes.OK:
        length = response.headers.get("Content-Length", "")
        encoded = response.headers.get("Content-Encoding", "identity") != "identity"
        return 0, int(length) if length.isdigit() and not encoded else None
    spelled = response.headers.get("Content-Range", "")
    if match := re.fullmatch(r"bytes ([0-9]{1,20})-[0-9]+/(?:([0-9]{1,20})|\*)", spelled):
        return int(match[1]), int(match[2]) if match[2] else None
    raise _SetbackError("the gateway sent part of the file without saying which")
