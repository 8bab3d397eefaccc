"""The wires that a derived key leaves out have, in every assignment, the values that it assumes."""

from dataclasses import replace

import numpy as np
import pytest

from cuzk.circuit.gadgets.number import allocate, equal, multiply, public
from cuzk.circuit.layout import Layout, template
from cuzk.field import R, from_scalars
from cuzk.filecoin.by_kind import load_statement, make_sample
from cuzk.filecoin.circuits import build_circuit, synthesize
from cuzk.filecoin.registry import Kind, make_spec, spec_named
from cuzk.groth16.fold import fold_of
from cuzk.groth16.qap import Form, Qap
from tests.engine import rig
from tests.groth16.version_1 import terms

WPOST = make_spec(Kind.WPOST, 32 << 10, challenges=3, sectors=3)


def unpacked(mask):
    return np.unpackbits(mask.view(np.uint8), bitorder="little").astype(bool)


def circuit_of(lay_out):
    lay_out(cs := Layout())
    return cs.finish().circuit


@template
def poseidon(cs, x):
    """A stand-in with four wires, of which rows define the second and the last."""
    square = multiply(cs, x, x)
    mixed = allocate(cs, 3 * square - 5)
    return allocate(cs, 7**50 * multiply(cs, mixed, mixed) - square)


def hashes_of_roots(*sizes, hash=poseidon):
    def lay_out(cs):
        for size in sizes:
            root = public(cs)
            for x in cs.given("x", size):
                equal(cs, hash(cs, x), root)

    return circuit_of(lay_out)


def require_sound_fold(circuit, z):
    values = unpacked(z.bits).astype(int).astype(object)
    values[unpacked(circuit.field_mask)] = from_scalars(z.elements)
    for fold in fold_of(circuit).lists.values():
        dropped, follows = unpacked(fold.dropped), {}
        sums = replace(circuit, inputs=0, placements=fold.placements)
        for wire, source, weight in terms(sums, "a"):
            assert not dropped[source]
            follows[wire] = (follows.get(wire, 0) + weight * values[source]) % R
        assert follows == {wire: values[wire] for wire in np.flatnonzero(dropped)}


def test_a_padded_partition_folds():
    request = rig.request(replace(WPOST, sectors=4))
    statement = load_statement(request, 1, WPOST)
    assert statement.partitions == 2
    for k in range(2):
        require_sound_fold(build_circuit(WPOST), synthesize(statement, k))


@pytest.mark.parametrize("name", ["wpost-2k", pytest.param("winning-2k", marks=pytest.mark.slow)])
def test_a_sample_folds(name):
    spec = spec_named(name)
    require_sound_fold(build_circuit(spec), synthesize(load_statement(make_sample(spec)), 0))


def test_a_post_drops_its_linear_wires_and_all_but_one_of_a_sector_s_root_hashes():
    circuit = build_circuit(spec_named("wpost-2k"))
    plain, folded = Qap(circuit).queries, Qap(circuit, Form(folded=True)).queries
    [copies] = fold_of(circuit).copies
    assert (copies.wires, copies.first_wires.shape) == (505, (2, 10))
    assert circuit.wires - len(folded["l"]) == 2 * (9 * 505 + 11 * 121 + 77)
    assert len(plain["b_g2"]) - len(folded["b_g2"]) == 2 * 9 * 376


def test_only_a_hash_s_instances_are_taken_for_copies():
    @template
    def square(cs, x):
        return multiply(cs, x, x)

    found = fold_of(hashes_of_roots(3, 1, 2, 3)).copies
    assert [each.first_wires.shape for each in found] == [(1, 2), (2, 3)]
    assert not fold_of(hashes_of_roots(2, hash=square)).lists


def test_a_copy_that_is_in_a_list_without_its_original_is_kept():
    @template
    def times(cs, x, y):
        return multiply(cs, x, y)

    def lay_out(cs):
        root = public(cs)
        for x in cs.given("x", 2):
            equal(cs, digest := poseidon(cs, x), root)
        times(cs, x, digest)

    assert not fold_of(circuit_of(lay_out)).copies


def test_a_wire_that_a_defined_one_defines_is_kept():
    @template
    def chain(cs, x):
        return allocate(cs, allocate(cs, multiply(cs, x, x) + 1) + 1)

    circuit = circuit_of(lambda cs: chain(cs, cs.input()))
    assert np.flatnonzero(unpacked(fold_of(circuit).lists["l"].dropped)).tolist() == [3]
