"""Witness programs: a template's rules as instructions for the interpreter in interpreter.hpp."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from cuzk.circuit.system import Words
from cuzk.circuit.wires import Bit, Either, Formula, Num, Packed, Product, Rule
from cuzk.field import R, Scalars, to_scalars

NO_REGISTER = 0xFFFFFFFF
MAX_TERMS = 24
SPARE_BITS = 4
"""Bit registers for the inner values of a formula. Local wire w's bit register follows at w."""


class Op(IntEnum):
    """Each is followed by its target, then by these words. A literal is 2·register + negated."""

    XOR = 0  # literal, literal
    AND = 1  # literal, literal
    SUM = 2  # bits in the result, n, then n words of 32 literals
    UNPACK = 3  # bits in the result, register
    PACK = 4  # n, then n literals
    EITHER = 5  # literal, register, register
    ARITHMETIC = 6  # two factors or NO_REGISTER, constant, n, then n pairs (register, coefficient)


@dataclass(frozen=True, eq=False)
class Program:
    """Computes a template's own wires from its ports."""

    code: Words
    constants: Scalars
    registers: Words
    """Each local wire's field register, or NO_REGISTER for a bit."""


class ProgramWriter:
    """Turns rules into instructions, in the order in which a gadget states them."""

    def __init__(self) -> None:
        self._code: list[int] = []
        self._constants: dict[int, int] = {}
        self._registers: dict[int, int] = {}
        self._computed: dict[tuple[tuple[int, int], ...], Num] = {}
        # Negative numbers keep scratch values apart from wires.
        self._scratch_names = itertools.count(-1, -1)

    def declare(self, wire: int) -> int:
        """Give a field wire its register."""
        return self._registers.setdefault(wire, len(self._registers))

    def scratch(self, rule: Rule) -> Num:
        name = next(self._scratch_names)
        self.assign(name, rule)
        return Num({name: 1})

    def assign(self, wire: int, rule: Rule) -> None:
        if isinstance(rule, Packed):
            op, words = Op.PACK, [len(rule.bits), *map(_literal, rule.bits)]
        elif isinstance(rule, Either):
            choices = self._register(rule.then), self._register(rule.otherwise)
            op, words = Op.EITHER, [_literal(rule.condition), *choices]
        elif isinstance(rule, Product):
            factors = self._register(rule.left), self._register(rule.right)
            op, words = Op.ARITHMETIC, [*factors, self._constant(rule.constant), 0]
        else:
            terms = dict(rule.terms)
            offset = self._constant(terms.pop(0, 0))
            if len(terms) > MAX_TERMS:
                raise ValueError(f"a rule may sum {MAX_TERMS} wires: split it with `scratch`")
            op, words = Op.ARITHMETIC, [NO_REGISTER, NO_REGISTER, offset, len(terms)]
            for source, coefficient in terms.items():
                words += self._registers[source], self._constant(coefficient)
        self._code += op, self.declare(wire), *words

    def assign_bit(self, wire: int, rule: Formula) -> None:
        self._evaluate(SPARE_BITS + wire, rule, spare=0)

    def assign_sum(self, first: int, count: int, words: Sequence[Sequence[Bit]]) -> None:
        self._code += Op.SUM, SPARE_BITS + first, count, len(words)
        for word in words:
            self._code += map(_literal, word)

    def assign_bits_of(self, first: int, count: int, value: Num) -> None:
        source = self._register(value)
        self._code += Op.UNPACK, SPARE_BITS + first, count, source

    def finish(self, local_wires: int) -> Program:
        registers = np.full(local_wires, NO_REGISTER, np.uint32)
        for wire, register in self._registers.items():
            if wire > 0:
                registers[wire] = register
        return Program(np.array(self._code, np.uint32), to_scalars(self._constants), registers)

    def _evaluate(self, target: int, formula: Formula, spare: int) -> None:
        operands = []
        for operand in formula.left, formula.right:
            if isinstance(operand, Bit):
                operands.append(_literal(operand))
                continue
            if spare == SPARE_BITS:
                raise ValueError("a bit's rule is nested too deeply")
            self._evaluate(spare, operand, spare + 1)
            operands.append(2 * spare)
            spare += 1
        self._code += Op.XOR if formula.operator == "^" else Op.AND, target, *operands

    def _register(self, value: Num) -> int:
        if list(value.terms.values()) != [1] or 0 in value.terms:
            key = tuple(value.terms.items())
            if key not in self._computed:
                self._computed[key] = self.scratch(value)
            value = self._computed[key]
        return self._registers[value.wire]

    def _constant(self, value: int) -> int:
        return self._constants.setdefault(value % R, len(self._constants))


def _literal(bit: Bit) -> int:
    return 2 * (SPARE_BITS + bit.source) + bit.negated
