"""Lays a circuit out as a sequence of template instances and given wires.

Until the number of public inputs is known, input j is wire -j and auxiliary wires count from 1.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from cuzk.circuit.blueprint import Blueprint, assemble
from cuzk.circuit.program import Program
from cuzk.circuit.system import Placement, Template, Words
from cuzk.circuit.tracer import Tracer
from cuzk.circuit.wires import ONE, ZERO, Bit, Num

Table = NDArray[np.int64]

# An instance is a table row: its depth, its first row, then wires: its first, and its ports.
_DEPTH, _ROW, _WIRE, _PORTS = range(4)


@dataclass(frozen=True, eq=False)
class _Trace:
    template: Template
    program: Program
    result: object
    """What the gadget returned, in local wires."""


class Layout:
    """What a circuit sees. It has no rows of its own: they all come from `@template` gadgets."""

    def __init__(self) -> None:
        self._inputs = self._aux = self._rows = 0
        self._instances: defaultdict[_Trace, list[Table]] = defaultdict(list)
        self._given: defaultdict[str, list[Table]] = defaultdict(list)
        self._given_bits: set[str] = set()
        self._depths: dict[int, int] = {}

    def input(self) -> Num:
        """The next public input."""
        self._inputs += 1
        return Num({-self._inputs: 1})

    def given(self, name: str, count: int) -> list[Num]:
        """New wires that take the next `count` values of the witness's array `name`."""
        return [Num({wire: 1}) for wire in self._allocate(name, count)]

    def given_bits(self, name: str, count: int) -> list[Bit]:
        """Like `given`. No row makes them 0 or 1 yet."""
        self._given_bits.add(name)
        return [Bit(wire) for wire in self._allocate(name, count)]

    @contextmanager
    def repeat(self, count: int) -> Iterator[None]:
        """Lay the block out `count` times over, though it runs once. No wire may leave it."""
        if count < 1:
            raise ValueError(f"cannot repeat a block {count} times")
        inputs, aux, rows = self._inputs, self._aux, self._rows
        outer_instances, self._instances = self._instances, defaultdict(list)
        outer_given, self._given = self._given, defaultdict(list)
        yield
        input_step, aux_step, row_step = self._inputs - inputs, self._aux - aux, self._rows - rows
        copies = np.arange(count)[:, None, None]
        for trace, tables in self._instances.items():
            table = np.concatenate(tables)
            steps = aux_step * (table > aux) - input_step * (table < -inputs)
            steps[:, _DEPTH], steps[:, _ROW] = 0, row_step
            outer_instances[trace].append((table + copies * steps).reshape(-1, table.shape[1]))
        for name, wires in self._given.items():
            outer_given[name].append((np.concatenate(wires) + copies * aux_step).ravel())
        self._instances, self._given = outer_instances, outer_given
        self._inputs = inputs + count * input_step
        self._aux = aux + count * aux_step
        self._rows = rows + count * row_step

    def place(self, gadget: Callable[..., object], arguments: tuple[object, ...]) -> object:
        """Append an instance of the gadget. Call it through `@template`."""
        ports = {0: 0}
        trace = _trace(gadget, _describe(arguments, ports))
        outside, first = list(ports), self._aux + 1
        depth = 1 + max(self._depths.get(wire, 0) for wire in outside)
        self._instances[trace].append(np.array([[depth, self._rows, first, *outside]]))
        self._rows += trace.template.rows
        self._aux += trace.template.wires

        def placed(local: int) -> int:
            if local < len(outside):
                return outside[local]
            wire = first + local - len(outside)
            self._depths[wire] = depth
            return wire

        return _rename(trace.result, placed)

    def finish(self) -> Blueprint:
        if max(self._inputs + self._aux, self._inputs + self._rows) >= 2**32 - 1:
            raise ValueError("the circuit has more wires or rows than 32 bits can number")

        def numbered(wires: Table) -> Words:
            return np.where(wires > 0, wires + self._inputs, -wires).astype(np.uint32)

        placements, depths = [], []
        for trace, tables in self._instances.items():
            table = np.concatenate(tables)
            rows = table[:, _ROW].astype(np.uint32)
            wires, ports = numbered(table[:, _WIRE]), numbered(table[:, _PORTS:])
            placements.append(Placement(trace.template, rows, wires, ports))
            depths.append(table[:, _DEPTH])
        given = {name: numbered(np.concatenate(wires)) for name, wires in self._given.items()}
        return assemble(
            inputs=self._inputs + 1,
            aux=self._aux,
            placements=placements,
            programs=[trace.program for trace in self._instances],
            depths=depths,
            given={name: given[name] for name in given if name not in self._given_bits},
            given_bits={name: given[name] for name in given if name in self._given_bits},
        )

    def _allocate(self, name: str, count: int) -> range:
        wires = range(self._aux + 1, self._aux + 1 + count)
        self._aux += count
        self._given[name].append(np.array(wires, np.int64))
        return wires


P = ParamSpec("P")
T = TypeVar("T")


def template(
    gadget: Callable[Concatenate[Tracer, P], T],
) -> Callable[Concatenate[Layout | Tracer, P], T]:
    """Let a circuit place this gadget. Inside another template it is an ordinary call.

    Arguments are single wires, hashable constants, and lists of those. The gadget is traced once
    for each pattern of constants among them. It returns a wire, a list of wires, or nothing.
    """

    @functools.wraps(gadget)
    def call(cs: Layout | Tracer, /, *arguments: P.args, **options: P.kwargs) -> T:
        if options:
            raise TypeError(f"pass {gadget.__name__}'s arguments by position")
        if isinstance(cs, Tracer):
            return gadget(cs, *arguments, **options)
        return cast(T, cs.place(gadget, arguments))

    return call


def _describe(value: object, ports: dict[int, int]) -> Hashable:
    """The value with its wires replaced by port numbers, which `ports` collects."""
    if isinstance(value, Bit):
        return "bit", ports.setdefault(value.source, len(ports)), value.negated
    if isinstance(value, Num):
        if value.wire == 0:
            raise ValueError("pass a constant as an integer")
        return "num", ports.setdefault(value.wire, len(ports))
    if type(value) in (list, tuple):
        return "list", *(_describe(item, ports) for item in cast(list[object], value))
    return "constant", value


@functools.cache
def _trace(gadget: Callable[..., object], description: Hashable) -> _Trace:
    bit_ports, field_ports = {0}, set()

    def revive(part: Any) -> Any:
        kind, *details = part
        if kind == "bit":
            port, negated = details
            bit_ports.add(port)
            return Bit(port, negated) if port else ZERO if negated else ONE
        if kind == "num":
            field_ports.add(details[0])
            return Num({details[0]: 1})
        return [revive(item) for item in details] if kind == "list" else details[0]

    arguments = revive(description)
    tracer = Tracer(len(bit_ports | field_ports), sorted(field_ports))
    result = gadget(tracer, *arguments)
    return _Trace(*tracer.finish(gadget.__name__), result)


def _rename(value: object, placed: Callable[[int], int]) -> object:
    if isinstance(value, Bit):
        return value if value.constant else Bit(placed(value.source), value.negated)
    if isinstance(value, Num):
        return Num({placed(value.wire): 1})
    if isinstance(value, list):
        return [_rename(item, placed) for item in value]
    return value
