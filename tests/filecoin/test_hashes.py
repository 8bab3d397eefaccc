import hashlib
import random

import numpy as np
import pytest

from cuzk.circuit.poseidon import PARTIAL_ROUNDS, RANDOMNESS_TAG, merkle_tag, poseidon_constants
from cuzk.field import R, from_scalars, to_scalars
from cuzk.filecoin import _hashes, _text
from cuzk.filecoin.elements import outside_field
from cuzk.filecoin.hashes import _schedule, poseidon
from cuzk.filecoin.porep.chacha import chacha_blocks


def plain_poseidon(inputs, tag):
    """The paper's definition, with none of the optimised form's constants."""
    constants, state = poseidon_constants(len(inputs)), [tag, *inputs]
    for number, keys in enumerate(constants.round_keys):
        full = not 4 <= number < len(constants.round_keys) - 4
        state = [x + key for x, key in zip(state, keys, strict=True)]
        state = [pow(x, 5, R) if full or i == 0 else x for i, x in enumerate(state)]
        columns = zip(*constants.mds, strict=True)
        state = [sum(map(int.__mul__, state, column)) % R for column in columns]
    return state[1]


@pytest.mark.parametrize("portable", [False, True])
@pytest.mark.parametrize(
    ("arity", "tag"), [(2, merkle_tag(2)), (2, RANDOMNESS_TAG), (8, 255), (11, merkle_tag(11))]
)
def test_native_poseidon_is_the_plain_one(arity, tag, portable):
    rng = random.Random(arity)
    rows = [[edge] * arity for edge in (0, 1, R - 1)]
    rows += [[rng.randrange(R) for _ in range(arity)] for _ in range(8)]
    preimages = np.stack([to_scalars(row) for row in rows])
    digests = np.empty((len(rows), 4), np.uint64)
    _hashes.poseidon(preimages, digests, _schedule(arity, tag), PARTIAL_ROUNDS[arity], 2, portable)
    assert from_scalars(digests) == [plain_poseidon(row, tag) for row in rows]


@pytest.mark.parametrize("count", [0, 1, 8, 203])
def test_threads_and_batch_sizes_change_nothing(count):
    preimages = to_scalars(range(2 * count)).reshape(count, 2, 4)
    singly = [poseidon(row).tolist() for row in preimages]
    assert poseidon(preimages, threads=5).tolist() == singly


def test_native_code_refuses_arrays_that_do_not_fit():
    preimages, digests = np.zeros((3, 2, 4), np.uint64), np.zeros((3, 4), np.uint64)
    schedule = _schedule(2, 3)
    for arguments in [
        (preimages, digests[:2], schedule, 55),
        (preimages, digests, schedule[:-1], 55),
        (preimages, digests, schedule, 55 + 2**63),
        (np.zeros((3, 12, 4), np.uint64), digests, schedule, 55),
    ]:
        with pytest.raises(ValueError, match="do not fit"):
            _hashes.poseidon(*arguments, 1)
    text, short, long = np.frombuffer(b"1" * 100, np.uint8), np.zeros(9, "u1"), np.zeros(999, "u1")
    for call in (
        lambda: _text.decode_base64(text, short),
        lambda: _text.fold_nodes(text, short, long, 9, 9),
        lambda: _text.fold_nodes(text, long, short, 9, 9),
    ):
        with pytest.raises(ValueError, match="too short"):
            call()


def test_the_field_ends_just_below_r():
    values = [0, R - 1, R - 2**64, R - 2**192 + 2**130, R, R + 1, R + 2**64 - 1, 2**256 - 1]
    raw = b"".join(value.to_bytes(32, "little") for value in values)
    found = outside_field(np.frombuffer(raw, np.uint64).reshape(-1, 4))
    assert found.tolist() == [value >= R for value in values]


def test_chacha_gives_the_block_of_rfc_8439():
    key, nonce = (
        np.frombuffer(bytes(range(32)), np.uint32),
        bytes.fromhex("000000090000004a00000000"),
    )
    block = chacha_blocks(key, [1], nonce, rounds=20)
    assert block.tobytes().hex().startswith("10f1e7e4d13b5915500fdd1fa32071c4")


@pytest.mark.parametrize(("count", "half"), [(512, 32), (1024, 32), (2**33, 2**17), (2**34, 2**17)])
def test_edges_are_permuted_by_a_feistel_network_of_blake2b(count, half):
    keys = [3, 2**63 + 5, 0x0123456789ABCDEF]

    def plain(edge):
        left, right = divmod(edge, half)
        for key in keys:
            digest = hashlib.blake2b(right.to_bytes(8) + key.to_bytes(8)).digest()
            left, right = right, left ^ int.from_bytes(digest[:8]) % half
        return edge if (edge := left * half + right) < count else plain(edge)

    edges = np.array([0, count - 1, *np.random.default_rng(0).integers(count, size=200)])
    expected = list(map(plain, edges.tolist()))
    _hashes.permute_edges(edges, count, keys)
    assert edges.tolist() == expected
    for outside in -1, count:
        with pytest.raises(ValueError, match="out of range"):
            _hashes.permute_edges(np.array([outside]), count, keys)
