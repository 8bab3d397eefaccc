"""The GPU's 32-bit field arithmetic, compiled for the host so that it is tested without a card."""

import os
import random
import subprocess

from cuzk.backends.cuda.compiler import KERNELS
from tests.model import P, R

PROGRAM = """
#include <cstdio>
#include "field/inverse.hpp"
#include "field/multiplier.hpp"
using namespace cuzk;

template <class F> void put(F x) { std::fwrite(&x, sizeof x, 1, stdout); }
template <class F> void answer(F a, F b) { put(a + b), put(a - b), put(a * b), put(a.square()); }

int main() {
  struct { Fr a, b; Fp c, d; } in;
  while (std::fread(&in, sizeof in, 1, stdin))
    answer(in.a, in.b), answer(in.c, in.d), put(inverse(in.c)),
        put(Multiplier::of(in.a).times(in.b));
}
"""


def operands(prime):
    chance = random.Random(prime)
    edges = [0, 1, 2, prime - 1, prime - 2, prime // 2, 2**32 - 1, 2**32, 2**224 - 1]
    values = edges + [chance.randrange(prime) for _ in range(9)]
    return [(a, b) for a in values for b in values]


def answers(a, b, prime, size):
    over_radix = pow(256, -size, prime)
    results = a + b, a - b, a * b * over_radix, a * a * over_radix
    return b"".join((result % prime).to_bytes(size, "little") for result in results)


def test_the_gpu_s_formulas_agree_with_integers(tmp_path):
    program, compiler = tmp_path / "field", os.environ.get("CXX", "c++")
    flags = ["-std=c++17", "-O1", "-DCUZK_GPU_LIMBS", f"-I{KERNELS}", "-xc++", "-", "-o", program]
    subprocess.run([compiler, *flags], input=PROGRAM.encode(), check=True)

    given = expected = b""
    for (a, b), (c, d) in zip(operands(R), operands(P), strict=True):
        given += b"".join(x.to_bytes(n, "little") for x, n in ((a, 32), (b, 32), (c, 48), (d, 48)))
        inverse = pow(c, -1, P) * 2**768 % P if c else 0
        expected += answers(a, b, R, 32) + answers(c, d, P, 48) + inverse.to_bytes(48, "little")
        expected += (a * b * pow(2, -256, R) % R).to_bytes(32, "little")
    assert subprocess.run(program, input=given, capture_output=True, check=True).stdout == expected
