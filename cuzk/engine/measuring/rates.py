"""How fast a device and its host work, from a few seconds of measurement."""

import math
import secrets
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from py_arkworks_bls12381 import G1Point, G2Point

from cuzk.backends.cpu import CpuDevice
from cuzk.backends.device import Buffer
from cuzk.backends.msm.sums import add_products
from cuzk.backends.ntt import MOST_BITS, SCALAR_BYTES, Transforms, fill_powers
from cuzk.backends.points import G1, G2, NO_POINTS, Bases, Group, PendingSum, Point
from cuzk.backends.workspace import Tuning, Workspace
from cuzk.engine.measuring.microbench import power_bases
from cuzk.field import R
from cuzk.filecoin.by_kind import load_statement, make_sample
from cuzk.filecoin.circuits import build_circuit, synthesize
from cuzk.filecoin.post.sample import sample_post
from cuzk.filecoin.registry import Kind, make_spec, possible_types
from cuzk.groth16.keyfile import VerifyingKey, open_key
from cuzk.groth16.parts import MOST_PIECE_BYTES, sources
from cuzk.groth16.prove import assemble
from cuzk.groth16.reading import READERS, OpenList, slot_bytes
from cuzk.groth16.verify import verify_proof
from cuzk.host import usable_threads

Choice = Callable[[Group, int], Tuning]
"""For an MSM of so many points."""
BYTES_A_POINT = 128 + 3 * 150
"""A term of an MSM, and its working memory for three windows at once."""
_BITS_ON_A_CARD, _BITS_ON_A_CPU = 24, 13
_SECTORS_A_THREAD, _MOST_SECTORS = 16, 512
_READS = 2 * READERS


@dataclass(frozen=True)
class DeviceRates:
    """Each is an amount in a second."""

    msm: Mapping[str, Mapping[int, float]]
    """Points, by group and by the logarithm of an MSM's size."""
    butterflies: float
    streamed_bytes: float
    """Of a key, from host memory."""
    uploaded_bytes: float
    """Of an assignment."""

    def points(self, group: Group, count: int) -> float:
        """The best window widens with log n, so the rate is about linear in that."""
        bits, known = math.log2(max(count, 1)), sorted(self.msm[group.name].items())
        (least, slowest), (low, slow), (high, fast) = known[0], *known[-2:]
        if bits < least:  # The fixed costs are all there is.
            return slowest * max(count, 1) / (1 << least)
        gain = max(fast - slow, 0) / (high - low)
        sizes, rates = np.array(known).T
        return float(np.interp(bits, sizes, rates)) + gain * max(bits - high, 0)


@dataclass(frozen=True)
class Rates:
    device: DeviceRates
    host_rows: float
    """A circuit's rows in a second, for checking a request and synthesising one partition."""
    disk_bytes: float = 2e9
    """In a second."""
    least_host_seconds: float = 0
    """The host's part of a WinningPoSt, which is too small to keep the threads busy."""


def measuring_bytes(on_card: bool) -> tuple[int, int]:
    """The least and the most working memory for measuring a device."""
    return 64 << 20, BYTES_A_POINT << _BITS_ON_A_CARD if on_card else 64 << 20


