"""Arithmetic on field elements, and conversions to and from bits, least significant first."""

from collections.abc import Sequence

from cuzk.circuit.gadgets.boolean import require_bits
from cuzk.circuit.layout import Layout, template
from cuzk.circuit.tracer import Tracer
from cuzk.circuit.wires import Bit, Num, Packed, from_bits
from cuzk.field import R

FIELD_BITS = R.bit_length()
CAPACITY = FIELD_BITS - 1
"""Every number of this many bits is a field element."""


@template
def equal(cs: Tracer, a: Num, b: Num) -> None:
    cs.enforce(a, 1, equals=b)


@template
def allocate(cs: Tracer, value: Num) -> Num:
    """A wire that equals the value."""
    out = cs.num(value)
    equal(cs, value, out)
    return out


def public(cs: Layout) -> Num:
    """An auxiliary wire that equals the next public input."""
    return allocate(cs, cs.input())


@template
def add(cs: Tracer, a: Num, b: Num) -> Num:
    return allocate(cs, a + b)


def multiply(cs: Tracer, a: Num, b: Num, plus: int = 0) -> Num:
    out = cs.num(a * b + plus)
    cs.enforce(a, b, equals=out - plus)
    return out


@template
def require_packed(cs: Tracer, bits: Sequence[Bit], value: Num) -> None:
    equal(cs, from_bits(bits), value)


@template
def pack(cs: Tracer, bits: Sequence[Bit]) -> Num:
    out = cs.num(Packed(bits))
    require_packed(cs, bits, out)
    return out


@template
def unpack(cs: Tracer, value: Num) -> list[Bit]:
    """Not strict: the bits of value + r would satisfy the rows too."""
    bits = cs.bits_of(value, FIELD_BITS)
    require_bits(cs, bits)
    cs.enforce(0, 0, equals=from_bits(bits) - value)
    return bits


@template
def split(cs: Tracer, value: Num, count: int) -> list[Bit]:
    """Like `unpack`, for `count` bits, and with the sum in A where that has it in C."""
    bits = cs.bits_of(value, count)
    require_bits(cs, bits)
    require_packed(cs, bits, value)
    return bits
