"""The command that needs no service: synth-only."""

import statistics
import time
from pathlib import Path
from typing import Annotated

import typer

from cuzk.cli.cuzk_bench.app import Address, LogLevel, Text, app
from cuzk.errors import InputError
from cuzk.filecoin.request import read_request
from cuzk.settings import load_settings
from cuzk.storage.history.wording import printable


@app.command()
def synth_only(
    c1: Annotated[Path, typer.Option("--c1", help="The C1 file of a PoRep.")],
    sector_num: Text = None,
    miner_id: Text = None,
    iterations: Annotated[int, typer.Option("--iterations", "-i", min=1)] = 1,
    partition: Annotated[int | None, typer.Option(min=0, help="Time only this partition.")] = None,
    addr: Address = None,
    log_level: LogLevel = None,
) -> None:
    """Time synthesis in this process. Needs no service and no key."""
    from cuzk.filecoin.by_kind import load_statement
    from cuzk.filecoin.circuits import build_circuit, synthesize

    engine = load_settings().engine
    request = read_request([c1], sector_number=sector_num, miner_id=miner_id)
    statement = load_statement(request, engine.threads)
    if (partition or 0) >= statement.partitions:
        raise InputError(f"--partition: this input has partitions 0 to {statement.partitions - 1}")
    partitions = range(statement.partitions) if partition is None else [partition]
    circuit = build_circuit(statement.spec, engine.cache)
    print(f"=== Synthesis Microbenchmark ===\nc1:         {printable(c1)}")
    print(f"partition:  {'all' if partition is None else partition}\niterations: {iterations}\n")
    walls = []
    for iteration in range(iterations):
        started = time.perf_counter()
        statement = load_statement(request, engine.threads)
        loaded = time.perf_counter()
        for k in partitions:
            synthesize(statement, k, engine.threads, engine.cache)
        ended = time.perf_counter()
        walls.append(ended - started)
        print(
            f"  [{iteration}] wall={walls[-1]:.1f}s  synth={ended - loaded:.1f}s  "
            f"circuits={len(partitions)}  constraints={circuit.constraints}"
        )
    print(f"\n=== Summary ({iterations} iterations) ===")
    print(f"wall:   avg={statistics.mean(walls):.1f}s  min={min(walls):.1f}s")
