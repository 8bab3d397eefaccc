"""cuzk-bench: upstream's test client, with its flags and its lines of output."""

import statistics
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import grpc
import typer

from cuzk.errors import CuzkError, InputError
from cuzk.filecoin.registry import Kind
from cuzk.filecoin.request import Request, read_request
from flows.cli import explain_failure
from flows.rpc.client import Client, submission
from flows.rpc.schema import Message, pb
from flows.settings import load_settings, values

app = typer.Typer(
    help="Send proofs to a running cuzk, and time them.",
    add_completion=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Address = Annotated[
    str | None, typer.Option("--addr", "-a", help="http://HOST:PORT or unix:///PATH.")
]
LogLevel = Annotated[
    str | None, typer.Option(help="Accepted, as upstream does. Nothing is logged.")
]
ProofType = Annotated[str, typer.Option("--type", "-t", help="porep, snap, wpost or winning.")]
C1 = Annotated[Path | None, typer.Option("--c1", help="PoRep's input.")]
Vanilla = Annotated[Path | None, typer.Option(help="The other kinds' input.")]
Text = Annotated[str | None, typer.Option(show_default=False)]

_COMPLETED = pb.AwaitProofResponse.COMPLETED


@app.callback()
def _top(addr: Address = None, log_level: LogLevel = None) -> None:
    pass


def _connect(context: typer.Context) -> Client:
    given = context.params["addr"] or context.find_root().params["addr"]
    try:
        address = values.grpc_address(given) if given else load_settings().listen
    except ValueError as error:
        raise InputError(f"--addr {given}: {error}") from None
    return Client(address)


def _request(context: typer.Context) -> Request:
    """Upstream's defaults apply only where neither a flag nor the file says."""
    given = context.params
    if (path := given["c1"] or given["vanilla"]) is None:
        raise InputError("name the input with --c1 or --vanilla")
    names = ("registered_proof", "miner_id", "randomness", "comm_r_old", "comm_r_new", "comm_d_new")
    flags = {name: given[name] for name in names}
    request = read_request([path], kind=given["kind"], sector_number=given["sector_num"], **flags)
    if request.kind in (Kind.WPOST, Kind.WINNING):
        miner_id, randomness = request.miner_id or 1000, request.randomness or bytes(32)
        return replace(request, miner_id=miner_id, randomness=randomness)
    return request


def _timed(prove: Callable[..., Message], submit: Message) -> tuple[Message, float]:
    started = time.perf_counter()
    return prove(submit=submit).result, time.perf_counter() - started


@app.command()
def single(
    context: typer.Context,
    kind: ProofType,
    c1: C1 = None,
    vanilla: Vanilla = None,
    registered_proof: Text = None,
    sector_num: Text = None,
    miner_id: Text = None,
    partition: Annotated[int, typer.Option(min=0, max=2**32 - 1)] = 0,
    randomness: Text = None,
    comm_r_old: Text = None,
    comm_r_new: Text = None,
    comm_d_new: Text = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="For the proof.")] = None,
    addr: Address = None,
    log_level: LogLevel = None,
) -> None:
    """Prove one input."""
    name = f"bench-{time.time_ns()}"
    submit = submission(_request(context), request_id=name, partition_index=partition)
    with _connect(context) as client:
        result, seconds = _timed(client.Prove, submit)
    print("\n=== Proof Result ===")
    print(f"status:    {pb.AwaitProofResponse.Status.Name(result.status)}")
    print(f"job_id:    {result.job_id}")
    if result.status != _COMPLETED:
        print(f"error:     {result.error_message}")
        raise typer.Exit(1)
    print(
        f"timings:   total={result.total_ms} ms (queue={result.queue_wait_ms} ms, "
        f"srs={result.srs_load_ms} ms, synth={result.synthesis_ms} ms, "
        f"gpu={result.gpu_compute_ms} ms)"
    )
    print(f"wall time: {round(seconds * 1000)} ms")
    shown = result.proof.hex() if len(result.proof) <= 256 else f"{result.proof[:128].hex()}..."
    print(f"proof:     {len(result.proof)} bytes (hex: {shown})")
    if result.total_ms > seconds * 1000 + 1:
        print("note:      an earlier request began or finished this job; the timings are its own")
    if output:
        output.write_bytes(result.proof)


