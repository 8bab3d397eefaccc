"""Logic on bits. Constants fold exactly as they do in the circuits that Filecoin's keys fix."""

from collections.abc import Sequence

from cuzk.circuit.layout import Layout, template
from cuzk.circuit.tracer import Tracer
from cuzk.circuit.wires import ONE, ZERO, Bit


@template
def require_bits(cs: Tracer, bits: Sequence[Bit]) -> None:
    for bit in bits:
        cs.enforce(~bit, bit, equals=0)


def witness_bits(cs: Layout, name: str, count: int) -> list[Bit]:
    bits = cs.given_bits(name, count)
    require_bits(cs, bits)
    return bits


def xor(cs: Tracer, a: Bit, b: Bit) -> Bit:
    """a ⊕ b = a + b − 2ab. The row is on the wires themselves, and complements move outside."""
    if a.constant or b.constant:
        fixed, other = (a, b) if a.constant else (b, a)
        return ~other if fixed is ONE else other
    if a.negated and b.negated:
        return xor(cs, ~a, ~b)
    if a.negated or b.negated:
        plain, negated = (b, a) if a.negated else (a, b)
        return ~xor(cs, plain, ~negated)
    out = cs.bit(a ^ b)
    cs.enforce(a + a, b, equals=a + b - out)
    return out


def both(cs: Tracer, a: Bit, b: Bit) -> Bit:
    """a ∧ b = ab."""
    if a.constant or b.constant:
        fixed, other = (a, b) if a.constant else (b, a)
        return other if fixed is ONE else ZERO
    if a.negated and not b.negated:
        a, b = b, a
    out = cs.bit(a & b)
    cs.enforce(a, b, equals=out)
    return out


def either(cs: Tracer, a: Bit, b: Bit) -> Bit:
    """a ∨ b."""
    return ~both(cs, ~a, ~b)


def choose(cs: Tracer, e: Bit, f: Bit, g: Bit) -> Bit:
    """SHA-256's Ch: f where e is set, otherwise g. So out = g + (f − g)·e."""
    if e is ZERO:
        return g
    if f is ZERO:
        return both(cs, ~e, g)
    if g is ZERO:
        return both(cs, e, f)
    if g is ONE:
        return either(cs, ~e, f)
    if f is ONE:
        return either(cs, e, g)
    # A constant e of one is not folded.
    out = cs.bit(g ^ (e & (f ^ g)))
    cs.enforce(f - g, e, equals=out - g)
    return out


def majority(cs: Tracer, a: Bit, b: Bit, c: Bit) -> Bit:
    """SHA-256's Maj: out = bc + a·(b + c − 2bc)."""
    for fixed, x, y in (a, b, c), (b, a, c), (c, a, b):
        if fixed is ZERO:
            return both(cs, x, y)
    for fixed, x, y in (c, a, b), (b, a, c), (a, b, c):
        if fixed is ONE:
            return either(cs, x, y)
    out = cs.bit((b & c) ^ (a & (b ^ c)))
    bc = both(cs, b, c)
    cs.enforce(bc + bc - b - c, a, equals=bc - out)
    return out
