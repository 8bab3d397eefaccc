"""The commands that make one short call: status, preload and metrics."""

from typing import Annotated

import typer

from cuzk.cli.cuzk_bench.app import Address, LogLevel, app, connect
from cuzk.service.grpc.schema import pb


@app.command()
def status(context: typer.Context, addr: Address = None, log_level: LogLevel = None) -> None:
    """Show the service's devices, keys and queues."""
    with connect(context) as client:
        now = client.GetStatus()
    print("=== cuzk daemon status ===")
    print(f"uptime:           {now.uptime_seconds}s")
    print(f"proofs completed: {now.total_proofs_completed}")
    print(f"proofs failed:    {now.total_proofs_failed}")
    print(f"pinned memory:    {now.pinned_memory_bytes} / {now.pinned_memory_limit_bytes} bytes")
    gpus = [
        f"[{gpu.ordinal}] {gpu.name} — {gpu.vram_free_bytes >> 20} MiB / "
        f"{gpu.vram_total_bytes >> 20} MiB VRAM — "
        + (
            f"proving {gpu.current_proof_kind} ({gpu.current_job_id})"
            if gpu.current_job_id
            else "idle"
        )
        for gpu in now.gpus
    ]
    keys = [
        f"{key.circuit_id} (tier={pb.SRSStatus.Tier.Name(key.tier).lower()}, "
        f"size={key.size_bytes} bytes, refs={key.ref_count})"
        for key in now.loaded_srs
    ]
    queues = [
        f"{q.proof_kind}: pending={q.pending}, in_progress={q.in_progress}" for q in now.queues
    ]
    for title, lines in (("GPUs", gpus), ("Loaded SRS", keys), ("Queues", queues)):
        if lines:
            print(f"\n{title}:", *lines, sep="\n  ")


@app.command()
def preload(
    context: typer.Context,
    circuit_id: Annotated[
        str, typer.Option("--circuit-id", "-c", help="A circuit, such as porep-32g.")
    ],
    addr: Address = None,
    log_level: LogLevel = None,
) -> None:
    """Load a circuit's key."""
    with connect(context) as client:
        loaded = client.PreloadSRS(circuit_id=circuit_id)
    outcome = "already loaded" if loaded.already_loaded else f"loaded in {loaded.load_time_ms} ms"
    print(circuit_id, outcome)


@app.command()
def metrics(context: typer.Context, addr: Address = None, log_level: LogLevel = None) -> None:
    """Print the service's Prometheus metrics."""
    with connect(context) as client:
        print(client.GetMetrics().prometheus_text, end="")
