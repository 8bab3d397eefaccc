"""Checks a WindowPoSt or WinningPoSt request, and lays its sectors out in partitions."""

from collections import Counter
from itertools import product

import numpy as np

from cuzk.errors import InputError
from cuzk.filecoin.checked import Statement
from cuzk.filecoin.elements import Indices, Mask, equal, from_bytes, outside_field, to_hex
from cuzk.filecoin.hashes import poseidon_pair
from cuzk.filecoin.layout import Records
from cuzk.filecoin.merkle import Tree
from cuzk.filecoin.openings import Paths, PostOpenings
from cuzk.filecoin.post.vanilla import (
    derive_challenges,
    masked,
    partition_rows,
    public_inputs,
    sector_layout,
)
from cuzk.filecoin.registry import CircuitSpec, Kind, ProofType, possible_types
from cuzk.filecoin.request import Request
from cuzk.filecoin.wrapping import bincode_family

_FAULTS_EXPLAINED = 8
_SAMPLED = 16


def check_post(request: Request, spec: CircuitSpec | None, threads: int | None) -> Statement:
    types = possible_types(request.kind, request.registered_proof, spec)
    if request.kind is Kind.WINNING and len(request.payloads) > 1:
        raise InputError(f"WinningPoSt takes one vanilla proof, not {len(request.payloads)}")
    spec = _likeliest_circuit(request.payloads, types)
    sectors = _Sectors(request, spec)
    if not len(sectors.positions):
        raise sectors.error()
    records, tree = sectors.records, Tree.of_replica(spec)
    for row, fault in records.faults().items():
        sectors.faults[sectors.positions[row]] = fault

    paths = tree.read(records, "")[:, 0]
    types = tuple(known for known in types if known.spec == spec)
    drawn = request.randomness or bytes(32)
    proof_type, randomness, challenges = _matching_rules(types, drawn, sectors, paths.indices)
    right = paths.indices == challenges
    if not sectors.faults and not right.all(axis=1).any() and right.mean() < 0.5:
        assumed = "" if request.randomness else "; none was given, so zeros were taken"
        if randomness != drawn:
            assumed = "; its top two bits were cleared, as Lotus and Curio do"
        raise InputError(
            f"no sector opens the leaves that the randomness challenges under "
            f"{' or '.join(known.name for known in types)}: "
            f"the randomness or the registered proof is wrong{assumed}"
        )
    sectors.require(right, "challenge {} opens another leaf than the randomness asks for")

    comm_r, comm_c, comm_r_last = (
        np.array(records[name]).reshape(-1, 4)
        for name in ("comm_r", "sectors.comm_c", "sectors.comm_r_last")
    )
    bound = equal(poseidon_pair(comm_c, comm_r_last, threads), comm_r)
    sectors.require(bound[:, None], "comm_r is not the hash of comm_c and comm_r_last")
    roots = comm_r_last[:, None]
    sectors.require(equal(records["root"][:, 0], roots), "challenge {}, root is not comm_r_last")
    reached = equal(tree.roots(paths, threads), roots)
    sectors.require(reached, "challenge {}, the path does not lead to comm_r_last")
    if sectors.faults:
        raise sectors.error()

    if request.kind is Kind.WINNING:
        slots = np.zeros(spec.sectors, np.int64)
        whole = PostOpenings(
            comm_r[slots], comm_c[slots], comm_r_last[slots], _by_slot(paths, spec)
        )
        partitions = [whole]
    else:
        partitions = [
            PostOpenings(comm_r[rows], comm_c[rows], comm_r_last[rows], paths[rows])
            for rows in partition_rows(len(comm_r), spec.sectors)
        ]
    inputs = public_inputs(spec, comm_r, challenges)
    listed = zip(sectors.numbers, comm_r, strict=True)
    claims = {
        "randomness": randomness.hex(),
        "sectors": [{"sector_number": number, "comm_r": to_hex(value)} for number, value in listed],
    }
    number = sectors.numbers[0] if request.kind is Kind.WINNING else None
    return Statement(proof_type, request.miner_id, number, claims, inputs, partitions)


