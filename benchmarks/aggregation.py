"""Rows for SnarkPack. Their input proofs are simulated from a made-up key's trapdoor.

A non-interactive sector cannot be sampled without sealing it. Its row proves an interactive sample
of as many partitions in its place: the same input size, tasks and aggregate, for other challenges.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from statistics import median

from benchmarks.meters import Meter
from benchmarks.proofs import phase_medians, timelines
from benchmarks.rig import Figures, Rig
from conformance.reference import STAND_IN, build
from conformance.simulator import simulate_sectors, write_case
from cuzk.engine import Engine
from cuzk.errors import InvalidProofError
from cuzk.filecoin.by_kind import load_statement, make_sample
from cuzk.filecoin.chain.aggregate_claim import AggregateClaim
from cuzk.filecoin.registry import CircuitSpec, ProofType, non_interactive_type, spec_named
from cuzk.filecoin.registry import proof_types as types_of
from cuzk.filecoin.request import read_request, write_request
from cuzk.settings import load_settings
from cuzk.snarkpack.srs import SRS_NAME
from cuzk.timings import timings_ms
from cuzk.trace import Trace

_CPU_PROOFS = 1024


def largest_aggregate(rig: Rig) -> Figures:
    """819 sectors, and then one non-interactive sector. Keeps both for `make conformance`."""
    spec = spec_named(f"porep-{rig.size}")
    figures = _aggregate(rig, _usual_type(spec), 819)
    return figures | {"non_interactive": _aggregate(rig, non_interactive_type(spec), 1)}


def aggregate_on_the_cpu(rig: Rig) -> Figures:
    """CPU seconds for n = 1,024, from files to the aggregate. Where there is cargo, the
    reference's too, which leave out the two checks."""
    known, keys = _usual_type(spec_named(f"porep-{rig.size}")), rig.output / "aggregation-cpu"
    key, sectors = simulate_sectors(known, min(819, _CPU_PROOFS // known.partitions), seed=0)
    proofs, claim = [each.proof or b"" for each in sectors], AggregateClaim.of(sectors)
    flags = {"home": rig.home, "params": keys, "test_params": True, "backend": "cpu"}
    with Engine(load_settings(flags).engine) as engine:
        srs = engine.generate_srs(2 * _CPU_PROOFS)
        (keys / f"{known.spec.cache_name}.vk").write_bytes(key.to_bytes())
        started = time.process_time()
        ours = engine.aggregation(claim).prove(proofs, Trace())
        figures = {"cpu_seconds": time.process_time() - started}
    if not shutil.which("cargo"):
        return figures
    (keys / "proofs").write_bytes(b"".join(proofs))
    command = [build("--release", "--example=aggregate"), srs, keys / "proofs", claim.binding.hex()]
    before = sum(os.times()[2:4])
    if subprocess.check_output(list(map(str, command))) != ours:
        raise InvalidProofError("the reference's aggregate differs from ours")
    theirs = sum(os.times()[2:4]) - before
    return figures | {"reference_cpu_seconds": theirs, "ratio": figures["cpu_seconds"] / theirs}


def non_interactive(rig: Rig) -> Figures:
    """From file to verified aggregate on the direct path, with the key loaded. Keeps the proof,
    with all that `make conformance` needs."""
    spec = spec_named(rig.with_key("porep"))
    srs, kept = rig.home / "test-params" / SRS_NAME, rig.output / "non-interactive"
    if not srs.exists():
        rig.run("params", "generate", "srs")
    kept.mkdir(exist_ok=True)
    shutil.copy(srs, kept)
    sample = rig.home / "sample-non-interactive.json"
    try:
        write_request(make_sample(_widened(spec)), sample)
        command = [sys.executable, "-m", __name__, *map(str, (rig.home, spec.name, sample, kept))]
        with Meter() as meter:
            figures: Figures = json.loads(subprocess.check_output(command))
        return figures | meter.peaks() | {"input_bytes": sample.stat().st_size}
    finally:
        sample.unlink(missing_ok=True)


def _aggregate(rig: Rig, known: ProofType, count: int) -> Figures:
    keys = rig.output / "aggregation"
    if not (keys / SRS_NAME).exists():
        rig.run("params", "generate", "srs", "--params", keys)
    key, sectors = simulate_sectors(known, count, seed=0)
    (keys / f"{known.spec.cache_name}.vk").write_bytes(key.to_bytes())
    listing = write_case(keys / f"type-{known.number}-x{count}", sectors)
    proof, with_keys = listing.with_name("aggregate.proof"), ("--params", keys, "--test-params")

    def timed(*words: object) -> tuple[float, Figures]:
        started = time.perf_counter()
        answer = rig.run(*words, *with_keys)
        return time.perf_counter() - started, answer

    seconds, runs = [], []
    for _ in range(rig.count):  # The first may have to compile the kernels.
        took, job = timed("aggregate", listing, "-o", proof)
        seconds.append(took)
        runs += timelines(rig, [job])
    return {
        "proofs": count * known.partitions,
        "command_seconds": seconds,
        "median_command_seconds": median(seconds),
        "verify_seconds": timed("verify", "--sectors", listing, "--proof", proof)[0],
        "phases": phase_medians(runs),
    }


def _usual_type(spec: CircuitSpec) -> ProofType:
    return next(known for known in types_of(spec.kind) if known.spec == spec)


def _widened(spec: CircuitSpec) -> CircuitSpec:
    return replace(spec, partitions=non_interactive_type(spec).partitions)


def _prove_non_interactive(home: str, circuit: str, sample: str, kept: str) -> Figures:
    """In a process of its own, whose memory is measured."""
    spec, trace = spec_named(circuit), Trace()
    with Engine(load_settings({"home": home, "test_params": True}).engine) as engine:
        engine.preload(spec)
        started = time.perf_counter()
        with trace.phase("load"):
            statement = load_statement(read_request([Path(sample)]), spec=_widened(spec))
        job = engine.job(replace(statement, proof_type=non_interactive_type(spec)))
        proof, seconds = job.prove(trace), time.perf_counter() - started
        Path(kept, "key.vk").write_bytes(engine.keys.verifying_key(spec).to_bytes())
    Path(kept, "proof.bin").write_bytes(proof)
    Path(kept, "public.json").write_text(json.dumps(statement.public_data() | {"kind": STAND_IN}))
    last = ("load", "aggregate", "verify_aggregate")
    return {
        "seconds": seconds,
        "proof_bytes": len(proof),
        "redone": job.redone,
        "timings_ms": timings_ms(trace.phases, seconds),
        "phases": {phase.name: phase.seconds for phase in trace.phases if phase.name in last},
    }


if __name__ == "__main__":
    print(json.dumps(_prove_non_interactive(*sys.argv[1:])))
