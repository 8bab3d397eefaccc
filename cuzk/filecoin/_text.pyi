import numpy as np
from numpy.typing import NDArray

_Bytes = NDArray[np.uint8]

def fold_nodes(
    text: _Bytes, skeleton: _Bytes, nodes: _Bytes, max_depth: int, max_values: int
) -> tuple[int, int]:
    """Copy JSON to `skeleton`, with -n in place of the nth array of 32 bytes, which joins `nodes`.

    A long ASCII string without escapes becomes -offset.length, and the text's own negative numbers
    become {}. Returns the skeleton's length and the number of nodes; a length of 0 says to use the
    text itself. Raises ValueError past a limit.
    """

def decode_base64(text: str | _Bytes, output: _Bytes) -> int:
    """Decode either alphabet, padded or not, skipping white space. Returns the length."""
