"""Aggregation's SRS among the keys. It has no short part that identifies it, so only the digest of
the whole file tells Filecoin's from a test one."""

import os
import secrets
from dataclasses import dataclass
from pathlib import Path

from py_arkworks_bls12381 import GT

from cuzk.backends.cpu import CpuDevice
from cuzk.backends.pairings.vectors import weighted_sum
from cuzk.backends.workspace import Workspace
from cuzk.errors import InvalidProofError, KeyFileError
from cuzk.keys.digests import DigestMemory
from cuzk.keys.manifest import official_files
from cuzk.snarkpack.srs import SRS_NAME, Srs, open_srs

SRS = "srs"
"""What commands call it, in place of a circuit's name."""
TEST_POINTS = 2 * 8192
"""In each list. That serves the largest aggregate that the chain takes."""
TEST_BYTES = 4 * 4 + TEST_POINTS * 2 * (48 + 96)


@dataclass(frozen=True)
class FoundSrs:
    srs: Srs
    digest: str

    @property
    def official(self) -> bool:
        return self.digest == official_files()[SRS_NAME].digest


@dataclass(frozen=True)
class CheckedSrs:
    official: bool
    digest: str
    remembered: bool


def identify_srs(path: Path, digests: DigestMemory) -> FoundSrs:
    return FoundSrs(open_srs(path), digests.digest(path))


def is_long(path: Path) -> bool:
    """Longer than a test SRS. So is the official one, even when it is damaged."""
    return os.access(path, os.F_OK) and path.stat().st_size > TEST_BYTES


def check_srs(path: Path, digests: DigestMemory, rehash: bool, threads: int | None) -> CheckedSrs:
    """The manifest vouches for the official one. Any other is read through each time."""
    srs, known = open_srs(path), None if rehash else digests.recall(path)
    found = FoundSrs(srs, known or digests.rehash(path))
    if not found.official:
        _require_powers(srs, threads)
    return CheckedSrs(found.official, found.digest, found.official and known is not None)


def _require_powers(srs: Srs, threads: int | None) -> None:
    """That each point that an aggregate can use is its list's secret times the one before."""
    device, head = CpuDevice(threads), srs.head
    space = Workspace(device, device.allocate(64 << 20))
    others = {"g_a": head.a_h, "g_b": head.b_h, "h_a": head.a_g, "h_b": head.b_g}
    for name, other in others.items():
        with space.scope():
            points = srs.load(space, name, min(srs.counts[name], TEST_POINTS))
            weights = [secrets.randbits(128) for _ in range(len(points) - 1)]
            sums = [weighted_sum(space, each, weights) for each in (points[:-1], points[1:])]
        try:
            low, high = (each.result() for each in sums)
            own = [low, -high]
            pairs = (own, [other, head.h]) if name.startswith("g") else ([other, head.g], own)
            if GT.pairing_check(*pairs):
                continue
        except InvalidProofError:  # A point outside the subgroup.
            pass
        raise KeyFileError(f"{srs.path} is damaged: its list {name} is not powers of one secret")
