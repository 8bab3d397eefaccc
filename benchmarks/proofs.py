"""Rows that time proofs, or their parts, through `cuzk bench` and `cuzk prove`."""

import json
import os
import resource
import shutil
import subprocess
import time
from collections.abc import Iterable
from pathlib import Path
from statistics import median

from benchmarks.meters import Meter, card_of
from benchmarks.rig import Figures, Rig
from conformance.reference import build
from cuzk.curve import G1_BYTES
from cuzk.filecoin.by_kind import load_statement
from cuzk.filecoin.circuits import build_circuit
from cuzk.filecoin.registry import spec_named
from cuzk.filecoin.request import read_request
from cuzk.groth16.derived.file import work_folder
from cuzk.groth16.keyfile import domain_size
from cuzk.storage.history.report.timeline import Timeline, read_timeline

_SEALED = Path(__file__).parents[1] / "tests/golden/cases/porep-2k-a"


def primitive(rig: Rig, name: str) -> Figures:
    bits = 27 if rig.size in ("32g", "64g") else 14
    return dict(rig.run("bench", name, "--size", bits, "--count", rig.count))


def synthesis(rig: Rig) -> Figures:
    found = rig.run("bench", f"porep-{rig.size}", "--only", "synthesis", "--count", 1)
    return {name: found[name] for name in ("median_cpu_seconds", "median_seconds")}


def warm(
    rig: Rig,
    kind: str,
    in_flight: int = 1,
    cap: int | None = None,
    plain: bool = False,
    empty: bool = False,
) -> Figures:
    """From file to verified proof on the direct path, perhaps on `cap` GiB of the card."""
    circuit = rig.with_key(kind, plain=plain)
    count = rig.count * min(in_flight, 2)
    flags: tuple[object, ...] = "--direct", "--count", count, "--in-flight", in_flight
    flags += (*["--plain-key"] * plain, *["--empty"] * empty)
    with card_of(cap), Meter() as meter:
        found = rig.run("bench", circuit, *flags)
    figures = {name: found[name] for name in ("seconds", "median_seconds", "sustained_seconds")}
    return figures | meter.peaks() | {"phases": phase_medians(timelines(rig, found["jobs"]))}


def cold(rig: Rig, kind: str, size: str | None = None, empty: bool = False) -> Figures:
    """One `cuzk prove` through the flow, from nothing: the home has never run Prefect. Keeps what
    `make conformance` needs."""
    circuit = rig.with_key(kind, size)
    stem = rig.output / (circuit + "-empty" * empty)
    shutil.rmtree(rig.home / "prefect", ignore_errors=True)
    with rig.samples(circuit, 1, empty) as [sample]:
        with Meter() as meter:
            started = time.perf_counter()
            job = rig.run("prove", sample, "--test-params", "-o", stem.with_suffix(".proof"))
            seconds = time.perf_counter() - started
        public = load_statement(read_request([sample])).public_data()
    stem.with_suffix(".json").write_text(json.dumps(public))
    shutil.copy(rig.key_path(circuit).with_suffix(".vk"), stem.with_suffix(".vk"))
    figures = {"command_seconds": seconds, "timings_ms": job["timings_ms"]}
    return figures | meter.peaks() | {"phases": phase_medians(timelines(rig, [job]))}


def derivation(rig: Rig, kind: str, cap: int | None = None) -> Figures:
    """From the .params file alone. It resumes, and later rows prove with what it leaves."""
    circuit = rig.with_key(kind, plain=True)
    points = domain_size(build_circuit(spec_named(circuit), rig.home / "cache"))
    rig.derived_path(circuit).unlink(missing_ok=True)
    if not work_folder(rig.derived_path(circuit)).exists():
        rig.place_derived_keys(rig.origin(circuit).size + 2 * G1_BYTES * points)
    with card_of(cap), Meter() as meter:
        found = rig.run("params", "derive", circuit, "--test-params")
    names = "seconds", "estimated_seconds", "peak_disk_bytes", "resumed_at", "steps"
    rates = {name: round(points / seconds) for name, seconds in found["steps"].items()}
    return {name: found[name] for name in names} | {"points_a_second": rates} | meter.peaks()


def on_the_cpu(rig: Rig) -> Figures:
    """CPU time of a whole command, loading the key included."""
    rig.with_key("porep", "2k", plain=True)
    options, seconds = ("--test-params", "--direct", "--backend", "cpu", "--plain-key"), []
    for _ in range(rig.count):
        before = _cpu_seconds()
        rig.run("prove", _SEALED / "c1.json", *options)
        seconds.append(_cpu_seconds() - before)
    return {"cpu_seconds": seconds, "median_cpu_seconds": median(seconds)}


def beside_the_reference(rig: Rig) -> Figures:
    """The same, and then once by rust-fil-proofs, on the same input and key. It needs cargo."""
    sector = json.loads((_SEALED / "expected.json").read_bytes())
    prover = build("--release", "--example=prove")
    command = [prover, str(_SEALED / "c1.json"), sector["prover_id"], str(sector["sector_number"])]
    keys = {"FIL_PROOFS_PARAMETER_CACHE": str(rig.key_path("porep-2k").parent)}
    ours, before = on_the_cpu(rig), _cpu_seconds()
    subprocess.check_output(command, env=os.environ | keys)
    theirs = _cpu_seconds() - before
    return ours | {"reference_cpu_seconds": theirs, "ratio": ours["median_cpu_seconds"] / theirs}


def timelines(rig: Rig, reported: Iterable[Figures]) -> list[Timeline]:
    with rig.jobs() as jobs:
        return [read_timeline(jobs.database, jobs.ledger.state(job["job_id"])) for job in reported]


def phase_medians(runs: list[Timeline]) -> dict[str, float]:
    def total(run: Timeline, name: str) -> float:
        return sum(phase.seconds for phase in run.phases if phase.name == name)

    names = dict.fromkeys(phase.name for run in runs for phase in run.phases)
    return {name: round(median(total(run, name) for run in runs), 4) for name in names}


def _cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
