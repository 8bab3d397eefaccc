"""Well-formed requests that are not true, and what is said of each."""

import json
import random
import re
from dataclasses import replace

import numpy as np
import pytest

from cuzk.errors import InputError
from cuzk.field import R
from cuzk.filecoin.by_kind import load_statement, make_sample
from cuzk.filecoin.elements import from_numbers
from cuzk.filecoin.porep import sample as porep_sample
from cuzk.filecoin.porep.c1 import parse_c1
from cuzk.filecoin.post.vanilla import sector_layout
from cuzk.filecoin.registry import Kind, make_spec, spec_named
from cuzk.filecoin.snap import sample as snap_sample
from cuzk.filecoin.snap.vanilla import partition_layout
from tests.golden_cases import golden_request, golden_spec, golden_statement


def refusal(request, spec=None):
    with pytest.raises(InputError) as caught:
        load_statement(request, spec=spec)
    return str(caught.value)


def flipped(data, at=0, bit=0):
    return data[:at] + bytes([data[at] ^ 1 << bit]) + data[at + 1 :]


def with_payload(request, position, payload):
    payloads = list(request.payloads)
    payloads[position] = payload
    return replace(request, payloads=tuple(payloads))


def edited_c1(edit, name="porep-2k-a"):
    request = golden_request(name)
    c1 = json.loads(request.payloads[0])
    edit(c1, c1["vanilla_proofs"]["StackedDrg2KiBV1"])
    return with_payload(request, 0, json.dumps(c1).encode())


@pytest.mark.parametrize(
    "name", ["porep-2k-a", "shapes/porep-32k", "shapes/snap-16k", "wpost-2k", "winning-2k"]
)
def test_a_flipped_bit_in_any_field_is_refused(name):
    request, spec, rng = golden_request(name), golden_spec(name), random.Random(name)
    if spec.kind is Kind.POREP:
        records = parse_c1(request.payloads[0], name, None, spec).records
        request, layout = with_payload(request, 0, records.rows.tobytes()), records.layout
    else:
        layout = (partition_layout if spec.kind is Kind.SNAP else sector_layout)(spec)
    for field in layout.fields * 2:
        place, position = field.place, rng.randrange(len(request.payloads))
        steps = zip(place.shape, place.strides, strict=True)
        at = place.offset + sum(rng.randrange(length) * stride for length, stride in steps)
        damaged = flipped(
            request.payloads[position], at + rng.randrange(field.size), rng.randrange(8)
        )
        assert refusal(with_payload(request, position, damaged), spec), place.name


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ("comm_d_proofs data Single leaf 0", "comm_d_proofs has a path"),
        ("comm_d_proofs data Single root 0", "comm_d_proofs.root is not comm_d"),
        ("comm_d_proofs data Single path path 2 index", "comm_d_proofs opens another node"),
        ("comm_r_last_proof data Single root 0", "comm_r_last_proof.root and comm_c do not"),
        ("comm_r_last_proof data Single path path 1 hashes 6 9", "comm_r_last_proof has a path"),
        ("replica_column_proofs c_x column rows 1 0", "replica_column_proofs.c_x.column.rows"),
        (
            "replica_column_proofs drg_parents 4 inclusion_proof data Single root 0",
            "replica_column_proofs.drg_parents[4].inclusion_proof.root is not comm_c",
        ),
        (
            "replica_column_proofs exp_parents 7 inclusion_proof data Single path path 0 index",
            "replica_column_proofs.exp_parents[7].inclusion_proof opens another node",
        ),
        (
            "replica_column_proofs exp_parents 2 column index",
            "replica_column_proofs.exp_parents[2].column.index",
        ),
        ("labeling_proofs 1 parents 36 0", "labeling_proofs[1].parents[36]"),
        ("labeling_proofs 0 node", "labeling_proofs[0].node"),
        ("encoding_proof layer_index", "encoding_proof.layer_index"),
    ],
)
def test_a_seals_fault_is_named_by_partition_challenge_and_field(keys, named):
    def edit(_, proofs):
        *way, last = [int(key) if key.isdigit() else key for key in keys.split()]
        value = proofs[11][1]
        for key in way:
            value = value[key]
        value[last] ^= 1

    assert refusal(edited_c1(edit, "porep-2k-ni-a")).startswith(
        f"partition 11, challenge 1, {named}"
    )


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("comm_d", "comm_d is not the root"),
        ("comm_r", "comm_r is not the commitment"),
        ("seed", "the seed or replica_id is wrong"),
        ("ticket", "the ticket"),
        ("replica_id", "replica_id is not that of miner f02117968, sector 2728"),
    ],
)
def test_a_seals_wrong_public_data_is_named(key, message):
    def edit(c1, _):
        c1[key][3] ^= 1

    assert message in refusal(edited_c1(edit))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda _, proofs: proofs[0].reverse(), "challenge 0, comm_d_proofs opens another node"),
        (lambda _, proofs: proofs[0].pop(), "partition 0 has 1 challenge, not 2"),
        (lambda _, proofs: proofs.append(proofs[0]), "vanilla_proofs has 2 partitions, not 1"),
        (lambda c1, _: c1.update(seed=[0] * 32), "seed is all zeros"),
        (lambda c1, _: c1.update(comm_r=[255] * 32), "comm_r is outside the scalar field"),
        (lambda c1, _: c1.update(registered_proof="StackedDrg2KiBV1"), "or the type is wrong"),
        (lambda c1, _: c1.update(registered_proof="StackedDrg8MiBV1"), "needs 'StackedDrg8MiBV1'"),
    ],
)
def test_a_rearranged_seal_is_refused(edit, message):
    assert message in refusal(edited_c1(edit))


