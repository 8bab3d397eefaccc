"""Hashing official and derived keys in the background: before their first use, and now and then."""

import logging
import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cuzk.errors import CancelledError, KeyFileError
from cuzk.groth16.derived.file import open_derived
from cuzk.incidents import DAY, Trouble, report
from cuzk.keys.store import KeyStore, require_official_digest

LOOK_SECONDS = 3600.0

log = logging.getLogger(__name__)


class Scrubber:
    """Once it has found damage, the store refuses that key."""

    def __init__(self, keys: KeyStore) -> None:
        self._keys = keys
        self._closed = threading.Event()

    def start(self, interval: float) -> None:
        """With an interval of 0, keys are hashed only if they never have been."""
        threading.Thread(target=self._run, args=(interval,), name="scrub", daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def scrub(self, max_age: float) -> None:
        """Check each key, and read again those that were last hashed `max_age` or more ago.

        The ages are kept on disk, so that a service that is often restarted still scrubs.
        """
        # Smallest first, so that WinningPoSt's is soon done.
        for key in sorted(self._keys.list(), key=lambda key: key.size):
            if key.official and key.path.suffix == ".params":
                with _reporting(key.path):
                    self._check(key.path, self._keys.digests.age(key.path) >= max_age)
        for key in self._keys.list_derived():
            if not key.problem:
                with _reporting(key.path):
                    rehash = self._keys.digests.age(key.path) >= max_age
                    self._keys.derived.check(open_derived(key.path), rehash, self._stop_if_closed)

    def _run(self, interval: float) -> None:
        with suppress(CancelledError):
            self.scrub(interval or math.inf)
            while interval and not self._closed.wait(min(interval, LOOK_SECONDS)):
                self.scrub(interval)

    def _check(self, path: Path, rehash: bool) -> None:
        digests = self._keys.digests
        compute = digests.rehash if rehash else digests.digest
        require_official_digest(path, compute(path, self._stop_if_closed))

    def _stop_if_closed(self, done: int, total: int) -> None:
        if self._closed.is_set():
            raise CancelledError("the scrub was stopped")


@contextmanager
def _reporting(path: Path) -> Iterator[None]:
    try:
        yield
    except KeyFileError as error:
        log.error("%s", error)
        report(Trouble.KEY_DAMAGED, path.name, error, lasts=DAY)
