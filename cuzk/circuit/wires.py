"""What gadgets compute with: linear combinations of wires, and rules for a new wire's value."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, overload

from cuzk.field import R

Terms = dict[int, int]
"""Each wire's coefficient. Wire 0 is the constant one."""


class Num:
    """A linear combination of wires. Sums and integer multiples cost no row."""

    __slots__ = ("terms",)

    def __init__(self, terms: Terms) -> None:
        self.terms = terms

    @property
    def wire(self) -> int:
        if list(self.terms.values()) != [1]:
            raise ValueError("expected a single wire, found a linear combination")
        return next(iter(self.terms))

    def __add__(self, other: Num | int) -> Num:
        terms = self.terms.copy()
        for wire, coefficient in terms_of(other).items():
            terms[wire] = terms.get(wire, 0) + coefficient
        return Num(terms)

    def __sub__(self, other: Num | int) -> Num:
        terms = self.terms.copy()
        for wire, coefficient in terms_of(other).items():
            terms[wire] = terms.get(wire, 0) - coefficient
        return Num(terms)

    @overload
    def __mul__(self, other: int) -> Num: ...
    @overload
    def __mul__(self, other: Num) -> Product: ...
    def __mul__(self, other: Num | int) -> Num | Product:
        if isinstance(other, Num):
            return Product(self, other, 0)
        return Num({wire: coefficient * other % R for wire, coefficient in self.terms.items()})

    def __rmul__(self, factor: int) -> Num:
        return self * factor


class Bit(Num):
    """A wire that is 0 or 1, or its complement. `ONE` and `ZERO` are the constants."""

    __slots__ = ("negated", "source")

    def __init__(self, source: int, negated: bool = False) -> None:
        self.source = source
        self.negated = negated
        if not negated:
            self.terms = {source: 1}
        else:
            self.terms = {0: 1, source: -1} if source else {}

    @property
    def constant(self) -> bool:
        return self.source == 0

    def __invert__(self) -> Bit:
        if self.constant:
            return ONE if self.negated else ZERO
        return Bit(self.source, not self.negated)

    def __xor__(self, other: Bit | Formula) -> Formula:
        return Formula("^", self, other)

    def __and__(self, other: Bit | Formula) -> Formula:
        return Formula("&", self, other)


ONE = Bit(0)
ZERO = Bit(0, negated=True)


@dataclass(slots=True)
class Formula:
    """The rule for a bit: an expression in `^` and `&`."""

    operator: Literal["^", "&"]
    left: Bit | Formula
    right: Bit | Formula

    def __xor__(self, other: Bit | Formula) -> Formula:
        return Formula("^", self, other)


@dataclass(slots=True)
class Product:
    """The rule left·right + constant."""

    left: Num
    right: Num
    constant: int

    def __add__(self, constant: int) -> Product:
        return Product(self.left, self.right, self.constant + constant)


@dataclass(slots=True)
class Either:
    """The rule `then` if the condition is 1, else `otherwise`."""

    condition: Bit
    then: Num
    otherwise: Num


@dataclass(slots=True)
class Packed:
    """The rule for the number with these bits, least significant first."""

    bits: Sequence[Bit]


Rule = Num | Product | Either | Packed


def terms_of(value: Num | int) -> Terms:
    return {0: value} if isinstance(value, int) else value.terms


def constant(value: int) -> Num:
    return Num({0: value})


def constant_bits(value: int, count: int) -> list[Bit]:
    """Least significant first."""
    return [ONE if value >> i & 1 else ZERO for i in range(count)]


def dot(factors: Iterable[int], values: Iterable[Num]) -> Num:
    """Σ factor·value."""
    terms: Terms = {}
    for factor, value in zip(factors, values, strict=True):
        for wire, coefficient in value.terms.items():
            terms[wire] = (terms.get(wire, 0) + factor * coefficient) % R
    return Num(terms)


def from_bits(bits: Sequence[Bit]) -> Num:
    """Σ 2^i·bits[i]."""
    return dot((1 << i for i in range(len(bits))), bits)
