"""Curve points as key files and proofs spell them.

The pairing library is lenient about encodings, so every check that it lacks is made here.
"""

from collections.abc import Callable
from typing import TypeVar

from py_arkworks_bls12381 import G1Point, G2Point

from cuzk.errors import InputError, KeyFileError
from cuzk.field import P

FP_BYTES = 48
G1_BYTES = 2 * FP_BYTES
G2_BYTES = 4 * FP_BYTES
PROOF_BYTES = 4 * FP_BYTES

INFINITY_FLAG = 0x40
"""In an uncompressed point's first byte."""

Point = TypeVar("Point", G1Point, G2Point)


def g1_from_file(data: bytes) -> G1Point:
    return _from_file(G1Point, data, G1_BYTES, bytes)


def g2_from_file(data: bytes) -> G2Point:
    return _from_file(G2Point, data, G2_BYTES, _swap_halves)


def g1_to_file(point: G1Point) -> bytes:
    if point == G1Point.identity():
        return _infinity(G1_BYTES)
    return bytes(point.to_xy_bytes_be())


def g2_to_file(point: G2Point) -> bytes:
    if point == G2Point.identity():
        return _infinity(G2_BYTES)
    return _swap_halves(bytes(point.to_xy_bytes_be()))


def encode_proof(a: G1Point, b: G2Point, c: G1Point) -> bytes:
    return b"".join(bytes(point.to_compressed_bytes()) for point in (a, b, c))


def decode_proof(proof: bytes) -> tuple[G1Point, G2Point, G1Point]:
    """A, B and C. Like the network's verifier, this refuses the point at infinity."""
    if len(proof) != PROOF_BYTES:
        raise InputError(f"a partition's proof has {PROOF_BYTES} bytes, not {len(proof)}")
    return (
        _decompress(G1Point, "A", proof[:FP_BYTES]),
        _decompress(G2Point, "B", proof[FP_BYTES:-FP_BYTES]),
        _decompress(G1Point, "C", proof[-FP_BYTES:]),
    )


def _infinity(size: int) -> bytes:
    return bytes([INFINITY_FLAG]).ljust(size, b"\0")


def _coordinates(data: bytes) -> list[bytes]:
    return [data[at : at + FP_BYTES] for at in range(0, len(data), FP_BYTES)]


def _swap_halves(data: bytes) -> bytes:
    """Files write an element of Fp2 as c1‖c0, and the library as c0‖c1."""
    x_first, x_second, y_first, y_second = _coordinates(data)
    return x_second + x_first + y_second + y_first


def _from_file(
    group: type[Point], data: bytes, size: int, reorder: Callable[[bytes], bytes]
) -> Point:
    data = bytes(data)
    if len(data) != size:
        raise KeyFileError(f"a point has {size} bytes, not {len(data)}")
    if data == _infinity(size):
        return group.identity()
    # A stray flag bit also makes the first coordinate too large.
    if any(int.from_bytes(part, "big") >= P for part in _coordinates(data)):
        raise KeyFileError("the point is not canonically encoded")
    # The library would read all zeros as infinity.
    if not any(data):
        raise KeyFileError("the point is all zeros")
    try:
        return group.from_xy_bytes_be(reorder(data))
    except ValueError:
        raise KeyFileError("the point is not on the curve, or not in its subgroup") from None


def _decompress(group: type[Point], name: str, data: bytes) -> Point:
    try:
        point = group.from_compressed_bytes(bytes(data))
    except ValueError:
        raise InputError(f"the proof's {name} is not a point of the curve's subgroup") from None
    if point == group.identity():
        raise InputError(f"the proof's {name} is the point at infinity")
    if bytes(point.to_compressed_bytes()) != data:
        raise InputError(f"the proof's {name} is not canonically encoded")
    return point
