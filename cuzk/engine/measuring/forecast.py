"""How long a proof will take, from the planner's placement of its key and from measured rates.

A WinningPoSt waits for the kernels that are already queued, so its forecast replays that queue over
a sector's slices. The page cache is left out, and so are the CPU's sums under b_g2 = "cpu".
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from cuzk.backends.matrices import SIDES
from cuzk.backends.points import G2
from cuzk.engine.measuring.rates import Rates
from cuzk.engine.measuring.waits import wait_percentiles
from cuzk.engine.memory.plan import MSM_BYTES_AN_ENTRY, Needs, Placing, Tiers
from cuzk.filecoin.registry import CircuitSpec
from cuzk.groth16.bit_wires import BUS_BYTES_A_TERM, BUS_SHARE, STRETCH_SHARE
from cuzk.groth16.parts import Part, Piece, size_of
from cuzk.groth16.qap import group_of
from cuzk.keys.derived import SHIFTED_SHARES

_TRANSFORMS, _DERIVED_TRANSFORMS = 6, 4
_BUTTERFLIES_A_TERM = 1.5
"""What one term of a matrix costs."""
_WINDOWS = 12
"""Of a large MSM. A bit wire's point is added once, and so is each point in one slice."""
_FEWEST_CHUNKS, _FIRST_CHUNK_SHARE = 4, 1 / 16
_XYZZ_BYTES_AN_ENTRY = 24


@dataclass(frozen=True)
class Forecast:
    """For one device, with the key loaded. Sizes are the key's."""

    device_bytes: int
    host_bytes: int
    file_bytes: int
    seconds: float
    """From the request to its proof, alone."""
    sustained_seconds: float
    """Between proofs, with more waiting."""
    winning_waits: Sequence[float]
    """How long a WinningPoSt waits for the device meanwhile, by percentile."""


