"""How long a proof will take, from the planner's placement of its key and from measured rates."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from cuzk.backends.matrices import SIDES
from cuzk.backends.points import G2
from cuzk.engine.plan import MSM_BYTES_AN_ENTRY, Needs, Tiers
from cuzk.engine.rates import Rates
from cuzk.filecoin.registry import CircuitSpec
from cuzk.groth16.parts import Part, Piece, size_of
from cuzk.groth16.qap import group_of
from cuzk.keys.derived import SHIFTED_SHARES

_TRANSFORMS, _DERIVED_TRANSFORMS = 6, 4
_BUTTERFLIES_A_TERM = 1.5
"""What one term of a matrix costs."""
_WINDOWS = 12
"""Of a large MSM. A bit wire's point is added once, and so is each point in one slice."""
_SLICES_WAITED = 3
_FEWEST_CHUNKS = 4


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
    winning_wait: float
    """The longest that a WinningPoSt waits for the device meanwhile."""


def forecast(
    spec: CircuitSpec, needs: Needs, tiers: Tiers, room: int, rates: Rates, most_in_batch: int
) -> Forecast:
    """`room` is the device's memory for the key and the arena."""
    qap, partitions = needs.qap, spec.partitions
    arena = min(needs.full_arena, room - needs.tables - size_of(tiers.device))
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
    transforms = _DERIVED_TRANSFORMS if qap.shift else _TRANSFORMS
    terms_of_h = 1 - SHIFTED_SHARES[spec.kind] if qap.shift else 1
    butterflies = transforms * (qap.domain.bit_length() - 1) * qap.domain / 2
    quotient = (
        (butterflies + _BUTTERFLIES_A_TERM * terms) / rates.device.butterflies
        + upload * (len(SIDES) if windowed else 1)
        + sums.seconds(Part("h"), terms_of_h, arena - qap.vector_bytes)
    )
    wire_parts = [part for part in needs.parts if part.section != "h"]
    free = arena - batch * qap.assignment_bytes
    wires = 2 * batch * upload + sum(sums.seconds(part, batch, free) for part in wire_parts)

    busy = partitions * quotient + passes * wires
    if Part("h") not in sums.in_file and free >= needs.least_arena:
        # Each quotient but the first runs while the ring fills.
        ring = min(quotient, tiers.ring_bytes / rates.disk_bytes)
        reading = passes * sum(sums.in_file.values()) / rates.disk_bytes
        busy -= min(reading, (partitions - 1) * ring)
    lead_in = qap.circuit.constraints / rates.host_rows
    sizes = size_of(tiers.device), size_of(tiers.host), size_of(tiers.file)
    wait = _SLICES_WAITED * sums.longest_slice
    return Forecast(*sizes, lead_in + busy, max(lead_in, busy), wait)


class _Sums:
    def __init__(self, needs: Needs, tiers: Tiers, rates: Rates) -> None:
        self._sizes, self._rates = needs.parts, rates
        self.on_host, self.in_file = _by_part(tiers.host), _by_part(tiers.file)
        self.longest_slice = 0.0

    def seconds(self, part: Part, assignments: float, free: int) -> float:
        """For one pass over a part. The bus and the disk work beside the arithmetic."""
        group, device, size = group_of(part.section), self._rates.device, self._sizes[part]
        streamed = self.on_host[part] + self.in_file[part]
        per_point = MSM_BYTES_AN_ENTRY * (1 + (group is G2)) + 2 * group.point_bytes * bool(
            streamed
        )
        points = size // group.point_bytes
        if not points:
            return 0
        chunk = max(1, min(free // per_point, points // (_FEWEST_CHUNKS if streamed else 1)))
        adding = points / device.points(group, chunk)
        if part.kind == "bits":
            adding /= _WINDOWS
        else:
            entries = min(free // per_point, points * _WINDOWS)
            self.longest_slice = max(self.longest_slice, adding * entries / (points * _WINDOWS))
            adding *= assignments
        copying = self.on_host[part] / device.streamed_bytes
        first_copy = min(copying, chunk * group.point_bytes / device.streamed_bytes)
        return max(adding + first_copy, copying, self.in_file[part] / self._rates.disk_bytes)


def _by_part(pieces: Iterable[Piece]) -> Counter[Part]:
    sizes: Counter[Part] = Counter()
    for piece in pieces:
        sizes[piece.part] += piece.size
    return sizes
