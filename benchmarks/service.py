"""Rows against a running `cuzk serve`."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import median

from benchmarks.meters import Meter
from benchmarks.proofs import phase_medians, timelines
from benchmarks.rig import Figures, Rig
from cuzk.storage.history.report import charts

_QUEUED = 6


def service(rig: Rig) -> Figures:
    """A queue of sectors, and then sectors alone, by `cuzk prove` and over gRPC in turn."""
    circuit = rig.with_key("porep")
    with (
        rig.samples(circuit, _QUEUED + 2 * rig.count) as samples,
        Meter() as meter,
        _serving(rig, circuit) as address,
    ):
        submitted = rig.run_together([("submit", sample) for sample in samples[:_QUEUED]])
        rig.run("status", "--wait")
        client = [sys.executable, "-c", "from cuzk.__main__ import bench; bench()", "single"]
        alone, by_command, by_grpc = [], [], []
        for first, second in zip(samples[_QUEUED::2], samples[_QUEUED + 1 :: 2], strict=True):
            started = time.perf_counter()
            alone.append(rig.run("prove", first))
            between = time.perf_counter()
            subprocess.check_output([*client, "-t", "porep", "--c1", second, "--addr", address])
            by_command.append(between - started)
            by_grpc.append(time.perf_counter() - between)

    queued, lone = timelines(rig, submitted), timelines(rig, alone)
    if failed := [run.job.error for run in queued if run.job.proof is None]:
        raise RuntimeError(f"a queued sector failed: {failed[0]}")
    on_card = [phase for run in queued for phase in run.phases if phase.device]
    first_kernel = min(phase.started for phase in on_card)
    last_kernel = max(phase.started + phase.seconds for phase in on_card)
    busy = sum(phase.seconds for phase in on_card)
    elapsed = max(run.end for run in queued) - min(run.start for run in queued)
    (rig.output / "timeline.svg").write_text(charts.timeline(lone[-1]))
    return meter.peaks() | {
        "sustained_seconds": elapsed / _QUEUED,
        "idle_share_by_events": 1 - busy / (last_kernel - first_kernel),
        "idle_share_by_driver": meter.idle_share(first_kernel, last_kernel),
        "alone_seconds": [job["timings_ms"]["total"] / 1000 for job in alone],
        "prove_command_seconds": median(by_command),
        "grpc_command_seconds": median(by_grpc),
        "phases": phase_medians(lone),
    }


@contextmanager
def _serving(rig: Rig, circuit: str) -> Iterator[str]:
    flags = "--test-params", "--preload", circuit, "--ui-port", 0, "--listen", "127.0.0.1:0"
    with (
        (rig.output / "serve.log").open("w") as log,
        subprocess.Popen(
            rig.command("serve", *flags), stdout=subprocess.PIPE, stderr=log, text=True
        ) as server,
    ):
        try:
            yield await_ready(server)["grpc"]
        finally:
            server.terminate()


def await_ready(server: "subprocess.Popen[str]") -> Figures:
    text = ""
    for line in server.stdout or ():
        text += line
        if line.rstrip().endswith("}"):
            return dict(json.loads(text))
    raise RuntimeError("`cuzk serve` ended before it was ready; see serve.log")
