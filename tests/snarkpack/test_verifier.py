from dataclasses import replace

import pytest

from cuzk.errors import InputError
from cuzk.filecoin.chain.aggregate_claim import AggregateClaim, chain_objections
from cuzk.filecoin.chain.data import ChainData
from cuzk.snarkpack.aggregate import Aggregate
from tests.golden_aggregates import (
    AGGREGATES,
    fault_of,
    golden_aggregate,
    golden_sectors,
    golden_srs,
)
from tests.golden_cases import golden_expected

NAME = "porep-2k-x3"
OTHER = b"\1" * 32


def with_bytes(at, new):
    data = bytearray(golden_aggregate(NAME))
    data[at : at + len(new) or None] = new
    return bytes(data)


@pytest.mark.parametrize(
    "change",
    [{name: OTHER} for name in ("comm_d", "comm_r", "seed", "ticket")] + [{"sector_number": 1}],
    ids=lambda change: next(iter(change)),
)
def test_other_chain_data_is_rejected(change):
    *sectors, last = golden_sectors(NAME)
    assert fault_of(golden_aggregate(NAME), [*sectors, replace(last, **change)])


def test_another_list_of_sectors_is_rejected():
    a, b, c = golden_sectors(NAME)
    assert "another order" in fault_of(golden_aggregate(NAME), [b, a, c])
    assert "of 2 proofs has 5,236" in fault_of(golden_aggregate(NAME), [a, b])


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (golden_aggregate(NAME) + b"\0", "8,213 bytes"),
        (golden_aggregate(NAME)[:-1], "8,211 bytes"),
        (with_bytes(1488, (8).to_bytes(4, "little")), "holds 8 proofs, not 4"),
        (with_bytes(288, b"\5"), "byte 288 is not in the pairing's subgroup"),
        (with_bytes(0, b"\xff" * 48), "byte 0 is not canonically"),
        (
            with_bytes(-48, b"\x80" + (4).to_bytes(47)),
            "8,164 is not a point of the curve's subgroup",
        ),
        (with_bytes(-48, b"\xc0" + b"\1" * 47), "byte 8,164"),
        ((AGGREGATES / NAME / "aggregate-v1.bin").read_bytes(), "SnarkPack V1"),
    ],
    ids=["long", "short", "count", "gt", "unreduced", "g1", "infinity", "v1"],
)
def test_a_malformed_aggregate_is_rejected(data, cause):
    assert cause in fault_of(data, golden_sectors(NAME))


@pytest.mark.parametrize("name", ["v1", "v2", "w1", "w2"])
def test_each_opening_is_checked(name):
    good = Aggregate.from_bytes(golden_aggregate("porep-2k-x2"), 2)
    bad = replace(good, openings=good.openings._replace(**{name: -getattr(good.openings, name)}))
    assert "do not open" in fault_of(bad.to_bytes(), golden_sectors("porep-2k-x2"))


def test_another_srs_is_named():
    head = golden_srs().head
    other = head._replace(a_g=head.b_g, a_h=head.b_h)
    assert "another SRS" in fault_of(golden_aggregate(NAME), golden_sectors(NAME), other)


def test_what_the_chain_would_refuse():
    a, b, _ = golden_sectors(NAME)
    [ni] = golden_sectors("porep-2k-ni-x1")
    snap = ChainData(
        kind="snap", registered_proof=0, comm_r_old=OTHER, comm_r_new=OTHER, comm_d_new=OTHER
    )
    refused = {
        "at least one": [],
        "sector 69591 is f07's": [a, replace(b, miner_id=7)],
        "one seal type": [a, replace(b, registered_proof=10)],
        "sector 69582 is listed more than once": [a, b, a],
        "not of snap": [a, snap],
        "at most 819": [replace(a, sector_number=number) for number in range(820)],
        "at most 65": [replace(ni, sector_number=number) for number in range(66)],
    }
    for cause, sectors in refused.items():
        with pytest.raises(InputError, match=cause):
            AggregateClaim.of(sectors)
    assert AggregateClaim.alone(ni).binding == AggregateClaim.of([ni]).binding


def test_what_the_chain_would_refuse_is_warned_of():
    sectors, [ni] = golden_sectors("porep-2k-x4"), golden_sectors("porep-2k-ni-x1")
    empty = bytes.fromhex(golden_expected("porep-2k-cc")["comm_d"])
    assert not chain_objections(sectors) and not chain_objections([replace(ni, comm_d=empty)])
    for cause, listed in {
        "fewer than 4": sectors[:3],
        "more than 256": sectors * 65,
        "seal types 0 to 4": [replace(each, registered_proof=0) for each in sectors],
        "only for empty sectors, and sector 11896 has data": [ni],
    }.items():
        [objection] = chain_objections(listed)
        assert cause in objection
