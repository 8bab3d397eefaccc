"""Hashing official and derived keys in the background: before their first use, and now and then."""

import logging
import threading
from contextlib import suppress
from pathlib import Path

from cuzk.errors import CancelledError, KeyFileError
from cuzk.groth16.derived.file import open_derived
from cuzk.incidents import Trouble, report
from cuzk.keys.store import KeyStore, require_official_digest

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

    def scrub(self, rehash: bool) -> None:
        # Smallest first, so that WinningPoSt's is soon done.
        for key in sorted(self._keys.list(), key=lambda key: key.size):
            if key.official and key.path.suffix == ".params":
                try:
                    self._check(key.path, rehash)
                except KeyFileError as error:
                    log.error("%s", error)
                    report(Trouble.KEY_DAMAGED, key.path.name, error)
        for key in self._keys.list_derived():
            if not key.problem:
                try:
                    self._keys.derived.check(open_derived(key.path), rehash, self._stop_if_closed)
                except KeyFileError as error:
                    log.error("%s", error)
                    report(Trouble.KEY_DAMAGED, key.path.name, error)

    def _run(self, interval: float) -> None:
        with suppress(CancelledError):
            self.scrub(rehash=False)
            while interval and not self._closed.wait(interval):
                self.scrub(rehash=True)

    def _check(self, path: Path, rehash: bool) -> None:
        digests = self._keys.digests
        compute = digests.rehash if rehash else digests.digest
        require_official_digest(path, compute(path, self._stop_if_closed))

    def _stop_if_closed(self, done: int, total: int) -> None:
        if self._closed.is_set():
            raise CancelledError("the scrub was stopped")