class _Sectors:
    """A request's sectors in ascending order, and the first fault of each."""

    def __init__(self, request: Request, spec: CircuitSpec) -> None:
        self._request, self._layout = request, sector_layout(spec)
        numbers = [int.from_bytes(blob[:8], "little") for blob in request.payloads]
        self._order = sorted(range(len(numbers)), key=numbers.__getitem__)
        self.numbers = [numbers[i] for i in self._order]
        self._blobs = [request.payloads[i] for i in self._order]
        self.faults: dict[int, str] = {}
        """By position. A misfit's fault is empty until it is explained."""
        for position, blob in enumerate(self._blobs):
            if len(blob) != self._layout.size:
                self.faults[position] = ""
            elif position and self.numbers[position - 1] == self.numbers[position]:
                earlier = request.source(self._order[position - 1])
                self.faults[position] = f"it is given twice, also in {earlier}"
        self.positions = [i for i in range(len(numbers)) if i not in self.faults]
        """Of the records' rows."""
        self.records = Records.join(self._layout, [self._blobs[i] for i in self.positions])

    def require(self, good: Mask, fault: str) -> None:
        """`good` has a row for each record. The first bad column is filled into `fault`."""
        for row in np.flatnonzero(~good.all(axis=1)):
            self.faults.setdefault(self.positions[row], fault.format(good[row].argmin()))

    def error(self) -> InputError:
        bad, details = sorted(self.faults), []
        for position in bad[:_FAULTS_EXPLAINED]:
            fault = self.faults[position] or self._misfit(position)
            source = self._request.source(self._order[position])
            details.append(f"sector {self._number(position)} ({source}): {fault}")
        if rest := bad[_FAULTS_EXPLAINED:]:
            details.append(f"also sectors {', '.join(map(self._number, rest))}")
        count = (
            f"{len(bad)} of {len(self.numbers)} sectors {'is' if len(bad) == 1 else 'are'} bad: "
        )
        return InputError((count if len(self.numbers) > 1 else "") + "; ".join(details))

    def _is_sector(self, position: int) -> bool:
        """Any other file's first bytes are no sector number, and its lengths are noise."""
        blob = self._blobs[position]
        return len(blob) == self._layout.size or bincode_family(blob) == "PoSt"

    def _misfit(self, position: int) -> str:
        if self._is_sector(position):
            return self._layout.misfit(self._blobs[position])
        return "it is not a PoSt vanilla proof, or is cut short at its very start"

    def _number(self, position: int) -> str:
        return str(self.numbers[position]) if self._is_sector(position) else "?"


def _likeliest_circuit(blobs: tuple[bytes, ...], types: tuple[ProofType, ...]) -> CircuitSpec:
    """The size that most sectors have, so that the odd ones out get the blame."""
    specs, lengths = dict.fromkeys(known.spec for known in types), Counter(map(len, blobs))
    layouts = {spec: sector_layout(spec) for spec in specs}
    return max(specs, key=lambda s: (lengths[layouts[s].size], layouts[s].agreement(blobs[0])))


def _matching_rules(
    types: tuple[ProofType, ...], drawn: bytes, sectors: _Sectors, opened: Indices
) -> tuple[ProofType, bytes, Indices]:
    """The API version and the randomness under which most opened leaves are the challenged ones.

    The reference library itself takes any field element as randomness, without masking it.
    """
    numbers, positions = sectors.records["sector_id"], np.array(sectors.positions)
    values = [masked(drawn), *[drawn] * (not outside_field(from_bytes(drawn)))]

    def challenges(known: ProofType, randomness: bytes, rows: slice) -> Indices:
        return derive_challenges(known, randomness, numbers[rows], positions[rows])

    some = slice(-_SAMPLED, None)
    best, randomness = max(
        product(types, dict.fromkeys(values)),
        key=lambda rules: np.count_nonzero(challenges(rules[0], rules[1], some) == opened[some]),
    )
    return best, randomness, challenges(best, randomness, slice(None))


def _by_slot(paths: Paths, spec: CircuitSpec) -> Paths:
    shape = (spec.sectors, spec.challenges)
    return Paths(
        paths.indices.reshape(shape),
        paths.leaves.reshape(*shape, 4),
        paths.siblings.reshape(*shape, -1, 4),
    )
