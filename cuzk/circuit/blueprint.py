"""A circuit together with the recipe for its assignment."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cuzk.circuit import _native
from cuzk.circuit.program import NO_REGISTER, Program
from cuzk.circuit.system import Circuit, Matrix, Placement, Words

Flags = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Blueprint:
    circuit: Circuit
    programs: tuple[Program, ...]
    """One for each placement."""
    stages: Words
    """Rows of (placement, start, stop). Instances order[start:stop] need only earlier stages."""
    order: Words
    given: Mapping[str, Words]
    """The wires that each of the witness's arrays of field elements fills, in order."""
    given_bits: Mapping[str, Words]


def assemble(
    inputs: int,
    aux: int,
    placements: Sequence[Placement],
    programs: Sequence[Program],
    depths: Sequence[NDArray[np.int64]],
    given: Mapping[str, Words],
    given_bits: Mapping[str, Words],
) -> Blueprint:
    """Derive the masks and the schedule. An instance's depth exceeds that of all it reads from."""

    def mask(flags_of: Callable[[Placement, Program], Flags]) -> Words:
        words = np.zeros(-(-(inputs + aux) // 32), np.uint32)
        for placement, program in zip(placements, programs, strict=True):
            _native.mark(words, flags_of(placement, program), placement.first_wire, placement.ports)
        return words

    field_mask = mask(lambda _, program: program.registers != NO_REGISTER)
    for wires in np.arange(1, inputs, dtype=np.uint32), *given.values():
        np.bitwise_or.at(field_mask, wires >> 5, np.uint32(1) << (wires & 31))
    circuit = Circuit(
        inputs=inputs,
        aux=aux,
        constraints=sum(len(placed.first_row) * placed.template.rows for placed in placements),
        placements=tuple(placements),
        field_mask=field_mask,
        a_mask=mask(lambda placed, program: _used(placed.template.a, len(program.registers))),
        b_mask=mask(lambda placed, program: _used(placed.template.b, len(program.registers))),
    )
    return Blueprint(circuit, tuple(programs), *_schedule(placements, depths), given, given_bits)


def _used(matrix: Matrix, local_wires: int) -> Flags:
    return np.bincount(matrix.columns, minlength=local_wires) > 0


def _schedule(
    placements: Sequence[Placement], depths: Sequence[NDArray[np.int64]]
) -> tuple[Words, Words]:
    """Group each template's instances by depth, so that they can be computed side by side."""
    stages, order, start = [], [np.empty(0, np.intp)], 0
    for index, (placement, depth) in enumerate(zip(placements, depths, strict=True)):
        if placement.template.wires == 0:
            continue
        order.append(np.argsort(depth, kind="stable"))
        for level, count in zip(*np.unique(depth, return_counts=True), strict=True):
            stages.append((level, index, start, start + count))
            start += count
    in_turn = np.array([stage[1:] for stage in sorted(stages)], np.uint32).reshape(-1, 3)
    return in_turn, np.concatenate(order).astype(np.uint32)
