from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cuzk.circuit.system import Words
from cuzk.field import Scalars

def mark(mask: Words, flags: NDArray[np.bool_], first_wire: Words, ports: Words, /) -> None: ...
def first_unsatisfied(
    index: FieldIndex,
    matrices: Sequence[tuple[Words, Words, Words]],
    coefficients: Scalars,
    local_wires: int,
    first_row: Words,
    first_wire: Words,
    ports: Words,
    bits: Words,
    elements: Scalars,
    threads: int,
    /,
) -> int | None: ...

class FieldIndex:
    def __init__(self, field_mask: Words, /) -> None: ...

class Fingerprinter:
    def __init__(self, xuv: Scalars, inputs: int, /) -> None: ...
    def matrices(
        self,
        matrices: Sequence[tuple[Words, Words, Words]],
        coefficients: Scalars,
        local_wires: int,
        first_row: Words,
        first_wire: Words,
        ports: Words,
        /,
        out: Scalars,
    ) -> None: ...
    def witness(
        self, index: FieldIndex, bits: Words, elements: Scalars, threads: int, /, out: Scalars
    ) -> None: ...

class Synthesizer:
    def __init__(
        self,
        field_mask: Words,
        programs: Sequence[tuple[Words, Scalars, Words, Words, Words]],
        stages: Words,
        order: Words,
        /,
    ) -> None: ...
    @property
    def elements(self) -> int: ...
    def run(
        self,
        given: Sequence[tuple[Words, Scalars]],
        given_bits: Sequence[tuple[Words, NDArray[np.bool_]]],
        /,
        bits: Words,
        elements: Scalars,
        threads: int,
        portable: bool,
    ) -> None: ...
