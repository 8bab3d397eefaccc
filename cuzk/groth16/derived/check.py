"""Checks a derived key against its plain key, by linearity. With v and z powers of random numbers,

    Σ v·G + Σ z·L′ = Σ z·L + n⁻¹ Σ iNTT(v + α∘θ(B·z) + β∘θ(A·z) - θ(C·z))·H

and each other list has the same Σ z·point as the plain key's. A wire that is folded away takes the
value that follows from the others'. A wrong key passes with a chance below 2^-220, and no
satisfying witness is needed.
"""

import secrets
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass

from cuzk.backends.device import Buffer
from cuzk.backends.matrices import Side
from cuzk.backends.msm.sums import add_products
from cuzk.backends.ntt import RADIX, SCALAR_BYTES, Transforms, combine, fill_powers
from cuzk.backends.point_columns import set_rows_at_powers
from cuzk.backends.point_vectors import Powers
from cuzk.backends.points import Bases, PendingSum
from cuzk.circuit.system import Assignment
from cuzk.errors import InvalidProofError
from cuzk.field import R
from cuzk.groth16.derived.lists import PointList, Runs
from cuzk.groth16.derived.reference import Shifts
from cuzk.groth16.derived.tiles import Tiles
from cuzk.groth16.key import table_bytes
from cuzk.groth16.qap import Qap, group_of


def check_bytes(qap: Qap) -> int:
    """Of working memory, beside a tile."""
    for_shifts = qap.vector_bytes + table_bytes(qap) if qap.referenced else 0
    for_wires = SCALAR_BYTES * qap.circuit.wires if qap.fold else 0
    return qap.vector_bytes + for_shifts + for_wires


@dataclass
class Check:
    tiles: Tiles
    ntt: Transforms
    qap: Qap
    reference: Assignment | None
    plain: Mapping[str, PointList]
    derived: Mapping[str, PointList]
    _points_done: int = 0

    def agrees(self) -> bool:
        totals = [self._sum_both(name) for name in self.qap.own_queries]
        self.tiles.decoder.require_sound()
        try:
            return all(plain.result() == derived.result() for plain, derived in totals)
        except InvalidProofError:  # A point was outside the subgroup.
            return False

    def _sum_both(self, name: str) -> tuple[PendingSum, PendingSum]:
        """The equation's two sides for one list of wires' points. H goes with L."""
        space, wires, base = self.tiles.space, self.qap.circuit.wires, secrets.randbelow(R)
        totals = PendingSum(group_of(name)), PendingSum(group_of(name))
        with space.scope():
            table, values = Powers.of(space, base, wires), None
            if fold := self.qap.folded_lists.get(name):
                fill_powers(space, values := space.take(SCALAR_BYTES * wires), base)
                for placement in fold.placements:
                    set_rows_at_powers(space, placement, "a", table, values)
                table = Powers.listed(space, values)

            def z(stretch: range) -> Buffer:
                return _part(values, stretch) if values else self._powers(base, stretch)

            if name == "l":
                self._sum_h(table, *totals)
            for lists, total in zip((self.plain, self.derived), totals, strict=True):
                self._add(lists[name], wires, z, total)
        return totals

    def _sum_h(self, z: Powers, plain: PendingSum, derived: PendingSum) -> None:
        space, n, v = self.tiles.space, self.qap.domain, secrets.randbelow(R)
        with space.scope():
            vector, over_n2 = self._linear_part(z), pow(n, -2, R)
            for stretch in self.tiles.stretches(self.derived["h"], 0, self.qap.rows):
                with space.scope():
                    combine(space, _part(vector, stretch), 1, self._powers(v, stretch), 1)
            combine(space, vector, over_n2, vector, 0)
            self.ntt.interpolate(space, vector)
            self._add(self.plain["h"], n, lambda _: vector, plain, bits=n.bit_length() - 1)
        self._add(self.derived["h"], self.qap.rows, lambda part: self._powers(v, part), derived)

    def _linear_part(self, z: Powers) -> Buffer:
        """α∘θ(B·z) + β∘θ(A·z) - θ(C·z), in the caller's scope."""
        space, qap = self.tiles.space, self.qap

        def theta(side: Side, factor: int) -> Buffer:
            values = space.filled(qap.vector_bytes)
            for placement in qap.placements:
                set_rows_at_powers(space, placement, side, z, values)
            self.ntt.differentiate(space, values)
            combine(space, values, factor * pow(qap.domain, -1, R), values, 0)
            return values

        if self.reference is None:
            return theta("c", -1)
        total = theta("a", RADIX)
        with space.scope():
            Shifts(space, qap, self.reference).cross(total, theta("b", RADIX))
        with space.scope():
            combine(space, total, 1, theta("c", 1), -1)
        return total

    def _add(
        self,
        source: PointList,
        count: int,
        scalars: Callable[[range], Buffer],
        total: PendingSum,
        bits: int | None = None,
    ) -> None:
        """With `bits`, the scalars are a whole vector in bit-reversed order."""
        qap, tiles, space = self.qap, self.tiles, self.tiles.space
        every = qap.domain + qap.rows + 2 * qap.circuit.wires * len(qap.own_queries)
        stretches = tiles.stretches(source, 0, count)

        def reversed_places(first: int, count: int) -> Buffer:
            picks = space.take(4 * count)
            space.device.launch("derive.list_reversed", count, picks, stretch.start + first, bits)
            return picks

        with closing(source.read_ahead(map(Runs.of, stretches))) as pieces:
            for stretch, piece in zip(stretches, pieces, strict=True):
                with space.scope():
                    bases = Bases(source.group, tiles.decoder.put(source, piece))
                    pick = None if bits is None else reversed_places
                    add_products(space, bases, [scalars(stretch)], [total], pick)
                self._points_done += len(stretch)
                tiles.report(self._points_done / every)

    def _powers(self, base: int, stretch: range) -> Buffer:
        out = self.tiles.space.take(SCALAR_BYTES * len(stretch))
        fill_powers(self.tiles.space, out, base, pow(base, stretch.start, R))
        return out


def _part(vector: Buffer, stretch: range) -> Buffer:
    return vector.part(SCALAR_BYTES * stretch.start, SCALAR_BYTES * len(stretch))
