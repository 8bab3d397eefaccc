import numpy as np
from numpy.typing import NDArray

def poseidon(
    preimages: NDArray[np.uint64],
    digests: NDArray[np.uint64],
    schedule: NDArray[np.uint64],
    partial_rounds: int,
    threads: int,
    portable: bool = False,
) -> None:
    """Hash (n, arity, 4) into (n, 4). `portable` leaves AVX-512 unused.

    `schedule` has the constants in the order of their use, matrices by column.
    """

def permute_edges(edges: NDArray[np.int64], count: int, keys: list[int]) -> None:
    """In place, by a three-round Feistel network over the numbers below `count`."""
