"""Makes a test key, byte for byte as bellperson would from the same trapdoor.

With u, v and w a wire's polynomials in A, B and C, taken at τ, the lists are multiples of a
generator: h by τ^i·(τ^n - 1)/δ, a by u, b by v, and l by (β·u + α·v + w)/δ.
The inputs' list, ic, is as l with γ for δ.
"""

import os
import secrets
import shutil
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import psutil
from py_arkworks_bls12381 import G1Point, G2Point

from cuzk.backends.device import Buffer, Download
from cuzk.backends.matrices import Side, add_columns
from cuzk.backends.multiples import Multiples
from cuzk.backends.ntt import RADIX, SCALAR_BYTES, Transforms, combine, fill_powers, reverse_order
from cuzk.backends.points import G1, G2, Point, times
from cuzk.backends.wires import DeviceWires
from cuzk.backends.workspace import Workspace
from cuzk.circuit.system import Assignment, Circuit, Placement
from cuzk.errors import ResourceError
from cuzk.field import R
from cuzk.files import replacing, sync, write_atomically
from cuzk.groth16.derived.file import Origin, seal
from cuzk.groth16.derived.reference import Shifts
from cuzk.groth16.key import table_bytes
from cuzk.groth16.keyfile import (
    COUNT_BYTES,
    SECTION_POINT_BYTES,
    Section,
    VerifyingKey,
    list_lengths,
)
from cuzk.groth16.qap import Qap, Query

Progress = Callable[[int, int], None]
_WRITERS = 6


@dataclass(frozen=True)
class Trapdoor:
    """Whoever knows it can prove anything."""

    alpha: int
    beta: int
    gamma: int
    delta: int
    tau: int
    g1: Point
    g2: Point

    @classmethod
    def random(cls) -> "Trapdoor":
        alpha, beta, gamma, delta, tau = (1 + secrets.randbelow(R - 1) for _ in range(5))
        return cls(alpha, beta, gamma, delta, tau, G1Point(), G2Point())


def setup_bytes(qap: Qap) -> int:
    """Working memory for the vectors. The multiples make do with what else there is."""
    ports = max(placement.ports.size for placement in qap.placements)
    tables = table_bytes(qap) if qap.referenced else 0
    return 3 * max(qap.vector_bytes, SCALAR_BYTES * qap.circuit.wires) + 48 * ports + tables


def write_key(
    space: Workspace,
    ntt: Transforms,
    qap: Qap,
    trapdoor: Trapdoor,
    path: Path,
    progress: Progress | None = None,
) -> None:
    """Writes `path` and the .vk beside it. Neither name appears before its file is whole."""
    sections = _lay_out(qap.circuit)
    with _drafting(space, path, sections, progress) as (draft, writer):
        vk = _write_lists(space, ntt, qap, trapdoor, writer).to_bytes()
        writer.finish()
        with draft.open("r+b") as file:
            file.write(vk)
            for section in sections.values():
                file.seek(section.offset - COUNT_BYTES)
                file.write(section.count.to_bytes(COUNT_BYTES))
        sync(draft)  # The slow part comes before either name changes.
        write_atomically(path.with_suffix(".vk"), vk)


