"""A point x·G is modelled by x."""

import random

import numpy as np
import pytest
from py_arkworks_bls12381 import G1Point

from cuzk.backends import _cpu
from cuzk.backends import point_vectors as vectors
from cuzk.backends.ntt import root_of_unity
from cuzk.backends.point_columns import PointColumns
from cuzk.backends.points import G1, times
from cuzk.backends.workspace import Workspace
from cuzk.circuit.system import Matrix, Template
from cuzk.field import R, to_scalars
from tests.backends.test_vector_kernels import BothWays

LAMBDA = 0xD201000000010000**2 - 1


def spelled(logs):
    return b"".join(G1.to_file(times(x, G1Point())) for x in logs)


def affine(space, logs):
    points = space.put(np.frombuffer(spelled(logs), np.uint8))
    space.device.launch("g1.decode_points", len(logs), points, points, space.filled(8), 0)
    return points


def sums(space, logs):
    out = space.take(vectors.SUM_BYTES * len(logs))
    vectors.spread(space, affine(space, logs), out)
    return out


def fetched(space, points, *layout):
    return space.device.download(vectors.encoded(space, points, *layout))().tobytes()


def test_scaling_agrees_with_the_pairing_library(space):
    rng = random.Random(0)
    digits = [a + b * LAMBDA for a in range(8) for b in range(8)]
    edges = [R - x for x in digits[1:]] + [LAMBDA - 1, LAMBDA**2 - 1, 2**64 - 1, 2**128, 2**254]
    scalars = digits + edges + [rng.randrange(R) for _ in range(40)]
    logs = [rng.randrange(R) for _ in scalars[1:]] + [0]
    points = sums(space, logs)
    for _ in range(2):  # The second time, no point is affine.
        vectors.scale(space, points, space.put(to_scalars(scalars)))
    assert fetched(space, points) == spelled(x * k * k for x, k in zip(logs, scalars, strict=True))


@pytest.mark.skipif(not _cpu.vector_kernels(), reason="needs AVX-512 IFMA")
def test_the_vector_kernels_leave_the_same_bytes():
    device = BothWays(1 << 20)
    space = Workspace(device, device.arena)
    test_scaling_agrees_with_the_pairing_library(space)
    test_columns_are_transformed(space, 4, -1)
    assert device.compared >= {"scale_rows", "turn_rows"}


@pytest.mark.parametrize(("bits", "sign"), [(0, -1), (1, -1), (2, -1), (3, -1), (6, -1), (5, 1)])
def test_columns_are_transformed(space, bits, sign):
    rng, rows, root = random.Random(bits), range(2**bits), pow(root_of_unity(bits), sign, R)
    # Equal points double and cancel in the butterflies.
    columns = [rng.randrange(R) for _ in rows], [5 for _ in rows], [k % 3 for k in rows]
    points = sums(space, [column[k] for k in rows for column in columns])
    vectors.transform_columns(space, points, bits, sign)
    assert fetched(space, points, bits, True) == spelled(
        sum(pow(root, i * k, R) * column[k] for k in rows) for column in columns for i in rows
    )


def test_columns_of_any_length_are_summed(space):
    rng, rows, instances = random.Random(0), 1100, 2
    values = [1, R - 1, 2, R - 2, 2**200, rng.randrange(R)]
    dense = np.zeros((rows, 4), np.uint32)  # An index into the values, plus one.
    dense[:, 0] = [rng.randrange(1, 3) for _ in range(rows)]
    dense[:33, 1] = [rng.randrange(1, 7) for _ in range(33)]
    dense[7, 3] = 5
    starts = np.append(0, np.count_nonzero(dense, axis=1).cumsum()).astype(np.uint32)
    matrix = Matrix(starts, dense.nonzero()[1].astype(np.uint32), dense[dense > 0] - 1)
    template = Template("any", 0, 4, rows, matrix, matrix, matrix, to_scalars(values))
    logs = [[rng.randrange(16) for _ in range(rows)] for _ in range(instances)]

    columns = PointColumns(template, "a", range(4))
    found = columns.sum(space, affine(space, [x for each in logs for x in each]))
    assert fetched(space, found) == spelled(
        sum([0, *values][index] * x for index, x in zip(column, each, strict=True))
        for column in dense.T
        for each in logs
    )