@pytest.mark.parametrize(
    ("module", "function", "message"),
    [
        (porep_sample, "make_labels", "rows[0] is not the label that"),
        (porep_sample, "encode", "comm_r_last_proof.leaf is not the data's leaf plus"),
        (snap_sample, "encode", "proof_r_new.leaf is not the old leaf plus"),
    ],
)
def test_true_paths_to_wrongly_computed_nodes_are_refused(module, function, message, monkeypatch):
    honest = getattr(module, function)
    with monkeypatch.context() as patch:
        patch.setattr(module, function, lambda *given: honest(*given) ^ from_numbers(1))
        request = make_sample(spec_named("porep-2k" if module is porep_sample else "snap-2k"))
    assert message in refusal(request)


def test_a_miner_is_checked_when_it_is_given():
    request = golden_request("porep-2k-a")
    assert "miner f01000, sector 2728" in refusal(replace(request, miner_id=1000))
    assert "sector 1:" in refusal(replace(request, sector_number=1))
    assert "--sector-num" in refusal(replace(request, sector_number=None))
    anonymous = load_statement(replace(request, miner_id=None, sector_number=None))
    assert (anonymous.miner_id, anonymous.digest) == (None, golden_statement("porep-2k-a").digest)


def test_a_sector_number_must_agree_with_the_envelope():
    request = replace(make_sample(spec_named("porep-2k")), sector_number=100_001)
    assert "the request is for sector 100001, but SectorNum is" in refusal(request)


@pytest.mark.parametrize("name", ["wpost-2k", "wpost-2k-v1"])
def test_every_bad_sector_is_named_and_no_good_one(name):
    request = golden_request(name)
    request = with_payload(request, 0, request.payloads[0][:-5])
    request = with_payload(request, 2, flipped(request.payloads[2], 2000))
    request = with_payload(request, 4, flipped(request.payloads[4], 8))
    message = refusal(request)
    assert message.startswith("3 of 5 sectors are bad")
    assert re.findall(r"sector (\d+)", message) == ["2728", "3066", "5409"]
    for fault in ("cut short", "challenge 3, the path does not lead", "comm_r is not the hash"):
        assert fault in message


def test_paths_that_are_checked_in_shares_blame_the_same_sectors(monkeypatch):
    monkeypatch.setattr("cuzk.filecoin.post.check._LEAST_SHARE", 1)
    spec = make_spec(Kind.WPOST, 2 << 10, sectors=7)
    good = make_sample(spec)
    assert load_statement(good, 4, spec).digest == load_statement(good, 1, spec).digest
    last = flipped(good.payloads[6], sector_layout(spec).values["leaf"].place.offset)
    with pytest.raises(InputError, match=r"\(vanilla proof 6\): challenge 0, the path") as caught:
        load_statement(replace(good, payloads=(*good.payloads[:6], last)), 4, spec)
    assert len(caught.value.bad_sectors) == 1