def write_derived_key(
    space: Workspace,
    ntt: Transforms,
    qap: Qap,
    secret: Trapdoor,
    origin: Origin,
    reference: Assignment | None,
    path: Path,
    progress: Progress | None = None,
) -> None:
    """The file that deriving would give. With the trapdoor, its transforms are on scalars."""
    n, circuit, over_delta = qap.domain, qap.circuit, pow(secret.delta, -1, R)
    first = (pow(secret.tau, n, R) - 1) * over_delta * pow(n, -2, R)

    def g_in_y() -> None:
        fill_powers(space, x, secret.tau, first)
        space.clear(x.part(x.size - SCALAR_BYTES))
        ntt.interpolate(space, x)
        reverse_order(space, x, y)

    def add_transposed_theta(side: Side, values: Buffer, spare: Buffer, factor: int) -> None:
        """θᵀ(v) is n·v - Σ v - θv, and the sum is the first result of v's transform."""
        combine(space, spare, 0, values, 1)
        ntt.interpolate(space, spare)
        total = space.device.download(spare.part(0, SCALAR_BYTES))().tobytes()
        fill_powers(space, spare, 1, int.from_bytes(total, "little"))
        combine(space, spare, -1, values, n)
        ntt.differentiate(space, values)
        combine(space, spare, factor, values, -factor * pow(n, -1, R))
        _add_columns(space, qap.placements, side, spare, wires)

    def add_plain(weights: dict[Side, int]) -> None:
        """Of the wires' polynomials at τ."""
        fill_powers(space, x, secret.tau, pow(n, -1, R))
        ntt.interpolate(space, x)
        reverse_order(space, x, y)
        for side, weight in weights.items():
            combine(space, x, 0, y, weight)
            _add_columns(space, qap.placements, side, x, wires)

    def write_folded(name: str, multiples: Multiples) -> None:
        if fold := qap.folded_lists.get(name):
            combine(space, unfolded := room.part(0, wires.size), 0, wires, 1)
            _add_columns(space, fold.placements, "a", unfolded, wires)
        _write_query(space, writer, name, qap.queries[name], multiples, wires)

    with _drafting(space, path, origin.sections, progress) as (draft, writer), space.scope():
        g1 = Multiples(space, G1, secret.g1, n + circuit.wires)
        wires = space.filled(SCALAR_BYTES * circuit.wires)
        room, y = space.take(max(wires.size, qap.vector_bytes)), space.take(qap.vector_bytes)
        x = room.part(0, y.size)
        add_plain({"a": secret.beta * over_delta, "b": secret.alpha * over_delta, "c": over_delta})
        space.clear(wires.part(0, SCALAR_BYTES * circuit.inputs))
        g_in_y()
        writer.write("h", g1.encoded(y, qap.quotient_points))
        add_transposed_theta("c", y, x, -1)
        if reference:
            with space.scope():
                shifts = Shifts(space, qap, reference)
                g_in_y()
                space.clear(x)
                shifts.cross(x, y)  # α∘G / RADIX
                add_transposed_theta("b", x, y, RADIX)
                g_in_y()
                space.clear(x)
                shifts.cross(y, x)  # β∘G / RADIX
                add_transposed_theta("a", y, x, RADIX)
        write_folded("l", g1)
        if "a" in qap.folded_lists:
            space.clear(wires)
            add_plain({"a": 1})
            write_folded("a", g1)
        if "b_g2" in qap.folded_lists:
            space.clear(wires)
            add_plain({"b": 1})
            write_folded("b_g2", Multiples(space, G2, secret.g2, origin.points["b_g2"]))
        writer.finish()
        seal(draft, origin, reference)


def _add_columns(
    space: Workspace, placements: Sequence[Placement], side: Side, weights: Buffer, out: Buffer
) -> None:
    for placement in placements:
        add_columns(space, placement, side, weights, out)


def _write_query(
    space: Workspace,
    writer: "_Writer",
    name: str,
    query: Query,
    multiples: Multiples,
    scalars: Buffer,
) -> None:
    """`scalars` has one for every wire."""
    wires = query.wires()
    with space.scope():
        pick = partial(DeviceWires(wires, space.put(wires.table())).pick, space)
        writer.write(name, multiples.encoded(scalars, len(wires), pick))


def _lay_out(circuit: Circuit) -> dict[str, Section]:
    counts, sections = list_lengths(circuit), {}
    end = 3 * (G1.point_bytes + G2.point_bytes) + COUNT_BYTES + G1.point_bytes * circuit.inputs
    for name, size in SECTION_POINT_BYTES.items():
        sections[name] = Section(name, end + COUNT_BYTES, counts[name], size)
        end = sections[name].end
    return sections


@contextmanager
def _drafting(
    space: Workspace, path: Path, sections: dict[str, Section], progress: Progress | None
) -> Iterator[tuple[Path, "_Writer"]]:
    try:
        _remove_abandoned_drafts(path)
        size = max(section.end for section in sections.values())
        if (free := shutil.disk_usage(folder := path.resolve().parent).free) < size:
            raise ResourceError(f"the key takes {size:,} bytes; {folder} has {free:,} free")
        with (
            replacing(path) as draft,
            draft.open("wb") as file,
            ThreadPoolExecutor(_WRITERS) as pool,
        ):
            yield draft, _Writer(space, sections, file.fileno(), pool, progress)
    except OSError as error:
        raise ResourceError(f"cannot write {path}: {error.strerror}") from None


