"""Downloading official keys. A file gets its final name only once its digest is right."""

import fcntl
import hashlib
import logging
import os
import re
import shutil
import threading
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from itertools import chain, islice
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
from cuzk.secrecy import hide_secrets

FIRST_DELAY_SECONDS = 0.5
_TRIES = 6
"""In a row. A try that gets further than any before starts the count over."""
RANGE_BYTES = 16 << 20
_CONNECTIONS = 8

_PASSING_STATUSES = {408, 425, 429, 500, 502, 503, 504}
_TOO_MANY_STATUSES = {429, 503}
_GREATEST_FIRST_BYTE = P.to_bytes(FP_BYTES)[0]
"""A key starts with a big-endian coordinate."""

log = logging.getLogger(__name__)


class _SetbackError(Exception):
    """A failure after which another try may succeed."""


class _GatewayError(Exception):
    """A failure after which another gateway may succeed."""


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


def parse_gateways(addresses: Iterable[str]) -> deque[httpx.URL]:
    def parse(address: str) -> httpx.URL:
        with suppress(httpx.InvalidURL):
            if (url := httpx.URL(address)).scheme in ("http", "https") and url.host:
                return url
        raise InputError("a gateway must be an address that starts with http:// or https://")

    return deque(dict.fromkeys(map(parse, addresses)))


def fetch(
    entry: Entry,
    folder: Path,
    gateways: deque[httpx.URL],
    digests: DigestMemory,
    progress: Progress | None = None,
) -> bool:
    """Whether the file had to be downloaded. The caller holds `locked(folder)`.

    A gateway that fails goes to the back, so that later files do not wait for it again.
    """
    target = folder / entry.name
    if target.exists():
        if digests.digest(target, progress) == entry.digest:
            return False
        log.warning("%s is damaged, and will be replaced", target)
    download, failures = _Download(entry, folder / f"{entry.name}.partial", progress), []
    while True:
        gateway = gateways[0]
        try:
            download.complete(gateway.copy_with(path=f"{gateway.path.rstrip('/')}/{entry.cid}"))
            break
        except _GatewayError as error:
            failures.append(f"from {gateway.netloc.decode()}: {_cause(error, gateway)}")
            gateways.rotate(-1)
            if len(failures) == len(gateways):
                kept = f" {download.size:,} bytes are kept for the next try." * bool(download.size)
                raise CuzkError(
                    f"cannot fetch {entry.name} {'; nor '.join(failures)}.{kept}"
                ) from None
            log.warning("cannot fetch %s %s; trying the next gateway", entry.name, failures[-1])
    download.path.replace(target)
    sync(folder)
    digests.remember(target, entry.digest)
    return True


