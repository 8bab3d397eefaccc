"""Makes a test key, byte for byte as bellperson would from the same trapdoor.

With u, v and w a wire's polynomials in A, B and C, taken at τ, the lists are multiples of a
generator: h by τ^i·(τ^n - 1)/δ, a by u, b by v, and l by (β·u + α·v + w)/δ.
The inputs' list, ic, is as l with γ for δ.
"""

import os
import secrets
import shutil
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from pathlib import Path

import psutil
from py_arkworks_bls12381 import G1Point, G2Point

from cuzk.backends.device import Buffer, Download
from cuzk.backends.matrices import Side, add_columns
from cuzk.backends.multiples import Multiples
from cuzk.backends.ntt import SCALAR_BYTES, Transforms, combine, fill_powers, reverse_order
from cuzk.backends.points import G1, G2, Point, times
from cuzk.backends.wires import DeviceWires, WireSet
from cuzk.backends.workspace import Workspace
from cuzk.errors import ResourceError
from cuzk.field import R
from cuzk.files import replacing, sync, write_atomically
from cuzk.groth16.keyfile import COUNT_BYTES, SECTION_POINT_BYTES, VerifyingKey, list_lengths
from cuzk.groth16.qap import Qap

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
    return 3 * max(qap.vector_bytes, SCALAR_BYTES * qap.circuit.wires) + 48 * ports


def write_key(
    space: Workspace,
    ntt: Transforms,
    qap: Qap,
    trapdoor: Trapdoor,
    path: Path,
    progress: Progress | None = None,
) -> None:
    """Writes `path` and the .vk beside it. Neither name appears before its file is whole."""
    try:
        _remove_abandoned_drafts(path)
        with replacing(path) as draft:
            with draft.open("wb") as file, ThreadPoolExecutor(_WRITERS) as pool:
                writer = _Writer(space, qap, path, file.fileno(), pool, progress)
                vk = _write_lists(space, ntt, qap, trapdoor, writer).to_bytes()
                writer.finish()
                file.write(vk)
            sync(draft)  # The slow part comes before either name changes.
            write_atomically(path.with_suffix(".vk"), vk)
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
        for placement in qap.placements:
            add_columns(space, placement, side, lagrange, out)
        return out

    def write_query(name: str, multiples: Multiples, scalars: Buffer) -> None:
        query = qap.queries[name]
        wires = WireSet(query.bits.mask | query.elements.mask)
        with space.scope():
            pick = partial(DeviceWires(wires, space.put(wires.table())).pick, space)
            writer.write(name, multiples.encoded(scalars, len(wires), pick))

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
        qap: Qap,
        path: Path,
        descriptor: int,
        pool: ThreadPoolExecutor,
        progress: Progress | None,
    ) -> None:
        self._space, self._descriptor, self._pool = space, descriptor, pool
        self._counts, self._progress = list_lengths(qap.circuit), progress
        head = 3 * (G1.point_bytes + G2.point_bytes) + COUNT_BYTES
        sizes = [
            COUNT_BYTES + self._counts[name] * size for name, size in SECTION_POINT_BYTES.items()
        ]
        *starts, self._size = accumulate(sizes, initial=head + G1.point_bytes * qap.circuit.inputs)
        self._starts = dict(zip(SECTION_POINT_BYTES, starts, strict=True))
        self._written = starts[0] + COUNT_BYTES * len(starts)
        self._writes: deque[Future[int]] = deque()
        if (free := shutil.disk_usage(path.parent).free) < self._size:
            raise ResourceError(
                f"the key takes {self._size:,} bytes; {path.parent} has {free:,} free"
            )

    def write(self, name: str, pieces: Iterable[Buffer]) -> None:
        os.pwrite(self._descriptor, self._counts[name].to_bytes(COUNT_BYTES), self._starts[name])
        at = self._starts[name] + COUNT_BYTES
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
