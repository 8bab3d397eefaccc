"""Timing whole proofs, and synthesis alone, on samples that nothing has seen before."""

import secrets
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from cuzk.circuit.fingerprint import first_unsatisfied_row
from cuzk.errors import InvalidProofError
from cuzk.filecoin.by_kind import load_statement, make_sample
from cuzk.filecoin.circuits import build_circuit, synthesize
from cuzk.filecoin.registry import CircuitSpec
from cuzk.filecoin.request import Request, read_request, write_request
from cuzk.flows.runtime.launcher import Launcher
from cuzk.settings import EngineSettings
from cuzk.storage.history.selection import WARM_UP
from cuzk.storage.home import make_home
from cuzk.storage.ledger.records import JobState
from cuzk.trace import Trace


def fresh_sample(spec: CircuitSpec, threads: int | None, empty: bool = False) -> Request:
    return make_sample(spec, secrets.randbits(63), threads, empty=empty)


def warm_up(launcher: Launcher, spec: CircuitSpec, direct: bool) -> None:
    """Start, load and touch everything that a timed proof would otherwise wait for."""
    threads = launcher.settings.engine.threads
    if not direct and launcher.service():
        launcher.prove(fresh_sample(spec, threads), label=WARM_UP)
        return
    if not direct:
        launcher.start_server()
    launcher.engine.preload(spec)
    launcher.engine.job(load_statement(fresh_sample(spec, threads), threads)).prove(Trace(), [0])
    launcher.get_ready(direct)


def time_proofs(
    launcher: Launcher,
    spec: CircuitSpec,
    *,
    count: int,
    in_flight: int,
    direct: bool,
    label: str,
    empty: bool,
    done: Callable[[JobState], None],
) -> tuple[list[JobState], float]:
    """Return the jobs, each timed from its file to its verified proof, and the total seconds."""
    settings = launcher.settings.engine

    def prove(path: Path) -> JobState:
        received_at = time.time()
        request = read_request([path])
        job = launcher.prove(
            request, direct=direct, label=label, fresh=True, received_at=received_at
        )
        done(job)
        return job

    make_home(settings.home)
    with tempfile.TemporaryDirectory(prefix="bench-", dir=settings.home) as folder:
        paths = [Path(folder) / f"{n}.json" for n in range(count)]
        for path in paths:
            write_request(fresh_sample(spec, settings.threads, empty), path)
        pool, clock = ThreadPoolExecutor(in_flight, "bench"), time.perf_counter()
        try:
            # With one in flight this thread proves, so that Ctrl-C cancels the proof.
            jobs = list((pool.map if in_flight > 1 else map)(prove, paths))
        finally:
            pool.shutdown(cancel_futures=True)
        return jobs, time.perf_counter() - clock


@dataclass(frozen=True)
class SynthesisTime:
    partition: int
    cpu_seconds: float
    seconds: float


def time_synthesis(
    spec: CircuitSpec, count: int, settings: EngineSettings, empty: bool
) -> Iterator[SynthesisTime]:
    """Time the synthesis of `count` samples, and check each partition against the circuit."""
    threads, cache = settings.threads, settings.cache
    circuit, memory = build_circuit(spec, cache), None
    for _ in range(count):
        statement = load_statement(fresh_sample(spec, threads, empty), threads)
        if memory is None:  # The memory is reused, as it is in the engine.
            memory = synthesize(statement, 0, threads, cache).elements
        for k in range(statement.partitions):
            memory.fill(0)
            cpu, clock = time.process_time(), time.perf_counter()
            assignment = synthesize(statement, k, threads, cache, into=memory)
            timed = SynthesisTime(k, time.process_time() - cpu, time.perf_counter() - clock)
            if row := first_unsatisfied_row(circuit, assignment, threads):
                raise InvalidProofError(f"the assignment of partition {k} is wrong: {row}")
            yield timed
