"""The constants of kernels/tensor_ntt.cu, as the matrices of bytes that tensor cores take."""

from collections.abc import Sequence

import numpy as np

from cuzk.backends.device import Bytes
from cuzk.field import R, to_scalars

MATRIX_BYTES = 48 * 32


def byte_matrices(constants: Sequence[int]) -> Bytes:
    """The ByteMatrix of kernels/field/spread.hpp for each constant.

    It has a row for each of a spread number's 48 bytes: that byte's weight times the constant.
    """
    weights = [_weight(share, byte) for share in range(4) for byte in range(12)]
    rows = to_scalars(constant * weight for constant in constants for weight in weights)
    # Lane 4g + t holds the rows of share t. A share of the result takes four products with tensor
    # cores, each of which gives two of its eight bytes, and g picks the share and one of the two.
    axes = "constant", "t", "word", "byte", "share", "product", "which"
    entries = rows.view(np.uint8).reshape(len(constants), 4, 3, 4, 4, 4, 2)
    order = "constant", "share", "which", "t", "product", "word", "byte"
    by_lane = entries.transpose([axes.index(name) for name in order]).reshape(-1, 32, 4, 3, 4)
    quads = by_lane[:, :, :2, :2], by_lane[:, :, 2:, :2], by_lane[:, :, :, 2]
    return np.stack([quad.reshape(-1, 32, 16) for quad in quads], axis=1)


def _weight(share: int, byte: int) -> int:
    weight: int = 256 ** (8 * share + byte)
    if byte == 11:  # The overflow's top byte only extends its sign: 255 there stands for -1.
        return -weight * pow(255, -1, R)
    return weight
