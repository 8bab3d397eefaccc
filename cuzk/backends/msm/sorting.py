"""Listing points by bucket, with the two-level counting sort of sorting.cu."""

from dataclasses import dataclass
from typing import NamedTuple

from cuzk.backends.device import Buffer
from cuzk.backends.workspace import ALIGNMENT, Workspace, aligned

_TILE_KEYS, _MOST_BIN_BITS, _MOST_LOW_BITS = 14272, 11, 13  # As in sorting.cu.
_GOOD_BIN_KEYS = 2**14  # A bin of up to this many is listed in one sweep on any card.
_SCAN_SPAN = 32


def key_bytes(points: int) -> int:
    """Of one window."""
    return aligned(4 * points, 16)


class Lists(NamedTuple):
    """Each list has a start for every bucket, and then its end."""

    entries: Buffer
    runs: Buffer
    """Each bucket's points in whole runs of 2^rounds. Filling follows, a run for every lane."""
    rests: Buffer
    """Its other points. Without rounds, all of them."""


@dataclass(frozen=True)
class Sort:
    """`points` points, each in at most one of the 2^bits buckets of each of `windows` windows."""

    points: int
    windows: int
    bits: int

    @property
    def keys(self) -> int:
        return self.windows * self.points

    @property
    def buckets(self) -> int:
        return self.windows << self.bits

    @property
    def scratch_bytes(self) -> int:
        return sum(map(aligned, self._scratch_sizes()))

    def list_bytes(self, rounds: int, lanes: int) -> tuple[int, int]:
        """Of the starts and of the entries."""
        lists = 2 if rounds else 1
        return 4 * lists * (self.buckets + 1), 4 * (self.keys + (lanes << rounds))

    def run(self, space: Workspace, keys: Buffer, rounds: int) -> Lists:
        """In the caller's scope. The keys are used up."""
        device, bins = space.device, self.windows << self._bin_bits
        starts, entries = map(space.take, self.list_bytes(rounds, device.lanes))
        keys = keys.part(0, self.windows * key_bytes(self.points))
        with space.scope():
            segments, spans = map(space.take, self._scratch_sizes())
            shape = self.points, self._tiles, self._bin_bits, self.bits - self._bin_bits
            device.launch("sorting.group_pass", self.windows * self._tiles, keys, segments, *shape)
            counted = keys, segments, *shape, rounds, self.buckets, starts
            device.launch("sorting.count_pass", bins, *counted)
            # What lay in the last place is summed after everything else, so it does not matter.
            _scan(space, starts, spans)
            device.launch("sorting.list_pass", bins, *counted, entries, device.tile_bytes // 4)
        return Lists(entries, starts, starts.part(starts.size - 4 * (self.buckets + 1)))

    @property
    def _tiles(self) -> int:
        return -(-self.points // _TILE_KEYS)

    @property
    def _bin_bits(self) -> int:
        wanted = (self.points // _GOOD_BIN_KEYS).bit_length()
        return max(self.bits - _MOST_LOW_BITS, min(self.bits, wanted, _MOST_BIN_BITS))

    def _scratch_sizes(self) -> tuple[int, int]:
        segments = self.windows * self._tiles << self._bin_bits
        return 4 * segments, self.buckets // 2 + ALIGNMENT


def _scan(space: Workspace, counts: Buffer, scratch: Buffer) -> None:
    length = counts.size // 4
    spans = -(-length // _SCAN_SPAN)
    shape = counts, length, _SCAN_SPAN
    totals = None
    if spans > 1:
        totals = scratch.part(0, 4 * spans)
        space.device.launch("sorting.sum_spans", spans, *shape, totals)
        _scan(space, totals, scratch.part(totals.size))
    space.device.launch("sorting.scan_spans", spans, *shape, totals)
