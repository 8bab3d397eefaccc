"""Groth16 proofs on a device, and finding the false ones, any of which would spoil an aggregate."""

import secrets
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cuzk.backends.pairings.pairing import pairing_products
from cuzk.backends.pairings.vectors import (
    Vector,
    at_infinity,
    decompress,
    outside_subgroup,
    scale,
    weighted_sum,
)
from cuzk.backends.points import G1, G2
from cuzk.backends.workspace import Workspace
from cuzk.curve import FP_BYTES, PROOF_BYTES
from cuzk.field import Scalars
from cuzk.groth16.verify import DecodedKey
from cuzk.snarkpack.aggregate import padded_count
from cuzk.snarkpack.verify import groth16_side

_WEIGHT_BITS = 128


class Proofs(NamedTuple):
    a: Vector
    b: Vector
    c: Vector


def decode(space: Workspace, data: bytes) -> Proofs:
    """In the caller's scope, and padded. What is no point of the curve becomes infinity."""
    rows = np.frombuffer(data, np.uint8).reshape(-1, PROOF_BYTES)
    rows = np.pad(rows, ((0, padded_count(len(rows)) - len(rows)), (0, 0)), "edge")
    parts = np.split(rows, [FP_BYTES, PROOF_BYTES - FP_BYTES], axis=1)
    return Proofs(*(decompress(space, *each) for each in zip((G1, G2, G1), parts, strict=True)))


def find_suspects(
    space: Workspace, key: DecodedKey, proofs: Proofs, inputs: Scalars, group: int
) -> list[int]:
    """Which groups of `group` proofs fail a joint check. `inputs` has a row for each proof."""
    malformed = np.zeros(len(inputs), bool)
    for vector in (each[: len(inputs)] for each in proofs):
        malformed |= at_infinity(space, vector) | outside_subgroup(space, vector)

    def holds(part: slice) -> bool:
        """One random combination of these proofs' equations."""
        if malformed[part].any():
            return False
        weights = [secrets.randbits(_WEIGHT_BITS) for _ in inputs[part]]
        with space.scope():
            [a] = scale(space, [proofs.a[part]], weights)
            c = weighted_sum(space, proofs.c[part], weights)
            [paired] = pairing_products(space, [[(a, proofs.b[part])]])
        return paired == groth16_side(key, inputs[part], weights, c.result())

    def search(first: int, end: int) -> Iterator[int]:
        if holds(slice(first * group, end * group)):
            return
        if end - first == 1:
            yield first
        else:
            yield from search(first, middle := (first + end) // 2)
            yield from search(middle, end)

    return list(search(0, len(inputs) // group))
