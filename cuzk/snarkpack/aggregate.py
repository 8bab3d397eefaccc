"""An aggregate, and its bytes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from io import BytesIO
from typing import Any, NamedTuple, Self

from py_arkworks_bls12381 import G1Point, G2Point

from cuzk.backends.pairings.gt import COMPRESSED_GT_BYTES, Gt
from cuzk.curve import FP_BYTES, Point
from cuzk.errors import InputError


class Summary(NamedTuple):
    """Of vectors A, B, C and ρ, under the commitment keys v and w."""

    t_ab: Gt
    """⟨A, v1⟩·⟨w1, B⟩"""
    u_ab: Gt
    """⟨A, v2⟩·⟨w2, B⟩"""
    t_c: Gt
    """⟨C, v1⟩"""
    u_c: Gt
    """⟨C, v2⟩"""
    z_ab: Gt
    """⟨A, B⟩"""
    z_c: G1Point
    """Σ ρ[i]·C[i]"""


class Round(NamedTuple):
    """The cross terms of the vectors' halves."""

    left: Summary
    right: Summary


class Keys(NamedTuple):
    """One point for each commitment key."""

    v1: G2Point
    v2: G2Point
    w1: G1Point
    w2: G1Point


class Final(NamedTuple):
    """What the vectors were folded down to."""

    a: G1Point
    b: G2Point
    c: G1Point
    keys: Keys


# The rounds are written once for each of these groups of fields.
_GROUPED = ("t_ab", "u_ab"), ("t_c", "u_c"), ("z_ab",), ("z_c",)


def padded_count(proofs: int) -> int:
    """The last proof is repeated up to a power of two."""
    return max(2, 1 << (proofs - 1).bit_length())


def aggregate_bytes(proofs: int) -> int:
    return 2260 + 2976 * (padded_count(proofs).bit_length() - 1)


@dataclass(frozen=True)
class Aggregate:
    whole: Summary
    rounds: list[Round]
    final: Final
    openings: Keys

    @property
    def n(self) -> int:
        return 1 << len(self.rounds)

    def to_bytes(self) -> bytes:
        sides = [side for each in self.rounds for side in each]
        crossed = [getattr(side, name) for names in _GROUPED for side in sides for name in names]
        a, b, c, keys = self.final
        after = [_compressed(each) for each in (*crossed, a, b, c, *keys, *self.openings)]
        return b"".join([*map(_compressed, self.whole), self.n.to_bytes(4, "little"), *after])

    @classmethod
    def from_bytes(cls, data: bytes, proofs: int) -> Self:
        """Refuses all but the one encoding of an aggregate of that many proofs."""
        if len(data) != (size := aggregate_bytes(proofs)):
            raise InputError(
                f"it has {len(data):,} bytes, and an aggregate of {proofs:,} proofs has {size:,}"
            )
        reader, n = _Reader(data), padded_count(proofs)
        whole = Summary(*map(reader.field, Summary._fields))
        if (stated := reader.count()) != n:
            raise InputError(f"it says that it holds {stated:,} proofs, not {n:,}")
        sides: list[dict[str, Any]] = [{} for _ in range(2 * (n.bit_length() - 1))]
        for names in _GROUPED:
            for side in sides:
                side |= {name: reader.field(name) for name in names}
        summaries = [Summary(**side) for side in sides]
        rounds = list(map(Round, summaries[::2], summaries[1::2]))
        final = Final(reader.g1(), reader.g2(), reader.g1(), Keys(*reader.keys()))
        return cls(whole, rounds, final, Keys(*reader.keys()))


def read_point(group: type[Point], data: bytes) -> Point:
    """The library takes several spellings of infinity, so the point must give its bytes back."""
    try:
        point = group.from_compressed_bytes(data)
    except ValueError:
        raise InputError("is not a point of the curve's subgroup") from None
    if _compressed(point) != data:
        raise InputError("is not canonically encoded")
    return point


def _compressed(element: Any) -> bytes:
    return element.compressed() if isinstance(element, Gt) else bytes(element.to_compressed_bytes())


class _Reader:
    def __init__(self, data: bytes) -> None:
        self._data = BytesIO(data)

    def count(self) -> int:
        return int.from_bytes(self._data.read(4), "little")

    def field(self, name: str) -> Any:
        return self.g1() if name == "z_c" else self._read(COMPRESSED_GT_BYTES, Gt.from_compressed)

    def g1(self) -> Any:
        return self._read(FP_BYTES, lambda data: read_point(G1Point, data))

    def g2(self) -> Any:
        return self._read(2 * FP_BYTES, lambda data: read_point(G2Point, data))

    def keys(self) -> Iterator[Any]:
        return (read() for read in (self.g2, self.g2, self.g1, self.g1))

    def _read(self, size: int, parse: Callable[[bytes], Any]) -> Any:
        at = self._data.tell()
        try:
            return parse(self._data.read(size))
        except InputError as error:
            raise InputError(f"the element at byte {at:,} {error}") from None
