"""Witness programs against Python's integers, on both kinds of arithmetic."""

import hashlib
import random
from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from cuzk.circuit.fingerprint import first_unsatisfied_row, witness_fingerprint
from cuzk.circuit.gadgets.boolean import both, choose, either, majority, witness_bits, xor
from cuzk.circuit.gadgets.merkle import insert, select
from cuzk.circuit.gadgets.number import allocate, equal, multiply, pack, public, unpack
from cuzk.circuit.gadgets.poseidon import poseidon_node
from cuzk.circuit.gadgets.sha256 import sha256, sha256_node
from cuzk.circuit.layout import Layout, template
from cuzk.circuit.poseidon import poseidon_constants
from cuzk.circuit.program import MAX_TERMS, NO_REGISTER, Op
from cuzk.circuit.synthesis import Synthesizer, low_bits
from cuzk.circuit.wires import ONE, ZERO, dot
from cuzk.field import R, from_scalars, to_scalars

EDGES = [0, 1, 2, R - 1, R - 2, R // 2, 2**52 - 1, 2**64, 2**208 - 1, 2**254 - 1, 2**254]

either_arithmetic = pytest.mark.parametrize("portable", [False, True], ids=["best", "portable"])


def check(gadget, expected, *, numbers=None, bits=None, portable=False, threads=3):
    """Lay the gadget out once for each row of `expected`, and require those results."""
    cs = Layout()
    with cs.repeat(len(expected)):
        arguments = [cs.given("numbers", len(numbers[0]))] if numbers else []
        arguments += [witness_bits(cs, "bits", len(bits[0]))] if bits else []
        for result in gadget(cs, *arguments):
            equal(cs, result, cs.input())
    synthesizer = Synthesizer(cs.finish())
    witness = {
        "numbers": to_scalars(x for row in numbers or [] for x in row),
        "bits": np.array(bits or [], bool),
    }
    inputs = [x for row in expected for x in row]
    assignment = synthesizer.run(inputs, witness, threads, portable=portable)
    assert first_unsatisfied_row(synthesizer.circuit, assignment) is None
    assert max(int.from_bytes(x.tobytes(), "little") for x in assignment.elements) < R
    assert not (assignment.bits & synthesizer.circuit.field_mask).any()


@either_arithmetic
def test_products_at_the_edges(portable):
    @template
    def products(cs, x, y):
        return [multiply(cs, x, y), multiply(cs, x, y, R - 1), multiply(cs, x - y, 3 * y + 5)]

    pairs = list(product(EDGES, EDGES))
    expected = [[x * y, x * y - 1, (x - y) * (3 * y + 5)] for x, y in pairs]
    check(lambda cs, xy: products(cs, *xy), expected, numbers=pairs, portable=portable)


@either_arithmetic
def test_longest_sums(portable):
    rng = random.Random(1)
    # These become the largest multipliers in each arithmetic's Montgomery form.
    factors = [[-pow(2, -radix, R) % R] * MAX_TERMS for radix in (0, 260, 320)]
    factors.append([rng.randrange(R) for _ in range(MAX_TERMS)])
    rows = [[x] * MAX_TERMS for x in EDGES]
    rows += [[rng.choice([R - 1, rng.randrange(R)]) for _ in range(MAX_TERMS)] for _ in range(200)]

    @template
    def sums(cs, xs):
        return [allocate(cs, dot(row, xs) - 1) for row in factors]

    expected = [[sum(map(int.__mul__, row, xs)) - 1 for row in factors] for xs in rows]
    check(sums, expected, numbers=rows, portable=portable)


@either_arithmetic
def test_bits_of_numbers(portable):
    def halves(cs, numbers):
        bits = unpack(cs, *numbers)
        return pack(cs, bits[:254]), pack(cs, [~bits[254], ONE, ZERO, bits[0]])

    expected = [[x % 2**254, (1 - (x >> 254)) + 2 + 8 * (x & 1)] for x in EDGES]
    check(halves, expected, numbers=[[x] for x in EDGES], portable=portable)


@pytest.mark.parametrize(
    ("gate", "model"),
    [
        (lambda cs, a, b, _: xor(cs, a, b), lambda a, b, _: a ^ b),
        (lambda cs, a, b, _: both(cs, a, b), lambda a, b, _: a & b),
        (lambda cs, a, b, _: either(cs, a, b), lambda a, b, _: a | b),
        (choose, lambda e, f, g: f if e else g),
        (majority, lambda a, b, c: int(a + b + c > 1)),
    ],
)
def test_gates_with_every_mix_of_constants_and_complements(gate, model):
    @template
    def gates(cs, bits):
        mixes = product(*([ZERO, ONE, bit, ~bit] for bit in bits))
        return [pack(cs, [gate(cs, *mix)]) for mix in mixes]

    rows = list(product([0, 1], repeat=3))
    expected = [[model(*mix) for mix in product(*([0, 1, b, 1 - b] for b in row))] for row in rows]
    check(gates, expected, bits=rows)


@either_arithmetic
@pytest.mark.parametrize("width", [1, 3])
def test_insert_and_select_at_every_index(width, portable):
    def gadget(cs, numbers, index):
        return [*insert(cs, numbers[0], index, numbers[1:]), select(cs, numbers, index)]

    node, *siblings = numbers = [R - 1 - i for i in range(2**width)]
    expected = [[*siblings[:i], node, *siblings[i:], numbers[i]] for i in range(2**width)]
    bits = low_bits(np.arange(2**width), width).tolist()
    check(gadget, expected, numbers=[numbers] * 2**width, bits=bits, portable=portable)


def plain_poseidon(inputs):
    constants = poseidon_constants(len(inputs))
    state = np.array([2 ** len(inputs) - 1, *inputs], object)
    for i, keys in enumerate(constants.round_keys):
        state = state + np.array(keys, object)
        boxes = 1 if 4 <= i < len(constants.round_keys) - 4 else len(state)
        state[:boxes] = [pow(x, 5, R) for x in state[:boxes]]
        state = state @ np.array(constants.mds, object) % R
    return state[1]


@either_arithmetic
@pytest.mark.parametrize("arity", [2, 8, 11])
def test_poseidon(arity, portable):
    rng = random.Random(arity)
    rows = [[x] * arity for x in EDGES] + [[rng.randrange(R) for _ in range(arity)]]
    expected = [[plain_poseidon(row)] for row in rows]
    check(lambda cs, xs: [poseidon_node(cs, xs)], expected, numbers=rows, portable=portable)


@pytest.mark.parametrize("instances", [1, 9, 64, 65, 300])
def test_sha256_nodes_in_batches_of_any_size(instances):
    rng = random.Random(instances)
    rows = [[rng.choice([*EDGES, rng.randrange(R)]), rng.randrange(R)] for _ in range(instances)]
    digests = (hashlib.sha256(to_scalars(row).tobytes()).digest() for row in rows)
    expected = [[int.from_bytes(digest, "little") % 2**254] for digest in digests]
    check(lambda cs, xs: [sha256_node(cs, xs)], expected, numbers=rows)


def test_sha256_of_a_message_that_just_fills_a_block():
    def halves(cs, message):
        digest = sha256(cs, message)[::-1]
        return pack(cs, digest[:128]), pack(cs, digest[128:])

    messages = [bytes(55), b"\xff" * 55, random.Random(2).randbytes(55)]
    digests = (int(hashlib.sha256(message).hexdigest(), 16) for message in messages)
    bits = [np.unpackbits(np.frombuffer(message, np.uint8)).tolist() for message in messages]
    check(halves, [divmod(digest, 2**128)[::-1] for digest in digests], bits=bits)


@pytest.fixture(scope="module")
def preimage():
    """x and y hash to the public input."""
    cs = Layout()
    equal(cs, public(cs), poseidon_node(cs, cs.given("xy", 2)))
    return cs.finish()


def test_an_unsatisfied_row_is_named(preimage):
    synthesizer, witness = Synthesizer(preimage), {"xy": to_scalars([3, 4])}
    wrong_hash = synthesizer.run([7], witness)
    failure = first_unsatisfied_row(preimage.circuit, wrong_hash)
    assert str(failure) == "row 312 does not hold: it is row 0 of `equal`"

    assignment = synthesizer.run([plain_poseidon([3, 4])], witness)
    assert first_unsatisfied_row(preimage.circuit, assignment) is None
    assignment.elements[6, 0] ^= 1  # after the input, its copy, x, y, and two powers of x
    failure = first_unsatisfied_row(preimage.circuit, assignment)
    assert (failure.row, failure.gadget, failure.gadget_row) == (3, "poseidon", 2)


def test_elements_can_go_into_used_memory(preimage):
    synthesizer, witness = Synthesizer(preimage), {"xy": to_scalars([3, 4])}
    room = to_scalars([R - 1] * 400)
    assignment = synthesizer.run([7], witness, into=room)
    assert np.shares_memory(assignment.elements, room)
    assert np.array_equal(assignment.elements, synthesizer.run([7], witness).elements)
    assert from_scalars(room[len(assignment.elements) :]) == [R - 1] * 85
    with pytest.raises(ValueError, match="size doesn't fit"):
        synthesizer.run([7], witness, into=room[:10])


def test_a_witness_that_does_not_fit_is_refused(preimage):
    synthesizer = Synthesizer(preimage)
    with pytest.raises(ValueError, match="takes 2 values of xy, not 3"):
        synthesizer.run([7], {"xy": to_scalars([3, 4, 5])})
    with pytest.raises(ValueError, match="takes 1 values of public inputs, not 0"):
        synthesizer.run([], {"xy": to_scalars([3, 4])})
    with pytest.raises(ValueError, match="outside the field"):
        synthesizer.run([7], {"xy": np.full((2, 4), 2**64 - 1, np.uint64)})
    assignment = synthesizer.run([7], {"xy": to_scalars([3, 4])})
    for inspect in witness_fingerprint, first_unsatisfied_row:
        with pytest.raises(ValueError, match="size doesn't fit"):
            inspect(preimage.circuit, replace(assignment, elements=assignment.elements[1:]))


@pytest.mark.parametrize(
    "code",
    [
        [99, 0],
        [Op.XOR, 4, 8],
        [Op.XOR, 10**6, 8, 8],
        [Op.AND, 4, 8, 10**6],
        [Op.SUM, 4, 33, 2**27, 8],
        [Op.UNPACK, 4, 255, 0],
        [Op.EITHER, 0, 8, 0, NO_REGISTER],
        [Op.ARITHMETIC, 0, 0, NO_REGISTER, 0, 0],
        [Op.ARITHMETIC, 0, 0, 0, 10**6, 0],
    ],
)
def test_native_code_refuses_a_program_that_strays(preimage, code):
    first, *others = preimage.programs
    programs = (replace(first, code=np.array(code, np.uint32)), *others)
    with pytest.raises(ValueError, match=r"out of range|ends inside"):
        Synthesizer(replace(preimage, programs=programs))


@pytest.mark.parametrize("array", ["first_wire", "ports"])
def test_native_code_refuses_wires_outside_the_circuit(preimage, array):
    first, *others = preimage.circuit.placements
    moved = replace(first, **{array: getattr(first, array) + np.uint32(1000)})
    circuit = replace(preimage.circuit, placements=(moved, *others))
    with pytest.raises(ValueError, match="outside the circuit"):
        Synthesizer(replace(preimage, circuit=circuit))