def measure_device(space: Workspace, ntt: Transforms, tuning: Choice, pinned: bool) -> DeviceRates:
    device, fitting = space.device, (space.free // BYTES_A_POINT).bit_length() - 1
    bits = min(fitting, _BITS_ON_A_CARD if device.lanes > 1 else _BITS_ON_A_CPU)
    msm = {"g1": _msm_rates(space, G1, bits, tuning), "g2": _msm_rates(space, G2, bits - 1, tuning)}
    with space.scope():
        # Only the full size has all its passes on tensor cores.
        bits = (
            MOST_BITS
            if device.tensor_cores and space.free >= SCALAR_BYTES << MOST_BITS
            else bits + 2
        )
        vector = space.take(SCALAR_BYTES << bits)
        fill_powers(space, vector, secrets.randbelow(R))
        butterflies = (bits << bits - 1) / timed(space, partial(ntt.interpolate, space, vector))
        piece = device.allocate_host(min(vector.size, MOST_PIECE_BYTES), pinned)
        array = np.ones(min(vector.size // 4, 8 * MOST_PIECE_BYTES), np.uint8)
        streaming = timed(
            space, lambda: device.follow(device.transfer(vector, piece, device.mark()))
        )
        uploading = timed(space, partial(space.upload, vector, array))
    return DeviceRates(msm, butterflies, piece.size / streaming, array.size / uploading)


def measure_host(threads: int | None, cache: Path) -> float:
    """From two WindowPoSts of 32 GiB sectors. What they both spend on starting threads is nothing
    beside a whole partition, so only their difference counts."""
    threads = threads or usable_threads()
    sectors = min(_SECTORS_A_THREAD * threads, _MOST_SECTORS)
    (few, quick), (many, slow) = (_time_host(n, threads, cache) for n in (sectors // 8, sectors))
    return (many - few) / max(slow - quick, slow / 2)


def _time_host(sectors: int, threads: int, cache: Path) -> tuple[int, float]:
    """The rows, and the seconds to check and synthesise them."""
    spec = make_spec(Kind.WPOST, 32 << 30, sectors=sectors)
    proof_type = possible_types(spec.kind, None, spec)[0]
    request = sample_post(proof_type, 1000, np.random.default_rng(), threads)
    rows, memory, seconds = build_circuit(spec, cache).constraints, None, []
    for _ in range(3):
        started = time.perf_counter()
        statement = load_statement(request, threads, spec)
        memory = synthesize(statement, 0, threads, cache, into=memory).elements
        seconds.append(time.perf_counter() - started)
    return rows, min(seconds)


def measure_least_job(threads: int | None, cache: Path) -> float:
    """Seconds to check, synthesise, blind and verify a WinningPoSt. Any points take as long."""
    spec, g1, g2 = make_spec(Kind.WINNING, 32 << 30), G1.to_file(G1Point()), G2.to_file(G2Point())
    vk = VerifyingKey(g1, g1, g2, g2, g1, g2, g1 * build_circuit(spec, cache).inputs)
    request, seconds = make_sample(spec, threads=threads), []
    for _ in range(3):
        started = time.perf_counter()
        statement = load_statement(request, threads)
        synthesize(statement, 0, threads, cache)
        verify_proof(vk, assemble(vk, 2 * g1, g2), statement.public_inputs(0))
        seconds.append(time.perf_counter() - started)
    return min(seconds)


def measure_disk(key: Path) -> float:
    """Reads up to 1 GiB of a key as streaming does, past the page cache."""
    file, host = OpenList(sources(open_key(key))["h"], page_cache=False), CpuDevice()
    section = file.source.section
    step = min(MOST_PIECE_BYTES // section.point_bytes, section.count // _READS)
    slots = [host.allocate(slot_bytes(step * section.point_bytes)) for _ in range(READERS)]
    for slot in slots:
        host.launch("sorting.fill", slot.size // 16, slot, 0)

    def read(reader: int) -> int:
        firsts = range(step * reader, step * _READS, step * READERS)
        return sum(file.read(range(first, first + step), slots[reader]).size for first in firsts)

    with ThreadPoolExecutor(READERS) as pool:
        started = time.perf_counter()
        return sum(pool.map(read, range(READERS))) / (time.perf_counter() - started)


def timed(space: Workspace, work: Callable[[], object], runs: int = 3) -> float:
    """The device's seconds for the quickest run."""

    def once() -> float:
        start = space.device.mark()
        work()
        return max(space.device.mark().time() - start.time(), 1e-6)

    return min(once() for _ in range(runs))


def random_msm(
    space: Workspace, group: Group, bits: int, resident: int | None = None
) -> Callable[[int], object]:
    """Gives a function that sums the first so many of 2^bits terms, and returns their sum. The
    terms lie in the caller's scope, but for the points after the `resident` ones, which stream."""
    generator, size = G1Point() if group is G1 else G2Point(), group.point_bytes
    resident = 1 << bits if resident is None else min(resident, 1 << bits)
    host_pieces = _pieces_on_the_host(space, group, generator, (1 << bits) - resident)
    points = NO_POINTS
    if resident:
        points = power_bases(space, group, generator, secrets.randbelow(R), resident).memory
    scalars = space.take(SCALAR_BYTES << bits)
    fill_powers(space, scalars, secrets.randbelow(R))

    def first(count: int) -> object:
        streamed = Bases(group, NO_POINTS, host_pieces).host_points(0, max(0, count - resident))
        bases = Bases(group, points.part(0, size * min(count, resident)), streamed.on_host)
        add_products(space, bases, [scalars], [total := PendingSum(group)])
        return total.result()

    return first


def _pieces_on_the_host(
    space: Workspace, group: Group, generator: Point, count: int
) -> list[Buffer]:
    """At least so many points. One piece serves over and over, which takes the bus as long."""
    if not count:
        return []
    device, each = space.device, min(count, 4 * MOST_PIECE_BYTES // group.point_bytes)
    with space.scope():
        points = power_bases(space, group, generator, secrets.randbelow(R), each).memory
        piece = device.allocate_host(points.size, pinned=True)
        device.transfer(piece, points, after=device.mark()).wait()
    return [piece] * -(-count // each)


def _msm_rates(space: Workspace, group: Group, most_bits: int, tuning: Choice) -> dict[int, float]:
    runs = 3 if space.device.lanes > 1 else 1
    with space.scope():
        msm, rates = random_msm(space, group, most_bits), {}
        for bits in (most_bits - fewer for fewer in (9, 5, 2, 0)):
            space.tuning = tuning(group, 1 << bits)
            rates[bits] = (1 << bits) / timed(space, partial(msm, 1 << bits), runs)
    return rates
