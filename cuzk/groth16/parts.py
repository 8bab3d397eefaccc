"""How a proving key is cut up, and where in which file each of its lists lies.

Each list of wires' points is kept as two parts, the bit wires' and the field wires', since the two
are summed in different ways. A part is cut into pieces, which are what is read, copied and placed.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from cuzk.errors import KeyFileError
from cuzk.groth16.keyfile import KeyFile, Section
from cuzk.groth16.qap import Qap, group_of

MOST_PIECE_BYTES = 64 << 20
_FEWEST_PIECES = 64
"""Of a list, so that a piece is small beside the working memory of any circuit."""
_FEWEST_POINTS = 256
_HEAD_BYTES = 864
"""Of a .params file: α, β, γ and δ, which no two keys share."""


@dataclass(frozen=True)
class Source:
    """Where one list of a key lies."""

    path: Path
    section: Section
    head: bytes = field(repr=False)
    """What the file must start with whenever it is opened."""
    error: type[KeyFileError] = KeyFileError
    """What a fault of this file is raised as."""


def sources(file: KeyFile) -> dict[str, Source]:
    head = file.vk.to_bytes()[:_HEAD_BYTES]
    return {name: Source(file.path, section, head) for name, section in file.sections.items()}


class Part(NamedTuple):
    section: str
    kind: Literal["bits", "elements"] = "elements"


class Piece(NamedTuple):
    part: Part
    wires: range
    """The stretch that it is cut from. Both parts of a list are cut alike."""
    listed: range
    """The list's points for those wires, the other part's included."""
    start: int
    """In bytes, within the part."""
    size: int


def size_of(pieces: Iterable[Piece]) -> int:
    return sum(piece.size for piece in pieces)


@cache
def pieces_of(qap: Qap) -> dict[Part, tuple[Piece, ...]]:
    """The parts come from the most to the least worth keeping on the device: bit wires' points are
    read once for a whole batch."""
    pieces = {}
    for name, query in qap.queries.items():
        before = query.bits.before + query.elements.before
        cuts = np.arange(0, len(query), _piece_points(name, len(query)), dtype=np.uint32)
        words = [*(np.searchsorted(before, cuts, side="right") - 1).tolist(), len(before) - 1]
        wires, listed = [32 * word for word in words], before[words].tolist()
        for part, own in (Part(name), query.elements), (Part(name, "bits"), query.bits):
            pieces[part] = _cut(part, wires, listed, own.before[words].tolist())
    count = qap.quotient_points
    points = [*range(0, count, _piece_points("h", count)), count]
    pieces[Part("h")] = _cut(Part("h"), points, points, points)
    return dict(sorted(pieces.items(), key=lambda item: item[0].kind == "bits"))


def _piece_points(section: str, count: int) -> int:
    most = MOST_PIECE_BYTES // group_of(section).point_bytes - 32  # A cut moves to a mask word's.
    return min(most, max(_FEWEST_POINTS, -(-count // _FEWEST_PIECES)))


def _cut(part: Part, wires: list[int], listed: list[int], own: list[int]) -> tuple[Piece, ...]:
    size = group_of(part.section).point_bytes
    spans = zip(pairwise(wires), pairwise(listed), pairwise(own), strict=True)
    return tuple(
        Piece(part, range(*stretch), range(*points), size * first, size * (end - first))
        for stretch, points, (first, end) in spans
        if end > first
    )
