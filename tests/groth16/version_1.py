"""Writes a derived key as release 0.2.0 did, from the trapdoor and with plain integers."""

import json
from itertools import accumulate, repeat
from operator import getitem

import xxhash

from cuzk.backends.points import G1, times
from cuzk.field import R, from_scalars
from cuzk.groth16.keyfile import domain_size
from tests.model import root_of_unity

HEAD_BYTES = 4096


def transform(values, root):
    if len(values) == 1:
        return values
    even, odd = (transform(values[half::2], root * root % R) for half in range(2))
    power, low, high = 1, [], []
    for x, y in zip(even, odd, strict=True):
        low.append((x + power * y) % R)
        high.append((x - power * y) % R)
        power = power * root % R
    return low + high


def terms(circuit, side):
    """Each row, wire and coefficient, with Groth16's row for each input."""
    for placement in circuit.placements:
        template = placement.template
        matrix, values = getattr(template, side), from_scalars(template.coefficients)
        starts, columns, indices = (each.tolist() for each in vars(matrix).values())
        instances = (placement.first_row, placement.first_wire, placement.ports)
        for first_row, first_wire, ports in zip(*(x.tolist() for x in instances), strict=True):
            wires = [*ports, *range(first_wire, first_wire + template.wires)]
            for row in range(template.rows):
                for at in range(starts[row], starts[row + 1]):
                    yield first_row + row, wires[columns[at]], values[indices[at]]
    if side == "a":
        yield from ((circuit.constraints + wire, wire, 1) for wire in range(circuit.inputs))


def lists(circuit, secret, shift):
    """The bytes of h and of l."""
    n = domain_size(circuit)
    inverse, over_n, over_delta = (pow(x, -1, R) for x in (root_of_unity(n), n, secret.delta))
    powers = [pow(secret.tau, k, R) for k in range(n)]
    lagrange = transform([x * over_n * over_delta for x in powers], inverse)
    first = (pow(secret.tau, n, R) - 1) * over_delta * over_n**2
    h = [first * x % R for x in powers[:-1]] + [0]
    g, k = transform(h, inverse), transform([k * x for k, x in enumerate(h)], inverse)
    wires = [0] * circuit.wires
    weights = {"a": (secret.beta, shift[1]), "b": (secret.alpha, shift[0]), "c": (1, -1)}
    for side, (plain, shifted) in weights.items():
        for row, wire, value in terms(circuit, side):
            private = wire >= circuit.inputs
            wires[wire] += value * (private * plain * lagrange[row] + shifted * k[row])
    return [spelled(each, secret.g1) for each in (g, wires)]


def spelled(scalars, base):
    """Each scalar·base, as the sum of one entry of a table for each of its bytes."""
    nothing, bases = times(0, base), [times(256**place, base) for place in range(32)]
    table = [list(accumulate(repeat(each, 255), initial=nothing)) for each in bases]
    digits = ((x % R).to_bytes(32, "little") for x in scalars)
    return b"".join(G1.to_file(sum(map(getitem, table, each), nothing)) for each in digits)


def version_1_file(key, name, circuit, secret, shift):
    """For lists of less than a checksum's block."""
    points = lists(circuit, secret, shift)
    checksums = [xxhash.xxh3_128_hexdigest(xxhash.xxh3_128_digest(each)) for each in points]
    facts = {"key": key, "circuit": name, "constraints": circuit.constraints}
    facts |= {"inputs": circuit.inputs, "wires": circuit.wires, "domain": domain_size(circuit)}
    facts |= {"shift": shift, "checksums": dict(zip("hl", checksums, strict=True))}
    head = f"cuzk derived key, version 1\n{json.dumps(facts)}\n".encode().ljust(HEAD_BYTES - 16)
    return b"".join([head, xxhash.xxh3_128_digest(head), *points])