@app.command()
def batch(
    context: typer.Context,
    kind: ProofType,
    c1: C1 = None,
    vanilla: Vanilla = None,
    registered_proof: Text = None,
    count: Annotated[int, typer.Option("--count", "-c", min=1)] = 3,
    concurrency: Annotated[int, typer.Option("--concurrency", "-j", min=1)] = 1,
    sector_num: Text = None,
    miner_id: Text = None,
    randomness: Text = None,
    comm_r_old: Text = None,
    comm_r_new: Text = None,
    comm_d_new: Text = None,
    addr: Address = None,
    log_level: LogLevel = None,
) -> None:
    """Prove one input several times over, afresh each time, and give the throughput."""
    request, name = _request(context), f"bench-{time.time_ns()}"
    print("=== Batch Benchmark ===")
    print(f"proof type:  {kind}\ncount:       {count}\nconcurrency: {concurrency}\n")
    done: list[tuple[Message, float]] = []
    with _connect(context) as client, ThreadPoolExecutor(concurrency) as pool:

        def send(number: int) -> tuple[Message, float]:
            return _timed(client.prove_afresh, submission(request, request_id=f"{name}-{number}"))

        started = time.perf_counter()
        for number, (result, seconds) in enumerate(pool.map(send, range(count)), start=1):
            status = pb.AwaitProofResponse.Status.Name(result.status)
            line = (
                f"  [{number}/{count}] {status} — {seconds:.1f}s "
                f"(prove={result.gpu_compute_ms} ms, queue={result.queue_wait_ms} ms)"
            )
            print(f"{line} {result.error_message}".rstrip(), flush=True)
            if result.status == _COMPLETED:
                done.append((result, seconds))
        total = time.perf_counter() - started
    print("\n=== Batch Summary ===")
    print(f"total time:    {total:.1f}s")
    print(f"completed:     {len(done)}\nfailed:        {count - len(done)}")
    if done:
        print(f"wall time:     {_spread([seconds for _, seconds in done])}")
        print(f"prove time:    {_spread([result.gpu_compute_ms / 1000 for result, _ in done])}")
        each = total / len(done)
        print(f"throughput:    {60 / each:.3f} proofs/min ({each:.1f}s/proof)")
    if len(done) < count:
        raise typer.Exit(1)


def _spread(seconds: list[float]) -> str:
    return f"avg={statistics.mean(seconds):.1f}s min={min(seconds):.1f}s max={max(seconds):.1f}s"


@app.command()
def status(context: typer.Context, addr: Address = None, log_level: LogLevel = None) -> None:
    """Show the service's devices, keys and queues."""
    with _connect(context) as client:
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
    circuit_id: Annotated[str, typer.Option("--circuit-id", "-c", help="Such as porep-32g.")],
    addr: Address = None,
    log_level: LogLevel = None,
) -> None:
    """Load a circuit's key."""
    with _connect(context) as client:
        loaded = client.PreloadSRS(circuit_id=circuit_id)
    outcome = "already loaded" if loaded.already_loaded else f"loaded in {loaded.load_time_ms} ms"
    print(circuit_id, outcome)


@app.command()
def metrics(context: typer.Context, addr: Address = None, log_level: LogLevel = None) -> None:
    """Print the service's Prometheus metrics."""
    with _connect(context) as client:
        print(client.GetMetrics().prometheus_text, end="")


@app.command()
def synth_only(
    c1: Annotated[Path, typer.Option("--c1", help="PoRep's input.")],
    sector_num: Text = None,
    miner_id: Text = None,
    iterations: Annotated[int, typer.Option("--iterations", "-i", min=1)] = 1,
    partition: Annotated[int | None, typer.Option(min=0, help="Only this one.")] = None,
    addr: Address = None,
    log_level: LogLevel = None,
) -> None:
    """Time synthesis in this process. Needs no service and no key."""
    from cuzk.filecoin.circuits import build_circuit, synthesize
    from cuzk.filecoin.statement import load_statement

    engine = load_settings().engine
    request = read_request([c1], sector_number=sector_num, miner_id=miner_id)
    statement = load_statement(request, engine.threads)
    if (partition or 0) >= statement.partitions:
        raise InputError(f"--partition: this input has partitions 0 to {statement.partitions - 1}")
    partitions = range(statement.partitions) if partition is None else [partition]
    circuit = build_circuit(statement.spec, engine.home / "cache")
    print(f"=== Synthesis Microbenchmark ===\nc1:         {c1}")
    print(f"partition:  {'all' if partition is None else partition}\niterations: {iterations}\n")
    walls = []
    for iteration in range(iterations):
        started = time.perf_counter()
        statement = load_statement(request, engine.threads)
        loaded = time.perf_counter()
        for k in partitions:
            synthesize(statement, k, engine.threads, engine.home / "cache")
        ended = time.perf_counter()
        walls.append(ended - started)
        print(
            f"  [{iteration}] wall={walls[-1]:.1f}s  synth={ended - loaded:.1f}s  "
            f"circuits={len(partitions)}  constraints={circuit.constraints}"
        )
    print(f"\n=== Summary ({iterations} iterations) ===")
    print(f"wall:   avg={statistics.mean(walls):.1f}s  min={min(walls):.1f}s")


def run(arguments: Sequence[str]) -> int:
    command: Any = typer.main.get_command(app)
    try:
        try:
            return int(command.main(list(arguments), "cuzk-bench", standalone_mode=False) or 0)
        except grpc.RpcError as error:
            raise CuzkError(f"the call failed: {error.code().name}: {error.details()}") from None
    except (Exception, KeyboardInterrupt) as error:
        code, message = explain_failure(error)
        print(f"cuzk-bench: {message}", file=sys.stderr)
        return code


def main() -> None:
    sys.exit(run(sys.argv[1:]))
