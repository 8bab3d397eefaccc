"""Checking a key file from end to end, and naming what is wrong with it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cuzk.backends.cpu import CpuDevice
from cuzk.backends.device import Buffer, Bytes
from cuzk.curve import INFINITY_FLAG
from cuzk.errors import KeyFileError
from cuzk.filecoin.registry import CircuitSpec
from cuzk.groth16.keyfile import KeyFile, Section, VerifyingKey, open_key, read_verifying_key
from cuzk.groth16.qap import group_of
from cuzk.keys.digests import DigestMemory, Progress
from cuzk.keys.manifest import official_files
from cuzk.keys.store import identify, require_official_digest, require_sound_points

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
        else:
            key_or_head = key or KeyFile(path, vk, {})
            counts = self.counts(spec)
            lists = ("ic", *key_or_head.sections)
            key_or_head.require_counts(spec.name, **{name: counts[name] for name in lists})
            # A download hashes a file with a damaged head too, so a known digest is no proof.
            require_sound_points(path, vk)
            digest = known or self._read_test_key(key_or_head, progress)
        if not key:
            _require_same_key(path, vk)
        return CheckedKey(official, digest, remembered=known is not None)

    def _read_test_key(self, key: KeyFile, progress: Progress | None) -> str:
        """A test key's digest is remembered only while its lists are known to be sound."""
        self.digests.forget(key.path)
        self._scan_points(key, progress)
        return self.digests.rehash(key.path, progress)

    def _scan_points(self, key: KeyFile, progress: Progress | None) -> None:
        device, size = CpuDevice(self.threads), key.path.stat().st_size
        with key.path.open("rb") as file:
            for section in key.sections.values():
                file.seek(section.offset)
                for start in range(0, section.count, _POINTS_PER_READ):
                    count = min(_POINTS_PER_READ, section.count - start)
                    points = np.empty((count, section.point_bytes), np.uint8)
                    if file.readinto(points.data) < points.size:
                        raise KeyFileError(f"{key.path} was truncated while it was being checked")
                    if (at := _damaged_point(device, section, points)) is not None:
                        offset = section.offset + (start + at) * section.point_bytes
                        raise KeyFileError(
                            f"{key.path} has a damaged point: {section.name}[{start + at}], "
                            f"at byte {offset:,}, is not on the curve"
                        )
                    if progress:
                        progress(file.tell(), size)


def _damaged_point(device: CpuDevice, section: Section, points: Bytes) -> int | None:
    """One that is off its curve, or at infinity, which bellperson refuses. Overwrites `points`."""
    if (infinite := points[:, 0] & INFINITY_FLAG).any():
        return int(infinite.argmax())
    faults = np.zeros(2, np.uint32)
    kernel, in_place = f"{group_of(section.name).name}.decode_points", Buffer.of(points)
    device.launch(kernel, len(points), in_place, in_place, Buffer.of(faults), 0)
    count, index = faults.tolist()
    return index if count else None


def _require_same_key(vk_path: Path, vk: VerifyingKey) -> None:
    try:
        beside = read_verifying_key(vk_path.with_suffix(".params"))
    except KeyFileError:
        return
    if beside != vk:
        raise KeyFileError(f"{vk_path} is not the verifying key of the .params file beside it")
