"""The specification: BLS12-381 and Groth16's sums in textbook form, on integers alone."""

from dataclasses import dataclass

R = 0x73EDA753299D7D483339D80809A1D80553BDA402FFFE5BFEFFFFFFFF00000001
X = -0xD201000000010000
P = (X - 1) ** 2 * R // 3 + X


@dataclass(frozen=True)
class Fp2:
    """c0 + c1·u with u² = -1. G1's coordinates are those with c1 = 0."""

    c0: int
    c1: int = 0

    def __add__(self, other):
        return Fp2((self.c0 + other.c0) % P, (self.c1 + other.c1) % P)

    def __sub__(self, other):
        return Fp2((self.c0 - other.c0) % P, (self.c1 - other.c1) % P)

    def __mul__(self, other):
        real = self.c0 * other.c0 - self.c1 * other.c1
        return Fp2(real % P, (self.c0 * other.c1 + self.c1 * other.c0) % P)

    def __truediv__(self, other):
        scale = pow(other.c0**2 + other.c1**2, -1, P)
        return self * Fp2(other.c0 * scale, -other.c1 * scale)


INFINITY = None


def negate(point):
    return point and (point[0], Fp2(0) - point[1])


def add(p, q):
    if p is INFINITY or q is INFINITY:
        return p or q
    if p == negate(q):
        return INFINITY
    (x1, y1), (x2, y2) = p, q
    slope = Fp2(3) * x1 * x1 / (y1 + y1) if p == q else (y2 - y1) / (x2 - x1)
    x3 = slope * slope - x1 - x2
    return x3, slope * (x1 - x3) - y1


def multiply(scalar, point):
    total = INFINITY
    for bit in bin(scalar % R)[2:]:
        total = add(add(total, total), point if bit == "1" else INFINITY)
    return total


def msm(scalars, points):
    total = INFINITY
    for scalar, point in zip(scalars, points, strict=True):
        total = add(total, multiply(scalar, point))
    return total


def decode(data):
    """A point as a key file spells it."""
    parts = [int.from_bytes(data[at : at + 48]) for at in range(0, len(data), 48)]
    if len(parts) == 2:
        return Fp2(parts[0]), Fp2(parts[1])
    return Fp2(parts[1], parts[0]), Fp2(parts[3], parts[2])


def encode(point, size):
    if point is INFINITY:
        return b"\x40".ljust(size, b"\0")
    x, y = point
    parts = (x.c0, y.c0) if size == 96 else (x.c1, x.c0, y.c1, y.c0)
    return b"".join(part.to_bytes(48) for part in parts)


def root_of_unity(order):
    return pow(7, (R - 1) // order, R)


def evaluate(coefficients, x):
    total = 0
    for coefficient in reversed(coefficients):
        total = (total * x + coefficient) % R
    return total


def bit_reversed(values):
    bits = len(values).bit_length() - 1
    return [values[int(f"{i:0{bits}b}"[::-1], 2)] for i in range(len(values))]


def interpolate(values):
    """The coefficients of the polynomial with these values on the domain."""
    n = len(values)
    root = pow(root_of_unity(n), -1, R)
    return [evaluate(values, pow(root, i, R)) * pow(n, -1, R) % R for i in range(n)]


def quotient(a, b, c):
    """(a·b - c) / (X^n - 1) by long division, from the three's values on the domain."""
    n = len(a)
    a, b, c = map(interpolate, (a, b, c))
    remainder = [-value for value in c] + [0] * n
    for i in range(n):
        for j in range(n):
            remainder[i + j] += a[i] * b[j]
    h = [value % R for value in remainder[n:]]
    assert all((low + high) % R == 0 for low, high in zip(remainder, h, strict=False))
    return h
