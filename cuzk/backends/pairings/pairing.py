"""Products of many pairings. kernels/pairing.cu explains the method."""

from collections.abc import Sequence

import numpy as np

from cuzk.backends.device import Download
from cuzk.backends.pairings.gt import GT_BYTES, Gt
from cuzk.backends.pairings.vectors import Vector
from cuzk.backends.workspace import ALIGNMENT, Workspace

Factor = tuple[Vector, Vector]
"""⟨P, Q⟩, the product of e(P[i], Q[i]), for P in G1 and Q in G2."""

_STEPS, _RUN, _LINE_BYTES = 68, 8, 288
_LONGEST_SLICE = 2048


def pairing_products(space: Workspace, products: Sequence[Sequence[Factor]]) -> list[Gt]:
    """Multiplies each product's factors, and waits for them. All vectors have one length.

    Factors with the same vector in G2 share its lines.
    """
    factors = [factor for product in products for factor in product]
    [length] = {len(vector) for factor in factors for vector in factor}
    partners = list(dict.fromkeys(q for _, q in factors))
    rows, launch = len(factors) * _STEPS, space.device.launch

    def need(count: int) -> int:
        lines = len(partners) * _STEPS * count * _LINE_BYTES
        return lines + (2 * count // _RUN + 4) * rows * GT_BYTES + 8 * ALIGNMENT

    slices: list[Download] = []
    with space.scope():
        table = [(p.memory.address, partners.index(q)) for p, q in factors]
        left = space.put(np.array(table, np.uint64))
        right = space.put(np.array([q.memory.address for q in partners], np.uint64))
        most = _LONGEST_SLICE
        while most > 1 and need(min(most, length)) > space.free:
            most //= 2
        for first in range(0, length, most):
            count = min(most, length - first)
            with space.scope():
                lines = space.take(len(partners) * _STEPS * count * _LINE_BYTES)
                launch("pairing.trace_lines", len(partners) * count, right, first, count, lines)
                runs = -(-count // _RUN)
                values = space.take(rows * runs * GT_BYTES)
                launch("pairing.multiply_lines", rows * runs, left, first, count, lines, values)
                while runs > 1:
                    longer, count, runs = values, runs, -(-runs // _RUN)
                    values = space.take(rows * runs * GT_BYTES)
                    launch("pairing.multiply_runs", rows * runs, longer, count, values)
                slices.append(space.device.download(values))
            space.end_slice()

    steps = np.stack([each().reshape(len(factors), -1) for each in slices], axis=1)
    ends = np.cumsum([len(product) for product in products])
    return [Gt.from_steps(np.concatenate(own)) for own in np.split(steps, ends[:-1])]