class _Download:
    """A partial file, and the hash of what it holds. Ranges that come side by side are written in
    order, so the file is always the start of the key."""

    def __init__(self, entry: Entry, path: Path, progress: Progress | None) -> None:
        self.path = path
        self._entry = entry
        self._progress = progress
        self._connections = _CONNECTIONS
        self._hasher = hash_file(path, progress) if path.exists() else hashlib.blake2b()
        self.size = path.stat().st_size if path.exists() else 0

    def complete(self, url: httpx.URL) -> None:
        def warn(setback: object) -> None:
            log.warning("%s: %s; trying again", self._entry.name, _cause(setback, url))

        furthest, self._connections = 0, _CONNECTIONS
        retrying = Retrying(
            retry=retry_if_exception(lambda e: isinstance(e, _SETBACKS) and self.size <= furthest),
            wait=wait_exponential(FIRST_DELAY_SECONDS),
            stop=stop_after_attempt(_TRIES),
            before_sleep=lambda state: warn(state.outcome and state.outcome.exception()),
            reraise=True,
        )
        options = {"headers": {"Accept-Encoding": "identity"}, "timeout": 60}
        with web_client(url.host, follow_redirects=True, **options) as client:
            while manifest_digest(self._hasher) != self._entry.digest:
                furthest = max(furthest, self.size)
                try:
                    retrying(self._try_once, client, url)
                except _SETBACKS as setback:
                    if self.size <= furthest:
                        raise _GatewayError(_cause(setback, url)) from None
                    warn(setback)
        sync(self.path)

    def _try_once(self, client: httpx.Client, url: httpx.URL) -> None:
        start, total = self.size, None
        with client.stream("GET", url, headers={"Range": f"bytes={start}-"}) as response:
            if response.status_code == httpx.codes.REQUESTED_RANGE_NOT_SATISFIABLE and start:
                total = start
            else:
                start, total = _extent(response)
                self._receive(client, url, response)
        digest = manifest_digest(self._hasher)
        if digest == self._entry.digest:
            return
        if total is None or self.size < total:
            raise _SetbackError(f"the transfer ended after {self.size:,} bytes")
        cause = f"its digest is {digest}, and Filecoin's manifest says {self._entry.digest}"
        self._start_over()
        # The fault may lie in the part from an earlier try, so a spliced file gets another.
        raise _SetbackError(cause) if start else _GatewayError(cause)

    def _receive(self, client: httpx.Client, url: httpx.URL, response: httpx.Response) -> None:
        start, total = _extent(response)
        if start not in (0, self.size):
            raise _SetbackError(f"the gateway sent bytes from {start:,}, not from {self.size:,}")
        chunks = _key_bytes(response, start)
        if start == 0:
            self._start_over()
        if total and total - start > (free := shutil.disk_usage(self.path.parent).free):
            raise ResourceError(
                f"{self._entry.name} needs {total - start:,} more bytes, "
                f"and {self.path.parent} has {free:,} free"
            )
        partial = response.status_code == httpx.codes.PARTIAL_CONTENT
        ranged = partial or response.headers.get("Accept-Ranges") == "bytes"
        if total and total - start > RANGE_BYTES and ranged and self._connections > 1:
            self._append(islice(chunks, 1), total)
            response.close()
            with closing(self._ranges(client, url, total)) as ranges:
                self._append(ranges, total)
        else:
            self._append(chunks, total)

    def _append(self, chunks: Iterable[bytes], total: int | None) -> None:
        with self.path.open("ab") as file:
            for chunk in chunks:
                file.write(chunk)
                self._hasher.update(chunk)
                self.size += len(chunk)
                if self._progress and total:
                    self._progress(self.size, total)

    def _ranges(
        self, client: httpx.Client, url: httpx.URL, total: int
    ) -> Generator[bytes, None, None]:
        """The rest of the file over several connections, as far as the first that fails."""
        abandoned, starts = threading.Event(), iter(range(self.size, total, RANGE_BYTES))

        def get(start: int, into: list[bytes]) -> None:
            left = min(RANGE_BYTES, total - start)
            wanted = {"Range": f"bytes={start}-{start + left - 1}"}
            with client.stream("GET", url, headers=wanted) as response:
                if response.status_code in _TOO_MANY_STATUSES:
                    self._connections = connections // 2
                if _extent(response)[0] != start:
                    self._connections = 1
                    raise _SetbackError("the gateway does not send the ranges that are asked for")
                for chunk in _key_bytes(response, start):
                    into.append(chunk[:left])
                    if (left := left - len(chunk)) < 0 or abandoned.is_set():
                        return
            if left:
                raise _SetbackError(f"a range ended {left:,} bytes early")

        def ask(start: int) -> tuple[Future[None], list[bytes]]:
            return pool.submit(get, start, chunks := list[bytes]()), chunks

        pool = ThreadPoolExecutor(connections := self._connections, "fetch")
        try:
            coming = deque(map(ask, islice(starts, 2 * connections)))
            while coming:
                outcome, chunks = coming.popleft()
                outcome.exception()
                yield from chunks
                outcome.result()
                coming.extend(map(ask, islice(starts, 1)))
        finally:
            abandoned.set()
            pool.shutdown(wait=False, cancel_futures=True)

    def _start_over(self) -> None:
        self.path.unlink(missing_ok=True)
        self._hasher, self.size = hashlib.blake2b(), 0


def _key_bytes(response: httpx.Response, start: int) -> Iterator[bytes]:
    """The body. Its head is checked at once, so that an error page costs no earlier progress."""
    chunks, head = response.iter_bytes(), b""
    while len(head) < 64 and (chunk := next(chunks, b"")):
        head += chunk
    # The page is not quoted, since it may repeat the address with its secrets.
    if (start == 0 or len(head) >= 32) and looks_like_text(head):
        raise _SetbackError("the gateway sent text instead of the key")
    if not head:
        raise _SetbackError("the gateway sent nothing")
    if start == 0 and head[0] > _GREATEST_FIRST_BYTE:
        raise _SetbackError("the gateway sent something other than a key")
    return chain([head], chunks)


def _cause(setback: object, url: httpx.URL) -> str:
    """Without the address's secrets, which a library's message may quote."""
    cause = str(setback).rstrip(".") or type(setback).__name__
    quotes_address = isinstance(setback, httpx.RequestError)
    return hide_secrets(
        cause, (url.userinfo.decode(), url.query.decode()) if quotes_address else ()
    )


def _extent(response: httpx.Response) -> tuple[int, int | None]:
    """Where in the file the body starts, and the file's size."""
    if (status := response.status_code) not in (httpx.codes.OK, httpx.codes.PARTIAL_CONTENT):
        cause = f"the gateway answered {status} {httpx.codes.get_reason_phrase(status)}"
        raise _SetbackError(cause) if status in _PASSING_STATUSES else _GatewayError(cause)
    if status == httpx.codes.OK:
        length = response.headers.get("Content-Length", "")
        encoded = response.headers.get("Content-Encoding", "identity") != "identity"
        return 0, int(length) if length.isdigit() and not encoded else None
    spelled = response.headers.get("Content-Range", "")
    if match := re.fullmatch(r"bytes ([0-9]{1,20})-[0-9]+/(?:([0-9]{1,20})|\*)", spelled):
        return int(match[1]), int(match[2]) if match[2] else None
    raise _SetbackError("the gateway sent part of the file without saying which")
