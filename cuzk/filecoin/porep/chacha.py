"""ChaCha's key stream at any position, for many keys at once.

The graph needs the 8-round variant, which Python's cryptography libraries lack.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

Words = NDArray[np.uint32]

_CACHED_BLOCKS = 4096


def chacha_blocks(keys: Words, counters: ArrayLike, nonce: bytes, rounds: int) -> Words:
    """RFC 8439's block function: 16 words for each key of 8 words, broadcast with the counters."""
    # Words come first, so that each operation runs along all the blocks.
    start = np.empty((16, *np.broadcast_shapes(keys.shape[:-1], np.shape(counters))), np.uint32)
    words = np.moveaxis(start, 0, -1)
    words[..., :4] = np.frombuffer(b"expand 32-byte k", np.uint32)
    words[..., 4:12] = keys
    words[..., 12] = counters
    words[..., 13:] = np.frombuffer(nonce, np.uint32)
    blocks = start.reshape(16, -1)
    for first in range(0, blocks.shape[1], _CACHED_BLOCKS):
        piece = blocks[:, first : first + _CACHED_BLOCKS]
        piece += _mixed(piece, rounds)
    return np.ascontiguousarray(words)


def _mixed(start: Words, rounds: int) -> Words:
    a, b, c, d = np.split(start.copy(), 4)
    for number in range(rounds):
        for x, y, z, shift in ((a, b, d, 16), (c, d, b, 12), (a, b, d, 8), (c, d, b, 7)):
            x += y
            z ^= x
            z[...] = z << shift | z >> 32 - shift
        # Turning the rows makes columns of the diagonals, and back.
        turn = 1 if number % 2 else -1
        b, c, d = (np.roll(row, turn * i, axis=0) for i, row in enumerate((b, c, d), 1))
    return np.concatenate([a, b, c, d])
