"""A PoSt request's sectors in ascending order, and the report that names every bad one."""

from typing import Any

import numpy as np

from cuzk.errors import InputError
from cuzk.filecoin.elements import Mask
from cuzk.filecoin.formats.files import Unreadable
from cuzk.filecoin.formats.layout import Records
from cuzk.filecoin.formats.wrapping import bincode_family
from cuzk.filecoin.post.vanilla import sector_layout
from cuzk.filecoin.registry import CircuitSpec
from cuzk.filecoin.request import Request

_FAULTS_EXPLAINED = 8
_MISFITS_MEASURED = 64
"""Finding where a vanilla proof goes wrong takes milliseconds, and there may be thousands."""
_HEAD_BYTES = 48


class Sectors:
    def __init__(self, request: Request, spec: CircuitSpec) -> None:
        self._request, self._layout = request, sector_layout(spec)
        numbers = list(map(self._number_in, request.payloads))
        self._order = sorted(range(len(numbers)), key=lambda i: (numbers[i] is None, numbers[i]))
        self.numbers = [numbers[i] for i in self._order]
        """None for a file that has none. Those come last."""
        self.has_nameless = None in numbers
        self._blobs = [request.payloads[i] for i in self._order]
        self.faults: dict[int, str] = {}
        """The first of each, by position. A misfit's is empty until it is explained."""
        for position, blob in enumerate(self._blobs):
            if len(blob) != self._layout.size or self.numbers[position] is None:
                self.faults[position] = ""
            elif position and self.numbers[position - 1] == self.numbers[position]:
                self.faults[position] = f"it is given twice, also in {self._source(position - 1)}"
        self.positions = [i for i in range(len(numbers)) if i not in self.faults]
        """Of the records' rows."""
        self.records = Records.join(self._layout, [self._blobs[i] for i in self.positions])

    def require(self, good: Mask, fault: str) -> None:
        """`good` has a row for each record. The first bad column is filled into `fault`."""
        for row in np.flatnonzero(~good.all(axis=1)):
            self.faults.setdefault(self.positions[row], fault.format(good[row].argmin()))

    def sound_rows(self) -> Mask:
        return np.array([position not in self.faults for position in self.positions])

    def error(self, about_all: str = "") -> InputError:
        bad = [self._entry(at, rank) for rank, at in enumerate(sorted(self.faults))]
        details = [
            f"sector {'?' if each['sector_number'] is None else each['sector_number']} "
            f"({each['source']}): {each['error']}"
            for each in bad[:_FAULTS_EXPLAINED]
        ]
        rest = [each["sector_number"] for each in bad[_FAULTS_EXPLAINED:]]
        if numbered := [str(number) for number in rest if number is not None]:
            details.append(f"also sectors {', '.join(numbered)}")
        if nameless := [each["source"] for each in bad[_FAULTS_EXPLAINED + len(numbered) :]]:
            details.append(f"also {', '.join(nameless)}")
        count = (
            f"{len(bad)} of {len(self.numbers)} sectors {'is' if len(bad) == 1 else 'are'} bad: "
        )
        listing = count * (len(self.numbers) > 1) + "; ".join(details) if bad else ""
        error = InputError(". Besides, ".join(filter(None, (about_all, listing))))
        error.bad_sectors = tuple(bad)
        return error

    def _number_in(self, blob: bytes) -> int | None:
        """Any other file's first bytes are no sector number, nor are those of a zeroed one."""
        fits = 8 <= len(blob) < _HEAD_BYTES or len(blob) == self._layout.size
        likely = fits and blob[6:8] == b"\0\0" and any(blob[:_HEAD_BYTES])
        is_sector = likely or bincode_family(blob) == "PoSt"
        return int.from_bytes(blob[:8], "little") if is_sector else None

    def _source(self, position: int) -> str:
        return self._request.source(self._order[position])

    def _entry(self, position: int, rank: int) -> dict[str, Any]:
        return {
            "sector_number": self.numbers[position],
            "source": self._source(position),
            "error": self.faults[position] or self._misfit(position, rank < _MISFITS_MEASURED),
        }

    def _misfit(self, position: int, measure: bool) -> str:
        blob = self._blobs[position]
        if self.numbers[position] is not None:
            sizes = f"it has {len(blob)} bytes, not {self._layout.size}"
            return self._layout.misfit(blob) if measure else sizes
        if isinstance(blob, Unreadable):
            return blob.reason.replace(self._source(position), "it", 1)
        if not blob:
            return "it is empty"
        return "it is not a PoSt vanilla proof, or is cut short at its very start"