def forecast(spec: CircuitSpec, plan: Placing, rates: Rates, most_in_batch: int) -> Forecast:
    needs, tiers, _, reloaded_bytes = plan
    qap, partitions, arena = needs.qap, spec.partitions, plan.arena
    batch = min(partitions, most_in_batch, needs.batch(arena))
    passes = -(-partitions // batch)
    sums = _Sums(needs, tiers, rates)

    upload = qap.assignment_bytes / rates.device.uploaded_bytes
    windowed = arena < 2 * qap.vector_bytes + qap.assignment_bytes
    terms = sum(
        len(each.first_row) * len(getattr(each.template, side).columns)
        for each in qap.placements
        for side in SIDES
    )
    transforms = _DERIVED_TRANSFORMS if qap.form else _TRANSFORMS
    terms_of_h = 1 - SHIFTED_SHARES[spec.kind] if qap.form else 1
    transform = (qap.domain.bit_length() - 1) * qap.domain / 2 / rates.device.butterflies
    rows = _BUTTERFLIES_A_TERM * terms / rates.device.butterflies
    room = arena - qap.vector_bytes
    quotient = transforms * transform + rows + upload * (2 if windowed else 1)
    quotient += sums.seconds(Part("h"), terms_of_h, room)
    # Bit wires' points cross the bus beside the first vector's transforms, and beside H's MSM.
    beside_a_quotient = BUS_SHARE * qap.vector_bytes + sums.hidden_bytes(Part("h"), 1, room)
    # Windows of an assignment come no quicker than their rows are evaluated.
    slices = [transform + rows * (not windowed), *[transform] * (transforms - 1), *sums.slices]
    slices, sums.slices = slices * batch, []

    free = arena - batch * qap.assignment_bytes
    uploads = 1 if partitions == 1 else 2 * batch  # A lone assignment stays for both groups.
    wires = uploads * upload * (partitions > 1 or windowed)
    hidden = batch * beside_a_quotient
    for name in qap.queries:
        wires += sums.seconds(Part(name), batch, free)
        hidden += sums.hidden_bytes(Part(name), batch, free)
    bit_parts = [Part(name, "bits") for name in qap.queries]
    exposed_share = max(0, 1 - hidden / max(1, sum(sums.on_host[part] for part in bit_parts)))
    wires += sum(sums.seconds(part, batch, free, exposed_share) for part in bit_parts)

    busy = partitions * quotient + passes * wires
    if Part("h") not in sums.in_file and free >= needs.least_arena:
        # Each quotient but the first runs while the ring fills.
        ring = min(quotient, tiers.ring_bytes / rates.disk_bytes)
        reading = passes * sum(sums.in_file.values()) / rates.disk_bytes
        busy -= min(reading, (partitions - 1) * ring)
    on_host = max(qap.circuit.constraints / rates.host_rows, rates.least_host_seconds)
    sizes = size_of(tiers.device), size_of(tiers.host), size_of(tiers.file)
    waits = wait_percentiles(slices + sums.slices, (on_host + busy) / passes)
    alone = on_host + reloaded_bytes / rates.disk_bytes + busy
    return Forecast(*sizes, alone, max(on_host, busy), waits)


class _Sums:
    def __init__(self, needs: Needs, tiers: Tiers, rates: Rates) -> None:
        self._sizes, self._rates = needs.parts, rates
        self._entry_bytes = MSM_BYTES_AN_ENTRY if needs.affine_rounds else _XYZZ_BYTES_AN_ENTRY
        self.on_host, self.in_file = _by_part(tiers.host), _by_part(tiers.file)
        self.slices: list[float] = []
        """The seconds of each, but for points from the file, with which the device keeps up."""

    def seconds(self, part: Part, assignments: float, free: int, exposed_share: float = 1) -> float:
        """For one pass over a part. The bus and the disk work beside the arithmetic. Only the
        `exposed_share` of the copying is done during this pass."""
        group, device, size = group_of(part.section), self._rates.device, self._sizes[part]
        points = size // group.point_bytes
        if not points:
            return 0
        streamed = (self.on_host[part] + self.in_file[part]) / size
        entry_bytes = self._entry_bytes * (1 + (group is G2))
        whole = max(1, min(free // entry_bytes, points))
        chunk = max(1, min(free // (entry_bytes + 2 * group.point_bytes), points // _FEWEST_CHUNKS))
        adding = points * (1 - streamed) / device.points(group, whole)
        adding += points * streamed / device.points(group, min(chunk, whole))
        if part.kind == "bits":
            adding, slices = adding / _WINDOWS, points / (chunk if streamed else whole)
        else:
            entries = min(free // MSM_BYTES_AN_ENTRY, points * _WINDOWS)
            adding, slices = adding * assignments, max(assignments, 1) * points * _WINDOWS / entries
        copying = exposed_share * self.on_host[part] / device.streamed_bytes
        # Work on the points that are on the device hides the first chunk's copy.
        first_copy = min(copying, _FIRST_CHUNK_SHARE * size / device.streamed_bytes)
        first_copy = max(0, first_copy - adding * (1 - streamed))
        in_memory = 1 - self.in_file[part] / size
        if count := math.ceil(slices * in_memory):
            self.slices += [max(adding * in_memory, copying) / count] * count
        reading = self.in_file[part] / self._rates.disk_bytes
        if part.kind == "bits":  # Those in the file have a pass of their own.
            return max(adding, copying) + reading + self.in_file[part] / device.streamed_bytes
        return max(max(adding, copying) + first_copy, reading)

    def hidden_bytes(self, part: Part, assignments: int, free: int) -> float:
        """How much of the bit wires' points crosses the bus during a pass over this part."""
        group, streamed = group_of(part.section), self.on_host[part] + self.in_file[part]
        terms = assignments * self._sizes[part] // group.point_bytes
        return max(0, min(BUS_BYTES_A_TERM[group] * terms - streamed, STRETCH_SHARE * free))


def _by_part(pieces: Iterable[Piece]) -> Counter[Part]:
    sizes: Counter[Part] = Counter()
    for piece in pieces:
        sizes[piece.part] += piece.size
    return sizes
