"""Checks a WindowPoSt or WinningPoSt request, and lays its sectors out in partitions."""

from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from cuzk.errors import InputError
from cuzk.filecoin.elements import Elements, Indices, equal, from_bytes, outside_field, to_hex
from cuzk.filecoin.hashes import poseidon_pair
from cuzk.filecoin.merkle import Tree
from cuzk.filecoin.openings import Paths, PostOpenings
from cuzk.filecoin.post.sectors import Sectors
from cuzk.filecoin.post.vanilla import (
    derive_challenges,
    masked,
    partition_rows,
    public_inputs,
    sector_layout,
)
from cuzk.filecoin.registry import CircuitSpec, Kind, ProofType, possible_types
from cuzk.filecoin.request import Request
from cuzk.filecoin.statement import Statement

_SAMPLED = 16
_SHARES, _LEAST_SHARE = 4, 256


class _Rules(NamedTuple):
    proof_type: ProofType
    randomness: bytes
    challenges: Indices


def check_post(request: Request, spec: CircuitSpec | None, threads: int | None) -> Statement:
    types = possible_types(request.kind, request.registered_proof, spec)
    if request.kind is Kind.WINNING and len(request.payloads) > 1:
        raise InputError(f"WinningPoSt takes one vanilla proof, not {len(request.payloads)}")
    spec = _likeliest_circuit(request.payloads, types)
    sectors = Sectors(request, spec)
    if not len(sectors.positions):
        raise sectors.error()
    records, tree = sectors.records, Tree.of_replica(spec)
    types = tuple(known for known in types if known.spec == spec)
    comm_r, comm_c, comm_r_last = (
        np.array(records[name]).reshape(-1, 4)
        for name in ("comm_r", "sectors.comm_c", "sectors.comm_r_last")
    )
    paths, roots = tree.read(records, "")[:, 0], comm_r_last[:, None]
    with _roots_meanwhile(tree, paths, threads or 1) as reached:
        for row, fault in records.faults().items():
            sectors.faults[sectors.positions[row]] = fault
        bound = equal(poseidon_pair(comm_c, comm_r_last, threads), comm_r)
        sectors.require(bound[:, None], "comm_r is not the hash of comm_c and comm_r_last")
        stated = records["root"][:, 0]
        sectors.require(equal(stated, roots), "challenge {}, root is not comm_r_last")
        rules = _matching_rules(types, request, sectors, paths.indices)
        sectors.require(
            equal(reached(), roots), "challenge {}, the path does not lead to comm_r_last"
        )
    _check_challenges(request, types, rules, sectors, paths.indices)
    if sectors.faults:
        raise sectors.error()

    proof_type, randomness, challenges = rules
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


@contextmanager
def _roots_meanwhile(tree: Tree, paths: Paths, threads: int) -> Iterator[Callable[[], Elements]]:
    """Behind the caller's own checks, which one thread does. In shares of the sectors, so that
    copying each level's nodes takes several threads too."""
    count = len(paths.indices)
    shares = min(_SHARES, threads, count // _LEAST_SHARE)
    if shares < 2:
        yield partial(tree.roots, paths, threads)
        return
    parts = [paths[count * i // shares : count * (i + 1) // shares] for i in range(shares)]
    with ThreadPoolExecutor(shares, "paths") as pool:
        roots = pool.map(lambda part: tree.roots(part, threads // shares), parts)
        yield lambda: np.concatenate(list(roots))


def _likeliest_circuit(blobs: tuple[bytes, ...], types: tuple[ProofType, ...]) -> CircuitSpec:
    """The size that most sectors have, so that the odd ones out get the blame."""
    specs, lengths = dict.fromkeys(known.spec for known in types), Counter(map(len, blobs))
    layouts = {spec: sector_layout(spec) for spec in specs}
    return max(specs, key=lambda s: (lengths[layouts[s].size], layouts[s].agreement(blobs[0])))


def _check_challenges(
    request: Request, types: tuple[ProofType, ...], rules: _Rules, sectors: Sectors, opened: Indices
) -> None:
    """A sector that is called bad may be declared faulty, so wrong public data is blamed first."""
    proof_type, randomness, challenges = rules
    right, sound = opened == challenges, sectors.sound_rows()
    astray = sound & ~right.all(axis=1)
    none_right = not right.all(axis=1).any() and right.mean() < 0.5
    # Before API 1.2 a sector's challenges depend on its place, which a nameless file obscures.
    by_place = proof_type.api_version < "1.2" and request.kind is Kind.WPOST
    settled = not by_place and right[np.array(sectors.positions) > 0].all(axis=1).any()
    if not astray.any() or (sectors.has_nameless and not settled):
        return

    family = possible_types(request.kind, None)
    others = tuple(known for known in family if known.spec == proof_type.spec) or types
    other, _, theirs = _matching_rules(others, request, sectors, opened)
    if (opened == theirs)[sound].all():
        raise sectors.error(
            f"{astray.sum()} of {len(request.payloads)} sectors are bad only if the registered "
            f"proof is {proof_type.number}: they are sound under {other.number}, {other.name}"
        )
    if none_right:
        assumed = "" if request.randomness else "; none was given, so zeros were taken"
        if request.randomness and randomness != request.randomness:
            assumed = "; its top two bits were cleared, as Lotus and Curio do"
        raise sectors.error(
            f"no sector opens the leaves that the randomness challenges under "
            f"{' or '.join(known.name for known in types)}: "
            f"the randomness or the registered proof is wrong{assumed}"
        )
    origin = "other randomness" + " or another list of sectors" * by_place
    sectors.require(
        right,
        "challenge {} opens another leaf than the randomness asks for, though its paths are "
        f"sound: it may have been made for {origin}",
    )


def _matching_rules(
    types: tuple[ProofType, ...], request: Request, sectors: Sectors, opened: Indices
) -> _Rules:
    """The API version and the randomness under which most opened leaves are the challenged ones.

    The reference library itself takes any field element as randomness, without masking it.
    """
    numbers, positions = sectors.records["sector_id"], np.array(sectors.positions)
    drawn = request.randomness or bytes(32)
    values = [masked(drawn), *[drawn] * (not outside_field(from_bytes(drawn)))]

    def challenges(known: ProofType, randomness: bytes, rows: slice) -> Indices:
        return derive_challenges(known, randomness, numbers[rows], positions[rows])

    some = slice(-_SAMPLED, None)
    best, randomness = max(
        product(types, dict.fromkeys(values)),
        key=lambda rules: np.count_nonzero(challenges(rules[0], rules[1], some) == opened[some]),
    )
    return _Rules(best, randomness, challenges(best, randomness, slice(None)))


def _by_slot(paths: Paths, spec: CircuitSpec) -> Paths:
    shape = (spec.sectors, spec.challenges)
    return Paths(
        paths.indices.reshape(shape),
        paths.leaves.reshape(*shape, 4),
        paths.siblings.reshape(*shape, -1, 4),
    )
