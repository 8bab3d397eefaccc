"""Poseidon and SHA-256 over arrays of preimages, for checking inputs and making samples."""

import hashlib
from functools import cache

import numpy as np

from cuzk.circuit.poseidon import FULL_ROUNDS, PARTIAL_ROUNDS, merkle_tag, poseidon_constants
from cuzk.field import Scalars, to_scalars
from cuzk.filecoin import _hashes
from cuzk.filecoin.elements import Elements, truncate
from cuzk.host import usable_threads


def poseidon(preimages: Elements, threads: int | None = None, tag: int | None = None) -> Elements:
    """Hash along the axis before the limbs. The tag is the Merkle trees' unless given."""
    arity = preimages.shape[-2]
    rows = np.ascontiguousarray(preimages).reshape(-1, arity, 4)
    digests = np.empty((len(rows), 4), np.uint64)
    schedule = _schedule(arity, merkle_tag(arity) if tag is None else tag)
    _hashes.poseidon(rows, digests, schedule, PARTIAL_ROUNDS[arity], threads or usable_threads())
    return digests.reshape(*preimages.shape[:-2], 4)


def poseidon_pair(
    left: Elements, right: Elements, threads: int | None = None, tag: int | None = None
) -> Elements:
    return poseidon(np.stack(np.broadcast_arrays(left, right), axis=-2), threads, tag)


def sha256(preimages: Elements) -> Elements:
    """Hash along the axis before the limbs, and cut each digest to a field element."""
    data, size = preimages.tobytes(), 32 * preimages.shape[-2]
    digests = [hashlib.sha256(data[at : at + size]).digest() for at in range(0, len(data), size)]
    return truncate(np.frombuffer(b"".join(digests), np.uint64).reshape(*preimages.shape[:-2], 4))


@cache
def _schedule(arity: int, tag: int) -> Scalars:
    constants = poseidon_constants(arity)
    values = [constants.first_keys[0] + tag, *constants.first_keys[1:]]
    for number, keys in enumerate(constants.full_keys, 1):
        before_partial = number == FULL_ROUNDS // 2
        matrix = constants.pre_sparse if before_partial else constants.mds
        values += keys
        values += (entry for column in zip(*matrix, strict=True) for entry in column)
        if before_partial:
            for key, sparse in zip(constants.partial_keys, constants.sparse, strict=True):
                values += (key, *sparse.column, *sparse.row)
    return to_scalars(values + [row[1] for row in constants.mds])
