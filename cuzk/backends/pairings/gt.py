"""The pairing's target group, whose elements the pairing library can neither read nor raise."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from py_arkworks_bls12381 import GT, G1Point, G2Point

from cuzk.backends.cpu import CpuDevice
from cuzk.backends.device import Buffer, Bytes
from cuzk.curve import FP_BYTES
from cuzk.errors import InputError
from cuzk.field import P, R

GT_BYTES = 12 * FP_BYTES
COMPRESSED_GT_BYTES = GT_BYTES // 2

_HOST = CpuDevice(1)


@dataclass(frozen=True)
class Gt:
    plain: bytes
    """Twelve little-endian numbers, with the lowest coefficient first at each level."""

    @classmethod
    def pairing(cls, *pairs: tuple[G1Point, G2Point]) -> Self:
        """The product of these pairings, by the independent library."""
        g1, g2 = map(list, zip(*pairs, strict=True))
        return cls(bytes.fromhex(str(GT.multi_pairing(g1, g2))))

    @classmethod
    def from_steps(cls, steps: Bytes) -> Self:
        """Ends the Miller loops whose lines a device has multiplied, one loop to a row."""
        return cls(_run("finish", GT_BYTES, steps.tobytes(), len(steps)))

    @classmethod
    def from_compressed(cls, data: bytes) -> Self:
        if len(data) != COMPRESSED_GT_BYTES:
            raise InputError(f"has {len(data)} bytes, not {COMPRESSED_GT_BYTES}")
        numbers = (data[at : at + FP_BYTES] for at in range(0, len(data), FP_BYTES))
        if any(int.from_bytes(number, "little") >= P for number in numbers):
            raise InputError("is not canonically encoded")
        element = cls(_run("expand", GT_BYTES, data))
        if element**R != ONE:
            raise InputError("is not in the pairing's subgroup")
        return element

    def compressed(self) -> bytes:
        return _run("compress", COMPRESSED_GT_BYTES, self.plain)

    def __mul__(self, other: "Gt") -> "Gt":
        return Gt(_run("multiply", GT_BYTES, self.plain, other.plain))

    def __pow__(self, exponent: int) -> "Gt":
        return Gt(_run("raise", GT_BYTES, self.plain, exponent.to_bytes(32, "little")))


ONE = Gt((1).to_bytes(GT_BYTES, "little"))


def _run(kernel: str, size: int, *arguments: bytes | int) -> bytes:
    out = np.empty(size, np.uint8)
    # The copies are aligned, as the kernels need.
    given = [
        Buffer.of(np.frombuffer(each, np.uint8).copy()) if isinstance(each, bytes) else each
        for each in arguments
    ]
    _HOST.launch(f"pairing.{kernel}", 1, *given, Buffer.of(out))
    return out.tobytes()