def _remove_abandoned_drafts(path: Path) -> None:
    """A killed process leaves its draft behind, which is hidden and may take tens of gigabytes."""
    for draft in path.parent.glob(f".{path.name}.*"):
        if (writer := draft.suffix[1:]).isdecimal() and not psutil.pid_exists(int(writer)):
            draft.unlink(missing_ok=True)


def _write_lists(
    space: Workspace, ntt: Transforms, qap: Qap, secret: Trapdoor, writer: "_Writer"
) -> VerifyingKey:
    n, counts, inputs = qap.domain, list_lengths(qap.circuit), qap.circuit.inputs
    over_delta = pow(secret.delta, -1, R)

    def add(side: Side, out: Buffer) -> Buffer:
        _add_columns(space, qap.placements, side, lagrange, out)
        return out

    def write_query(name: str, multiples: Multiples, scalars: Buffer) -> None:
        query = qap.queries["b_g2" if name == "b_g1" else name]
        _write_query(space, writer, name, query, multiples, scalars)

    with space.scope():
        g1 = Multiples(space, G1, secret.g1, sum(counts[name] for name in SECTION_POINT_BYTES))
        lagrange = space.take(qap.vector_bytes)
        with space.scope():
            powers = space.take(qap.vector_bytes)
            fill_powers(space, powers, secret.tau, (pow(secret.tau, n, R) - 1) * over_delta)
            writer.write("h", g1.encoded(powers, n - 1))
            fill_powers(space, powers, secret.tau, pow(n, -1, R))
            ntt.interpolate(space, powers)
            reverse_order(space, powers, lagrange)

        u, v = (add(side, space.filled(SCALAR_BYTES * qap.circuit.wires)) for side in ("a", "b"))
        write_query("a", g1, u)
        write_query("b_g1", g1, v)
        with space.scope():
            write_query("b_g2", Multiples(space, G2, secret.g2, counts["b_g2"]), v)

        combine(space, u, secret.beta, v, secret.alpha)
        add("c", u)
        public, private = u.part(0, SCALAR_BYTES * inputs), u.part(SCALAR_BYTES * inputs)
        combine(space, public, pow(secret.gamma, -1, R), public, 0)
        combine(space, private, over_delta, private, 0)
        write_query("l", g1, u)
        ic = b"".join(space.device.download(piece)().tobytes() for piece in g1.encoded(u, inputs))

    return VerifyingKey(
        alpha_g1=G1.to_file(times(secret.alpha, secret.g1)),
        beta_g1=G1.to_file(times(secret.beta, secret.g1)),
        beta_g2=G2.to_file(times(secret.beta, secret.g2)),
        gamma_g2=G2.to_file(times(secret.gamma, secret.g2)),
        delta_g1=G1.to_file(times(secret.delta, secret.g1)),
        delta_g2=G2.to_file(times(secret.delta, secret.g2)),
        ic=ic,
    )


class _Writer:
    """Writes the lists at their places in the file, in any order, behind the device's work."""

    def __init__(
        self,
        space: Workspace,
        sections: dict[str, Section],
        descriptor: int,
        pool: ThreadPoolExecutor,
        progress: Progress | None,
    ) -> None:
        self._space, self._descriptor, self._pool = space, descriptor, pool
        self._sections, self._progress = sections, progress
        self._size = max(section.end for section in sections.values())
        self._written = self._size - sum(each.end - each.offset for each in sections.values())
        self._writes: deque[Future[int]] = deque()

    def write(self, name: str, pieces: Iterable[Buffer]) -> None:
        at = self._sections[name].offset
        for piece in pieces:
            self._writes.append(
                self._pool.submit(self._store, self._space.device.download(piece), at)
            )
            at += piece.size
            self.finish(leaving=_WRITERS)

    def finish(self, leaving: int = 0) -> None:
        while len(self._writes) > leaving:
            self._written += self._writes.popleft().result()
            if self._progress:
                self._progress(self._written, self._size)

    def _store(self, download: Download, at: int) -> int:
        data, done = download().data, 0
        while done < len(data):
            done += os.pwrite(self._descriptor, data[done:], at + done)
        return done
