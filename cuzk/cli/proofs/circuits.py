"""Commands that need no key: circuit, sample and synth."""

import time
from pathlib import Path
from typing import Annotated

import typer

from cuzk.cli import options
from cuzk.cli.app import Invocation, command


def _spell(element: int) -> str:
    return f"{element:064x}"


@command()
def circuit(cli: Invocation, name: options.CircuitName) -> None:
    """Build a circuit, and print its size and fingerprints."""
    from cuzk.circuit.fingerprint import circuit_fingerprint
    from cuzk.filecoin.circuits import build_circuit
    from cuzk.filecoin.registry import spec_named

    spec = spec_named(name)
    with cli.progress(f"Building {spec.name}"):
        built = build_circuit(spec, cli.settings.engine.cache)
        fingerprints = map(_spell, circuit_fingerprint(built))
    facts = {
        "name": spec.name,
        "inputs": built.inputs,
        "aux": built.aux,
        "constraints": built.constraints,
        **dict(zip(("F_A", "F_B", "F_C"), fingerprints, strict=True)),
        "cache_name": spec.cache_name,
    }
    cli.emit(facts, *(f"{key:<12}{value}" for key, value in facts.items()))


@command(options.THREADS)
def sample(
    cli: Invocation,
    name: options.CircuitName,
    output: Annotated[Path, typer.Option("--output", "-o", help="The file to write.")],
    seed: Annotated[int, typer.Option(min=0, help="Each seed gives another input.")] = 0,
    non_interactive: Annotated[
        bool,
        typer.Option("--non-interactive", help="Make a non-interactive PoRep, of at most 8 MiB."),
    ] = False,
    empty: options.Empty = False,
) -> None:
    """Write a valid input for a circuit, without sealing a sector."""
    from cuzk.filecoin.by_kind import make_sample
    from cuzk.filecoin.registry import spec_named
    from cuzk.filecoin.request import write_request

    spec = spec_named(name)
    with cli.progress(f"Making a {spec.name} sample"):
        request = make_sample(spec, seed, cli.settings.engine.threads, non_interactive, empty)
        write_request(request, output)
    cli.emit({"circuit": spec.name, "seed": seed, "path": str(output)}, f"Wrote {output}")


@command(options.REQUEST, options.THREADS)
def synth(cli: Invocation, inputs: options.Inputs) -> None:
    """Check an input and synthesise its partitions. This needs no key."""
    from cuzk.circuit.fingerprint import witness_fingerprint
    from cuzk.filecoin.by_kind import load_statement
    from cuzk.filecoin.circuits import build_circuit, synthesize

    threads, cache = cli.settings.engine.threads, cli.settings.engine.cache
    partitions, lines = [], []
    with cli.progress("Synthesising") as advance:
        statement = load_statement(cli.request(inputs), threads)
        built = build_circuit(statement.spec, cache)
        for k in range(statement.partitions):
            started = time.perf_counter()
            assignment = synthesize(statement, k, threads, cache)
            seconds = time.perf_counter() - started
            fingerprint = _spell(witness_fingerprint(built, assignment))
            del assignment  # Only one is held at a time, since a WindowPoSt's takes gigabytes.
            public_inputs = [_spell(value) for value in statement.public_inputs(k)]
            partitions.append(
                {"public_inputs": public_inputs, "W": fingerprint, "seconds": seconds}
            )
            lines.append(f"p{k:02}  {seconds:7.3f} s  W = {fingerprint}")
            advance(k + 1, statement.partitions)
    cli.emit({"circuit": statement.spec.name, "partitions": partitions}, *lines)
