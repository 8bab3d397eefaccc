"""A multiplication that costs one product in Fp: (x, y) -> (βx, y) multiplies a point by λ.

Both β and λ are cube roots of one (Gallant, Lambert and Vanstone, 2001). λ has only 128 bits, so
any scalar is a + b·λ for two halves of that length.
"""

from functools import cache

from py_arkworks_bls12381 import G1Point, G2Point

from cuzk.backends.points import G1, Group, times
from cuzk.curve import FP_BYTES
from cuzk.field import P, R

CURVE_SEED = 0xD201000000010000
LAMBDA = CURVE_SEED**2 - 1
HALF_BITS = 128


@cache
def beta(group: Group, power: int = 1) -> bytes:
    """The factor of x that multiplies the group's points by λ^power, as the kernels take it."""
    generator = G1Point() if group is G1 else G2Point()
    encodings = (group.to_file(times(k, generator)) for k in (1, pow(LAMBDA, power, R)))
    x, image = (int.from_bytes(each[:FP_BYTES]) for each in encodings)
    in_montgomery_form: int = image * pow(x, -1, P) * 256**FP_BYTES % P
    return in_montgomery_form.to_bytes(FP_BYTES, "little")