def test_many_bad_sectors_are_all_listed():
    spec = make_spec(Kind.WPOST, 2048, sectors=40)
    request = make_sample(spec)
    numbers = [int.from_bytes(blob[:8], "little") for blob in request.payloads]
    for position in range(0, 40, 2):
        request = with_payload(request, position, flipped(request.payloads[position], 200))
    named = set(map(int, re.findall(r"(?:sectors? |, )(\d+)", refusal(request, spec))))
    assert named == set(numbers[::2])


def test_sectors_are_sorted_and_none_may_repeat():
    request = golden_request("wpost-2k-v1")
    shuffled = replace(request, payloads=request.payloads[::-1])
    assert load_statement(shuffled).digest == golden_statement("wpost-2k-v1").digest
    request = golden_request("wpost-2k")
    twice = replace(request, payloads=(*request.payloads, request.payloads[1]))
    assert "sector 2854 (vanilla proof 5): it is given twice" in refusal(twice)


def test_a_sector_of_another_size_gets_the_blame():
    request = replace(golden_request("wpost-2k"), registered_proof=None)
    (stranger, _) = make_sample(spec_named("wpost-8m")).payloads
    message = refusal(replace(request, payloads=(stranger, *request.payloads)))
    assert "1 of 6 sectors is bad" in message and "path has 6 items, not 2" in message


def test_a_stray_file_among_sectors_is_given_no_number():
    request = golden_request("wpost-2k")
    for stray in ("Échec de connexion".encode(), random.Random(0).randbytes(999)):
        message = refusal(replace(request, payloads=(*request.payloads, stray)))
        assert "1 of 6 sectors is bad: sector ? (vanilla proof 5): it is not a PoSt" in message


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("wpost-2k", {"randomness": bytes([1] * 32)}, "the randomness or the registered proof"),
        ("wpost-2k", {"randomness": None}, "none was given"),
        ("wpost-2k", {"randomness": R.to_bytes(32, "little")}, "top two bits were cleared"),
        ("wpost-2k", {"registered_proof": 5}, "4 of 5 sectors are bad"),
        ("wpost-2k", {"registered_proof": 13}, "registered proof 13 is of wpost-32g"),
        ("wpost-2k", {"registered_proof": 0}, "not a registered proof type for wpost"),
        ("wpost-2k", {"payloads": ()}, "no vanilla proof"),
        ("wpost-2k", {"kind": Kind.WINNING, "registered_proof": 0}, "give --type wpost"),
        ("wpost-2k", {"kind": Kind.POREP}, "give --type wpost"),
        ("wpost-2k", {"kind": Kind.POREP, "payloads": (b"a", b"b")}, "takes one C1"),
        ("winning-2k", {"payloads": (b"a", b"b")}, "takes one vanilla proof"),
        ("winning-2k", {"kind": Kind.SNAP}, "give --type winning"),
        ("winning-2k", {"kind": Kind.WPOST, "registered_proof": 10}, "give --type winning"),
        ("winning-2k", {"randomness": bytes([1] * 32)}, "the randomness or the registered proof"),
        ("snap-2k", {"comm_r_old": bytes(32)}, "comm_r_old is not the commitment"),
        ("snap-2k", {"comm_r_new": bytes(32)}, "comm_r_new is not the commitment"),
        ("snap-2k", {"comm_d_new": bytes(32)}, "comm_d_new is not the root"),
        ("snap-2k", {"comm_d_new": b"\xff" * 32}, "comm_d_new is outside the scalar field"),
        ("snap-2k", {"comm_r_old": None}, "needs comm_r_old (--comm-r-old)"),
        ("snap-2k", {"registered_proof": 3}, "registered proof 3 is of snap-32g"),
        ("snap-2k", {"kind": Kind.WPOST}, "give --type snap"),
    ],
)
def test_wrong_public_data_is_named(name, change, message):
    assert message in refusal(replace(golden_request(name), **change))


def test_snap_partitions_may_come_in_any_order_but_all_once():
    spec = spec_named("snap-8m")
    request = make_sample(spec)
    a, b, c, d = request.payloads
    shuffled = load_statement(replace(request, payloads=(c, a, d, b)))
    expected = load_statement(request)
    assert np.array_equal(shuffled.openings(2).data.siblings, expected.openings(2).data.siblings)
    assert "4 partitions, but the request has 3" in refusal(replace(request, payloads=(a, b, c)))
    assert "partition 2 is missing" in refusal(replace(request, payloads=(a, b, b, d)))
    assert refusal(with_payload(request, 3, flipped(d, 40))).startswith("partition 3, apex_leafs")
