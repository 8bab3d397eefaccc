"""Every row, wire and coefficient, against the reference's fingerprints."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from cuzk.circuit.fingerprint import circuit_fingerprint
from cuzk.circuit.gadgets.boolean import witness_bits
from cuzk.circuit.gadgets.merkle import insert, open_at_input
from cuzk.circuit.gadgets.number import unpack
from cuzk.circuit.gadgets.poseidon import poseidon_node
from cuzk.circuit.gadgets.sha256 import sha256, sha256_node, to_message
from cuzk.circuit.layout import Layout
from cuzk.filecoin.circuits import build_circuit
from cuzk.filecoin.porep.circuit import label
from cuzk.filecoin.registry import all_specs, spec_named

GOLDEN = json.loads((Path(__file__).parents[1] / "golden/fingerprints.json").read_text())


def cases(names):
    """Two more sizes of Snap take as long to trace as the 32 GiB one, whose gadgets they share."""
    slow = "snap-512m", "snap-64g"
    return [pytest.param(name, marks=[pytest.mark.long] * (name in slow)) for name in names]


def label_gadget(layer, parent_count, cs):
    replica_id, *parents = (to_message(cs, *cs.given("x", 1)) for _ in range(1 + parent_count))
    label(cs, replica_id, layer, witness_bits(cs, "node", 64), parents)


def insert_gadget(width, cs):
    insert(cs, *cs.given("x", 1), witness_bits(cs, "index", width), cs.given("x", 2**width - 1))


def path_gadget(hash, arities, cs):
    open_at_input(cs, "path", hash, arities, *cs.given("x", 2))


GADGETS = {
    "create_label": partial(label_gadget, 2, 14),
    "create_label-layer1": partial(label_gadget, 1, 6),
    "insert-2": partial(insert_gadget, 1),
    "insert-8": partial(insert_gadget, 3),
    "por-2k": partial(path_gadget, poseidon_node, spec_named("porep-2k").arities),
    "por-32g": partial(path_gadget, poseidon_node, spec_named("porep-32g").arities),
    "por-64g": partial(path_gadget, poseidon_node, spec_named("porep-64g").arities),
    "por-sha256-2k": partial(path_gadget, sha256_node, [2] * 6),
    "poseidon-2": lambda cs: poseidon_node(cs, cs.given("x", 2)),
    "poseidon-8": lambda cs: poseidon_node(cs, cs.given("x", 8)),
    "poseidon-11": lambda cs: poseidon_node(cs, cs.given("x", 11)),
    "sha256-512": lambda cs: sha256(cs, witness_bits(cs, "message", 512)),
    "sha256-node": lambda cs: sha256_node(cs, cs.given("x", 2)),
    "to_bits_le": lambda cs: unpack(cs, *cs.given("x", 1)),
}


def ones(mask, inputs):
    """How many of the inputs are set, and how many of the auxiliary wires."""
    head = np.unpackbits(mask.view(np.uint8), count=inputs, bitorder="little").sum()
    return head, np.bitwise_count(mask).sum() - head


def assert_matches(circuit, expected):
    placements = circuit.placements
    found = {
        "inputs": circuit.inputs,
        "aux": circuit.aux,
        "constraints": circuit.constraints,
        "a_aux_density": ones(circuit.a_mask, circuit.inputs)[1],
        "b_input_density": ones(circuit.b_mask, circuit.inputs)[0],
        "b_aux_density": ones(circuit.b_mask, circuit.inputs)[1],
        "aux_not_allocated_as_bits": ones(circuit.field_mask, circuit.inputs)[1],
        "nonzero_terms": [
            sum(len(p.first_row) * len(getattr(p.template, m).columns) for p in placements)
            for m in "abc"
        ],
        **{f"F_{m}": f"{f:064x}" for m, f in zip("ABC", circuit_fingerprint(circuit), strict=True)},
    }
    assert found == {key: expected[key] for key in found}


@pytest.mark.parametrize("name", GOLDEN["gadgets"])
def test_gadget_is_the_references(name):
    cs = Layout()
    GADGETS[name](cs)
    assert_matches(cs.finish().circuit, GOLDEN["gadgets"][name])


@pytest.mark.parametrize("name", cases(GOLDEN["circuits"]))
def test_circuit_is_the_references(name):
    assert_matches(build_circuit(spec_named(name)), GOLDEN["circuits"][name])


def runs(circuit, start, length):
    """The sorted starts and ends of what the instances own."""
    owned = [
        getattr(p, start).astype(np.int64) + np.array([[0], [getattr(p.template, length)]])
        for p in circuit.placements
    ]
    starts, ends = np.hstack(owned)
    return np.sort(starts[ends > starts]), np.sort(ends[ends > starts])


@pytest.mark.parametrize("name", cases(spec.name for spec in all_specs()))
def test_circuit_keeps_the_provers_contract(name):
    circuit = build_circuit(spec_named(name))
    assert len(circuit.placements) <= 36
    assert circuit.constraints + circuit.inputs <= 2**27

    starts, ends = runs(circuit, "first_row", "rows")
    assert np.array_equal([0, *ends], [*starts, circuit.constraints])
    starts, ends = runs(circuit, "first_wire", "wires")
    assert (np.append(circuit.inputs, ends) <= np.append(starts, circuit.wires)).all()

    assert circuit.field_mask[0] & 1 == 0
    assert ones(circuit.field_mask, circuit.inputs)[0] == circuit.inputs - 1
    for mask in circuit.field_mask, circuit.a_mask, circuit.b_mask:
        assert len(mask) == -(-circuit.wires // 32)
        assert int(mask[-1]) >> (circuit.wires % 32 or 32) == 0
    for placement in circuit.placements:
        assert placement.ports.shape == (len(placement.first_row), placement.template.ports)
        assert placement.template.coefficients.any(axis=1).all()
