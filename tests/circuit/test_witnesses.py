"""Assignments of real sectors against the reference's, and of samples against their circuits."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from cuzk.circuit.fingerprint import circuit_fingerprint, first_unsatisfied_row, witness_fingerprint
from cuzk.field import from_scalars
from cuzk.filecoin.by_kind import load_statement, make_sample
from cuzk.filecoin.circuits import build_circuit, synthesize
from cuzk.filecoin.registry import Kind, all_specs, make_spec, spec_named
from tests.golden_cases import CASE_NAMES, golden_expected, golden_statement


def spelled(elements):
    return [f"{element:064x}" for element in elements]


@pytest.mark.parametrize("name", CASE_NAMES)
def test_witness_is_the_references(name):
    statement, partitions = golden_statement(name), golden_expected(name)["partitions"]
    circuit = build_circuit(statement.spec)
    assert spelled(circuit_fingerprint(circuit)) == [partitions[0][f"F_{m}"] for m in "ABC"]
    assert statement.partitions == len(partitions)
    for k, expected in enumerate(partitions):
        assignment = synthesize(statement, k)
        inputs = from_scalars(assignment.elements[: circuit.inputs - 1])
        assert spelled(inputs) == expected["public_inputs"]
        assert spelled([witness_fingerprint(circuit, assignment)]) == [expected["W"]]


QUICK = ("porep-512m", "snap-8m", "wpost-512m", "winning-32g", "winning-64g")


@pytest.mark.parametrize(
    "spec",
    [
        pytest.param(spec, id=spec.name, marks=() if spec.name in QUICK else pytest.mark.long)
        for spec in all_specs()
    ],
)
def test_sample_satisfies_its_circuit(spec):
    statement = load_statement(make_sample(spec, 1))
    assignment = synthesize(statement, statement.partitions - 1)
    assert first_unsatisfied_row(build_circuit(spec), assignment) is None


@pytest.mark.parametrize(
    "spec",
    [
        make_spec(Kind.POREP, 64 << 30, challenges=1),
        make_spec(Kind.SNAP, 64 << 30, challenges=10),
        make_spec(Kind.WPOST, 64 << 30, sectors=9),
    ],
    ids=lambda spec: spec.name,
)
def test_largest_sectors_with_fewer_challenges(spec):
    statement = load_statement(make_sample(spec, 2), spec=spec)
    assignment = synthesize(statement, statement.partitions - 1)
    assert first_unsatisfied_row(build_circuit(spec), assignment) is None


def test_snap_takes_rho_from_the_top_ten_bits_of_a_challenge():
    """No golden witness has the production h."""
    spec = spec_named("snap-8m")
    statement, circuit = load_statement(make_sample(spec, 3)), build_circuit(spec)
    [high_bits] = [p for p in circuit.placements if p.template.name == "high_bits"]
    results = high_bits.first_wire + high_bits.template.wires - 1
    is_field = np.unpackbits(circuit.field_mask.view(np.uint8), bitorder="little")
    places = np.searchsorted(np.flatnonzero(is_field), results)
    for k in range(spec.partitions):
        assert statement.public_inputs(k)[0] == k | 0b001000 << spec.partition_bits
        challenges = statement.openings(k).old_replica.indices
        found = from_scalars(synthesize(statement, k).elements[places])
        assert found == (challenges >> spec.index_bits - 10).tolist()


def test_threads_share_a_circuit_and_do_not_change_the_result():
    statement = golden_statement("porep-2k-ni-a")
    circuit = build_circuit(statement.spec)
    with ThreadPoolExecutor(4) as pool:
        assignments = pool.map(lambda k: synthesize(statement, k, threads=k + 1), range(13))
    expected = [partition["W"] for partition in golden_expected("porep-2k-ni-a")["partitions"]]
    assert spelled(witness_fingerprint(circuit, found) for found in assignments) == expected
