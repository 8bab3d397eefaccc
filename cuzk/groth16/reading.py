"""Reading a key file at the disk's speed, without making a device wait on a slow disk."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from itertools import pairwise
from pathlib import Path

import numpy as np

from cuzk.backends.device import Bytes
from cuzk.errors import KeyFileError

_READERS = 8
_POLL_SECONDS = 0.05
_PATIENCE_SECONDS = 300


def read_ahead(
    path: Path, offsets: Sequence[int], while_waiting: Callable[[], None]
) -> Iterator[Bytes]:
    """The bytes between each two offsets, read by several threads. Each piece's memory is reused
    once the next is asked for."""
    spans = list(pairwise(offsets))
    longest = max((end - start for start, end in spans), default=0)
    buffers = [np.empty(longest, np.uint8) for _ in spans[:_READERS]]

    def read(index: int) -> Bytes:
        start, end = spans[index]
        piece = buffers[index % _READERS][: end - start]
        if os.preadv(source.fileno(), [piece.data], start) != len(piece):
            raise KeyFileError(f"{path} was cut short while it was being read")
        return piece

    def arrival(piece: Future[Bytes]) -> Bytes:
        for _ in range(round(_PATIENCE_SECONDS / _POLL_SECONDS)):
            if wait([piece], _POLL_SECONDS).done:
                return piece.result()
            while_waiting()
        raise KeyFileError(f"cannot read the key {path}: no answer in {_PATIENCE_SECONDS:g} s")

    pool = ThreadPoolExecutor(_READERS, "key")
    try:
        with path.open("rb") as source:
            reads = deque(pool.submit(read, index) for index in range(len(buffers)))
            for index in range(len(spans)):
                yield arrival(reads.popleft())
                if index + _READERS < len(spans):
                    reads.append(pool.submit(read, index + _READERS))
    except OSError as error:
        raise KeyFileError(f"cannot read the key {path}: {error.strerror}") from None
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
