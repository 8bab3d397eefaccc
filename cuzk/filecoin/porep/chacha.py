"""ChaCha's key stream at any position, for many keys at once.

The graph needs the 8-round variant, which Python's cryptography libraries lack.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

Words = NDArray[np.uint32]


def chacha_blocks(keys: Words, counters: ArrayLike, nonce: bytes, rounds: int) -> Words:
    """RFC 8439's block function: 16 words for each key of 8 words, broadcast with the counters."""
    start = np.empty((*np.broadcast_shapes(keys.shape[:-1], np.shape(counters)), 16), np.uint32)
    start[..., :4] = np.frombuffer(b"expand 32-byte k", np.uint32)
    start[..., 4:12] = keys
    start[..., 12] = counters
    start[..., 13:] = np.frombuffer(nonce, np.uint32)
    a, b, c, d = np.split(start.copy(), 4, axis=-1)
    for number in range(rounds):
        for x, y, z, shift in ((a, b, d, 16), (c, d, b, 12), (a, b, d, 8), (c, d, b, 7)):
            x += y
            z ^= x
            z[...] = z << shift | z >> 32 - shift
        # Turning the rows makes columns of the diagonals, and back.
        turn = 1 if number % 2 else -1
        b, c, d = (np.roll(row, turn * i, axis=-1) for i, row in enumerate((b, c, d), 1))
    return np.concatenate([a, b, c, d], axis=-1) + start
