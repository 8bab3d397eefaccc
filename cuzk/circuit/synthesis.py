"""Computes every wire of a circuit from its public inputs and its given wires."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cuzk.circuit import _native
from cuzk.circuit.blueprint import Blueprint
from cuzk.circuit.system import Assignment, Words
from cuzk.field import Scalars, to_scalars
from cuzk.host import usable_threads

Witness = Mapping[str, NDArray[Any]]
"""The values of the given wires by name, each array in the order that the circuit takes them.

Field elements are uint64 with a last axis of four limbs. Bits are bool.
"""


def low_bits(numbers: NDArray[np.int64], count: int) -> NDArray[np.bool_]:
    """A new last axis of each number's low bits, least significant first."""
    octets = numbers.astype("<u8").reshape(-1, 1).view(np.uint8)
    bits = np.unpackbits(octets, axis=1, count=count, bitorder="little")
    return bits.view(np.bool_).reshape(*numbers.shape, count)


class Synthesizer:
    """Any number of threads may run one at the same time."""

    def __init__(self, blueprint: Blueprint) -> None:
        self.circuit = blueprint.circuit
        self._blueprint = blueprint
        programs = [
            (program.code, program.constants, program.registers, placed.first_wire, placed.ports)
            for program, placed in zip(blueprint.programs, self.circuit.placements, strict=True)
        ]
        self._native = _native.Synthesizer(
            self.circuit.field_mask, programs, blueprint.stages, blueprint.order
        )

    def run(
        self,
        public_inputs: Sequence[int],
        witness: Witness,
        threads: int | None = None,
        *,
        into: Scalars | None = None,
        portable: bool = False,
    ) -> Assignment:
        """`into` is room for at least the elements, to spare the page faults of fresh memory.

        `portable` leaves AVX-512 unused, so that tests can compare the two.
        """
        inputs = np.arange(1, self.circuit.inputs, dtype=np.uint32)
        given = [_paired("public inputs", inputs, to_scalars(public_inputs))]
        for name, wires in self._blueprint.given.items():
            given.append(_paired(name, wires, witness[name].reshape(-1, 4)))
        given_bits = [
            _paired(name, wires, witness[name].reshape(-1))
            for name, wires in self._blueprint.given_bits.items()
        ]
        bits = np.zeros(len(self.circuit.field_mask), np.uint32)
        count = self._native.elements
        elements = np.empty((count, 4), np.uint64) if into is None else into[:count]
        self._native.run(given, given_bits, bits, elements, threads or usable_threads(), portable)
        return Assignment(bits, elements)


def _paired(name: str, wires: Words, values: NDArray[Any]) -> tuple[Words, NDArray[Any]]:
    if len(values) != len(wires):
        raise ValueError(f"the circuit takes {len(wires)} values of {name}, not {len(values)}")
    return wires, np.ascontiguousarray(values)
