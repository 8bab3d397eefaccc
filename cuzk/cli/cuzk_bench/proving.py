"""The commands that send proofs: single and batch."""

import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from cuzk.cli.cuzk_bench.app import Address, LogLevel, Text, app, connect
from cuzk.cli.output import OutputFile
from cuzk.errors import InputError
from cuzk.filecoin.registry import Kind
from cuzk.filecoin.request import Request, read_request
from cuzk.service.grpc.client import submission
from cuzk.service.grpc.schema import Message, pb
from cuzk.storage.history.wording import printable

ProofType = Annotated[str, typer.Option("--type", "-t", help="porep, snap, wpost or winning.")]
C1 = Annotated[Path | None, typer.Option("--c1", help="The C1 file of a PoRep.")]
Vanilla = Annotated[Path | None, typer.Option(help="The vanilla proofs of a Snap or a PoSt.")]

_COMPLETED = pb.AwaitProofResponse.COMPLETED


def _request(context: typer.Context) -> Request:
    """Read the request. Upstream's defaults fill in what neither a flag nor the file gives."""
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
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A file for the raw proof.")
    ] = None,
    addr: Address = None,
    log_level: LogLevel = None,
) -> None:
    """Prove one input."""
    file = OutputFile(output, filter(None, (c1, vanilla))) if output else None
    if file and file.is_stdout:
        raise InputError(f"cannot write {output}: standard output holds the command's result")
    name = f"bench-{time.time_ns()}"
    submit = submission(_request(context), request_id=name, partition_index=partition)
    with connect(context) as client:
        result, seconds = _timed(client.Prove, submit)
    print("\n=== Proof Result ===")
    print(f"status:    {pb.AwaitProofResponse.Status.Name(result.status)}")
    print(f"job_id:    {result.job_id}")
    if result.status != _COMPLETED:
        print(f"error:     {printable(result.error_message)}")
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
    if file:
        file.write(result.proof)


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
    """Prove one input several times, each from scratch, and report the throughput."""
    request, name = _request(context), f"bench-{time.time_ns()}"
    print("=== Batch Benchmark ===")
    print(f"proof type:  {kind}\ncount:       {count}\nconcurrency: {concurrency}\n")
    done: list[tuple[Message, float]] = []
    with connect(context) as client, ThreadPoolExecutor(concurrency) as pool:

        def send(number: int) -> tuple[Message, float]:
            return _timed(client.prove_afresh, submission(request, request_id=f"{name}-{number}"))

        started = time.perf_counter()
        for number, (result, seconds) in enumerate(pool.map(send, range(count)), start=1):
            status = pb.AwaitProofResponse.Status.Name(result.status)
            line = (
                f"  [{number}/{count}] {status} — {seconds:.1f}s "
                f"(prove={result.gpu_compute_ms} ms, queue={result.queue_wait_ms} ms)"
            )
            print(f"{line} {printable(result.error_message)}".rstrip(), flush=True)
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
