"""Checking a key file from end to end, and naming what is wrong with it."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from cuzk.errors import KeyFileError
from cuzk.filecoin.registry import CircuitSpec
from cuzk.groth16.keyfile import KeyFile, VerifyingKey, open_key, read_verifying_key
from cuzk.groth16.verify import decode_key
from cuzk.keys import _scan
from cuzk.keys.digests import DigestMemory, Progress
from cuzk.keys.manifest import official_files
from cuzk.keys.store import identify, require_official_digest

_POINTS_PER_READ = 1 << 18


@dataclass(frozen=True)
class CheckedKey:
    official: bool
    digest: str
    """Of the whole file, as the manifest spells digests."""
    remembered: bool
    """The file is unchanged since an earlier check, and was not read again."""


@dataclass(frozen=True)
class KeyChecker:
    digests: DigestMemory
    counts: Callable[[CircuitSpec], dict[str, int]]
    """The length of each list in a circuit's key, `ic` among them."""
    rehash: bool = False
    threads: int | None = None

    def check(self, spec: CircuitSpec, path: Path, progress: Progress | None = None) -> CheckedKey:
        """Check a .params or .vk file. The manifest vouches for an official one."""
        key = open_key(path) if path.suffix == ".params" else None
        vk = key.vk if key else read_verifying_key(path)
        official = identify(spec, path, vk).official
        known = None if self.rehash else self.digests.recall(path)
        if official:
            digest = known or self.digests.rehash(path, progress)
            if key and digest != official_files()[path.name].digest:
                self._scan_points(key, progress)
            require_official_digest(path, digest)
        elif known:
            digest = known
        else:
            # A test key's digest is remembered only while the key is known to be sound.
            self.digests.forget(path)
            self._check_test_key(spec, key or KeyFile(path, vk, {}), progress)
            digest = self.digests.rehash(path, progress)
        if not key:
            _require_same_key(path, vk)
        return CheckedKey(official, digest, remembered=known is not None)

    def _check_test_key(self, spec: CircuitSpec, key: KeyFile, progress: Progress | None) -> None:
        try:
            decode_key(key.vk)
        except KeyFileError as error:
            raise KeyFileError(f"{key.path}: {error}") from None
        counts = self.counts(spec)
        key.require_counts(spec.name, **{name: counts[name] for name in ("ic", *key.sections)})
        self._scan_points(key, progress)

    def _scan_points(self, key: KeyFile, progress: Progress | None) -> None:
        threads = self.threads or os.cpu_count() or 1
        size = key.path.stat().st_size
        with key.path.open("rb") as file:
            for section in key.sections.values():
                file.seek(section.offset)
                for start in range(0, section.count, _POINTS_PER_READ):
                    count = min(_POINTS_PER_READ, section.count - start)
                    points = file.read(count * section.point_bytes)
                    if len(points) < count * section.point_bytes:
                        raise KeyFileError(f"{key.path} was truncated while it was being checked")
                    if (at := _scan.first_damaged(points, section.point_bytes, threads)) >= 0:
                        offset = section.offset + (start + at) * section.point_bytes
                        raise KeyFileError(
                            f"{key.path} has a damaged point: {section.name}[{start + at}], "
                            f"at byte {offset:,}, is not on the curve"
                        )
                    if progress:
                        progress(file.tell(), size)


def _require_same_key(vk_path: Path, vk: VerifyingKey) -> None:
    try:
        beside = read_verifying_key(vk_path.with_suffix(".params"))
    except KeyFileError:
        return
    if beside != vk:
        raise KeyFileError(f"{vk_path} is not the verifying key of the .params file beside it")
