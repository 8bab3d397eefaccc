"""The challenges, which the prover and the verifier both derive from what went before."""

import hashlib
from collections.abc import Iterator, Sequence
from itertools import accumulate, count, repeat

from py_arkworks_bls12381 import G1Point, G2Point

from cuzk.backends.pairings.gt import Gt
from cuzk.field import R
from cuzk.snarkpack.aggregate import Final, Round, Summary

_Item = bytes | int | Gt | G1Point | G2Point


class Transcript:
    """Each call takes the prover's next message."""

    def __init__(self, commitments: Sequence[Gt], binding: bytes) -> None:
        """`commitments` are T_AB, U_AB, T_C and U_C."""
        self._committed = _challenge("hcom", *commitments)
        self.r = _challenge(
            "random-r", self._committed, len(binding).to_bytes(8, "little"), binding
        )
        """The i-th proof's equation is raised to r^i."""
        self.ys: list[int] = []
        """Each round's challenge. The vectors in G2 fold by y, and those in G1 by x = 1/y."""

    def begin(self, whole: Summary) -> None:
        self._last = _challenge("gipa-0", self._committed, whole.z_ab, whole.z_c, self.r)

    def fold(self, message: Round) -> tuple[int, int]:
        """x and y"""
        self._last = y = _challenge(f"gipa-{len(self.ys)}", self._last, *_in_hashed_order(message))
        self.ys.append(y)
        return pow(y, -1, R), y

    def skip(self) -> tuple[int, int]:
        """Return x and y for the first round of version 1, which ignores that round's message."""
        self.ys.append(self._last)
        return pow(self._last, -1, R), self._last

    def end(self, last: Round, final: Final) -> int:
        """The point at which the final keys are opened."""
        a, b, c, keys = final
        x = pow(self._last, -1, R)
        link = _challenge("gipa-extra-link", x, a, b, c, *_in_hashed_order(last))
        return _challenge("random-z", link, *keys, a, b, c)

    def v_factors(self) -> list[int]:
        """The final v is f(secret)·h, where f(X) = Π (1 + factors[j]·X^(2^j))."""
        return self.ys[::-1]

    def w_factors(self) -> list[int]:
        """Likewise, the final w is secret^n·f(secret)·g."""
        return [pow(y * pow(self.r, 1 << j, R), -1, R) for j, y in enumerate(self.v_factors())]


def powers(base: int, n: int) -> list[int]:
    return list(accumulate(repeat(base, n - 1), lambda power, _: power * base % R, initial=1))


def _in_hashed_order(message: Round) -> Iterator[_Item]:
    for names in ("z_ab",), ("z_c",), ("t_ab", "u_ab"), ("t_c", "u_c"):
        yield from (getattr(side, name) for side in message for name in names)


def _challenge(tag: str, *items: _Item) -> int:
    hasher = hashlib.sha256(b"snarkpack-v1" + tag.encode() + b"".join(map(_hashed, items)))
    counter, value = count(1), 0
    while not 1 < value < R:
        hasher.update(next(counter).to_bytes(8, "big"))
        value = int.from_bytes(hasher.digest(), "little") % 2**255
    return value


def _hashed(item: _Item) -> bytes:
    if isinstance(item, bytes):
        return item
    if isinstance(item, int):
        return item.to_bytes(32, "little")
    return item.plain if isinstance(item, Gt) else bytes(item.to_compressed_bytes())
