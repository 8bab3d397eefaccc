"""WinningPoSt as Curio sees it: over gRPC, from a `cuzk serve` that is starting or is sealing."""

import json
import multiprocessing
import os
import random
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from pathlib import Path
from statistics import median
from threading import Event

import numpy as np
import psutil

from benchmarks.rig import Figures, Rig
from benchmarks.service import await_ready
from cuzk.filecoin.by_kind import make_sample
from cuzk.filecoin.registry import spec_named
from cuzk.filecoin.request import read_request
from cuzk.service.grpc.client import Client, submission
from cuzk.service.grpc.schema import Message, pb

_TRIES, _SECTORS = 300, 10
_MEAN_GAP_SECONDS = 0.02
_SECTOR_GAP_SECONDS = 5.0
_MOST_SECONDS = 300


def first_winning_post(rig: Rig) -> Figures:
    """From starting the process to the first proof. The first start fills the caches, and is not
    counted."""
    seconds = []
    with tempfile.TemporaryDirectory(dir=rig.home.parent) as folder:
        for post in _winning_posts(rig, rig.count + 1):
            port, started = _free_port(), time.time()
            with _serving(rig, Path(folder), port, "start.log") as server:
                while server.poll() is None and not _is_open(port):
                    time.sleep(0.005)
                bound = time.time()
                with Client(f"127.0.0.1:{port}") as client:
                    result = _prove(client, post)
                seconds.append(time.time() - started)
    records = [json.loads(line) for line in (rig.output / "start.log").open() if line[0] == "{"]
    steps = [
        f"{datetime.fromisoformat(record['time']).timestamp() - started:.2f} {record['message']}"
        for record in records
    ]
    return {
        "median_seconds": median(seconds[1:]),
        "seconds": seconds[1:],
        "last_start": [f"{bound - started:.2f} the imports are done", *steps],
        "last_proof_ms": result.total_ms,
    }


def winning_post_while_sealing(rig: Rig, cap: int) -> Figures:
    """One WinningPoSt after another on `cap` GiB of the card, while a C1 arrives every 5 s."""
    circuit, port = rig.with_key("porep"), _free_port()
    posts = _winning_posts(rig, _TRIES if rig.size.endswith("g") else _TRIES // 30)
    flags = "--preload", circuit, "--vram", f"{cap}GiB"
    address, chance, tries = f"127.0.0.1:{port}", random.Random(0), []
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=rig.home.parent)))
        # Sending a C1 would hold this process's GIL, and be taken for the service's delay.
        spawning = multiprocessing.get_context("spawn")
        done = stack.enter_context(spawning.Manager()).Event()
        sender = stack.enter_context(ProcessPoolExecutor(1, spawning))
        stack.callback(done.set)
        server = stack.enter_context(_serving(rig, folder, port, "sealing.log", *flags))
        sectors = stack.enter_context(rig.samples(circuit, _SECTORS))
        sender.submit(_send_sectors, address, [], done).result()  # It does its imports now.
        await_ready(server)
        sending, began = sender.submit(_send_sectors, address, sectors, done), time.time()
        client = stack.enter_context(Client(address))
        for post in posts:
            time.sleep(chance.expovariate(1 / _MEAN_GAP_SECONDS))
            started = time.time()
            result = _prove(client, post)
            tries.append((time.time() - started, started - began, result))
        done.set()
        sealing = sending.result()
    seconds = [each[0] for each in tries]
    slowest = [
        f"{took:.3f} s at {at:.1f} s: {result.total_ms} ms in the service, "
        f"{result.queue_wait_ms} queued, {result.synthesis_ms} in synthesis, "
        f"{result.gpu_compute_ms} on the device"
        for took, at, result in sorted(tries, key=lambda each: -each[0])[:8]
    ]
    return sealing | {
        "tries": len(seconds),
        "median_seconds": median(seconds),
        "p99_seconds": float(np.percentile(seconds, 99)),
        "most_seconds": max(seconds),
        "slowest": slowest,
    }


def _winning_posts(rig: Rig, count: int) -> list[Message]:
    spec = spec_named(rig.with_key("winning"))
    with ThreadPoolExecutor() as pool:
        requests = pool.map(lambda seed: make_sample(spec, seed, 1), range(count))
        return [submission(request, request_id="winpost-1000-0") for request in requests]


def _prove(client: Client, submit: Message) -> Message:
    result = client.stub("Prove")(pb.ProveRequest(submit=submit), timeout=_MOST_SECONDS).result
    if not result.proof:
        raise RuntimeError(f"a WinningPoSt failed: {result.error_message}")
    return result


def _send_sectors(address: str, paths: list[Path], done: Event) -> Figures:
    calls = []
    with Client(address) as client:
        for path in paths:
            submit = submission(read_request([path]), request_id="porep-1000-1")
            calls.append(client.stub("Prove").future(pb.ProveRequest(submit=submit)))
            if done.wait(_SECTOR_GAP_SECONDS):
                break
        if calls:
            done.wait()
        results = [call.result().result for call in calls if call.done()]
    if failed := [result.error_message for result in results if not result.proof]:
        raise RuntimeError(f"a sector failed: {failed[0]}")
    return {"sectors_sent": len(calls), "sectors_proved": len(results)}


@contextmanager
def _serving(
    rig: Rig, folder: Path, port: int, log_name: str, *flags: object
) -> Iterator["subprocess.Popen[str]"]:
    """The service is killed at the end, so its jobs go to a ledger that no other row will open."""
    environment = os.environ | {
        "CUZK_DATABASE_URL": f"sqlite:///{folder}/ledger.db",
        "CUZK_STORE_URL": str(folder / "store"),
        "CUZK_STORE_BUDGET": "2GiB",
        "CUZK_WORK_POOL": folder.name.replace("_", "-"),
        "PYTHONDONTWRITEBYTECODE": "",  # An installed cuzk has its bytecode.
    }
    flags += "--test-params", "--ui-port", 0, "--listen", f"127.0.0.1:{port}", "--log-format=json"
    command = rig.command("serve", *flags)
    with (
        (rig.output / log_name).open("w") as log,
        subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=log, text=True, env=environment
        ) as server,
    ):
        try:
            yield server
        finally:
            children = psutil.Process(server.pid).children() if server.poll() is None else []
            for process in (server, *children):
                with suppress(psutil.NoSuchProcess):
                    process.kill()


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def _is_open(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
