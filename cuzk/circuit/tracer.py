"""Runs a gadget once, and records its rows as a template and its rules as a program."""

from collections.abc import Sequence

import numpy as np

from cuzk.circuit.program import Program, ProgramWriter
from cuzk.circuit.system import Matrix, Template
from cuzk.circuit.wires import Bit, Formula, Num, Rule, Terms, terms_of
from cuzk.field import R, to_scalars


class Tracer:
    """What a gadget sees. A new wire comes with the rule for its value, and adds no row."""

    def __init__(self, ports: int, field_ports: Sequence[int]) -> None:
        """Port 0 is the constant one. Ports that aren't among `field_ports` are bits."""
        self._ports = self._wires = ports
        self._a: list[Terms] = []
        self._b: list[Terms] = []
        self._c: list[Terms] = []
        self._program = ProgramWriter()
        for port in field_ports:
            self._program.declare(port)

    def enforce(self, a: Num | int, b: Num | int, *, equals: Num | int) -> None:
        """Add the row a·b = equals."""
        self._a.append(terms_of(a))
        self._b.append(terms_of(b))
        self._c.append(terms_of(equals))

    def num(self, rule: Rule) -> Num:
        wire = self._allocate(1)
        self._program.assign(wire, rule)
        return Num({wire: 1})

    def bit(self, rule: Formula) -> Bit:
        wire = self._allocate(1)
        self._program.assign_bit(wire, rule)
        return Bit(wire)

    def bits_of(self, value: Num, count: int) -> list[Bit]:
        """Wires for the value's low bits, least significant first."""
        first = self._allocate(count)
        self._program.assign_bits_of(first, count, value)
        return [Bit(first + i) for i in range(count)]

    def bits_of_sum(self, words: Sequence[Sequence[Bit]], count: int) -> list[Bit]:
        """Wires for the low bits of a sum of 32-bit words, all least significant first."""
        first = self._allocate(count)
        self._program.assign_sum(first, count, words)
        return [Bit(first + i) for i in range(count)]

    def scratch(self, rule: Rule) -> Num:
        """A value that later rules may use. It is no wire, so no row may."""
        return self._program.scratch(rule)

    def finish(self, name: str) -> tuple[Template, Program]:
        table = {0: 0}
        a, b, c = (_compress(rows, table) for rows in (self._a, self._b, self._c))
        template = Template(
            name=name,
            ports=self._ports,
            wires=self._wires - self._ports,
            rows=len(self._a),
            a=a,
            b=b,
            c=c,
            coefficients=to_scalars(list(table)[1:]),
        )
        return template, self._program.finish(self._wires)

    def _allocate(self, count: int) -> int:
        self._wires += count
        return self._wires - count


def _compress(rows: list[Terms], table: dict[int, int]) -> Matrix:
    """Drop zero terms. `table` numbers the coefficients met so far; its entry 0 is zero."""
    columns = np.array([wire for row in rows for wire in row], np.int64)
    if (columns < 0).any():
        raise ValueError("a row uses a scratch value")
    values = [value for row in rows for value in row.values()]
    numbers = {value: table.setdefault(value % R, len(table)) for value in dict.fromkeys(values)}
    entries = np.array([numbers[value] for value in values], np.uint32)
    kept = entries != 0
    kept_before = np.concatenate(([0], np.cumsum(kept)))
    return Matrix(
        row_starts=kept_before[np.cumsum([0, *map(len, rows)])].astype(np.uint32),
        columns=columns[kept].astype(np.uint32),
        coefficients=entries[kept] - np.uint32(1),
    )
