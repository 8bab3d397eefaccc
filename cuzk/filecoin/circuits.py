"""Filecoin's circuits and their assignments, each circuit built once in a process."""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from cuzk.circuit.blueprint import Blueprint
from cuzk.circuit.cache import cached_blueprint, source_digest
from cuzk.circuit.layout import Layout
from cuzk.circuit.synthesis import Synthesizer, Witness
from cuzk.circuit.system import Assignment, Circuit
from cuzk.field import Scalars
from cuzk.filecoin.porep import circuit as porep
from cuzk.filecoin.post import circuit as post
from cuzk.filecoin.registry import CircuitSpec, Kind
from cuzk.filecoin.snap import circuit as snap
from cuzk.filecoin.statement import Statement


class _Family(NamedTuple):
    lay_out: Callable[[Layout, CircuitSpec], None]
    witness: Callable[[Any, CircuitSpec], Witness]


_FAMILIES = {
    Kind.POREP: _Family(porep.lay_out, porep.witness),
    Kind.SNAP: _Family(snap.lay_out, snap.witness),
    Kind.WPOST: _Family(post.lay_out, post.witness),
    Kind.WINNING: _Family(post.lay_out, post.witness),
}

# Every file that has a say in a blueprint. They are read now, as they were imported: an upgrade
# under a running process must not file the old circuit under the new key.
_SOURCE_DIGEST = source_digest(
    Path(__file__).parents[1],
    "field.py",
    "circuit/**/*.py",
    "filecoin/*/circuit.py",
    "filecoin/circuits.py",
    "filecoin/registry.py",
)

_synthesizers: dict[CircuitSpec, Synthesizer] = {}
# A lock for each circuit, so that WinningPoSt never waits for another to be built.
_building: dict[CircuitSpec, threading.Lock] = {}


def build_circuit(spec: CircuitSpec, cache_dir: Path | None = None) -> Circuit:
    """The circuit. Under `cache_dir` it is kept for later processes."""
    return _synthesizer(spec, cache_dir).circuit


def synthesize(
    statement: Statement,
    k: int,
    threads: int | None = None,
    cache_dir: Path | None = None,
    into: Scalars | None = None,
) -> Assignment:
    """Every wire's value in partition k. Safe to call from several threads.

    The assignment's elements are the start of `into`, if that is given.
    """
    spec, inputs = statement.spec, statement.public_inputs(k)
    witness = _FAMILIES[spec.kind].witness(statement.openings(k), spec)
    return _synthesizer(spec, cache_dir).run(inputs, witness, threads, into=into)


def _synthesizer(spec: CircuitSpec, cache_dir: Path | None) -> Synthesizer:
    def build() -> Blueprint:
        layout = Layout()
        _FAMILIES[spec.kind].lay_out(layout, spec)
        return layout.finish()

    with _building.setdefault(spec, threading.Lock()):
        if spec not in _synthesizers:
            recipe = f"{_SOURCE_DIGEST} {spec}"
            blueprint = (
                cached_blueprint(cache_dir, spec.name, recipe, build) if cache_dir else build()
            )
            _synthesizers[spec] = Synthesizer(blueprint)
        return _synthesizers[spec]
