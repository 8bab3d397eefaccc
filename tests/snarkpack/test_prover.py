import json

import pytest

from cuzk.errors import KeyFileError
from cuzk.filecoin.chain.aggregate_claim import AggregateClaim
from cuzk.snarkpack.proofs import decode, find_suspects
from cuzk.snarkpack.prove import prove, working_bytes
from cuzk.snarkpack.srs import SRS_NAME, open_srs, write_srs
from tests.golden_aggregates import (
    AGGREGATE_NAMES,
    KEYS,
    fault_of,
    golden_aggregate,
    golden_key,
    golden_sectors,
    golden_srs,
)

QUICK = [f"porep-2k-{end}" for end in ("x1", "x5", "ni-x1")]


def joined(sectors):
    return b"".join(sector.proof for sector in sectors)


def test_there_are_golden_cases():
    assert len(AGGREGATE_NAMES) == 13


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.slow] * (n not in QUICK)) for n in AGGREGATE_NAMES]
)
def test_the_reference_s_aggregates_byte_for_byte_in_the_least_memory(space, name):
    sectors = golden_sectors(name)
    claim = AggregateClaim.of(sectors)
    space.take(space.free - working_bytes(len(claim.inputs))[0])
    made = prove(space, golden_srs(), decode(space, joined(sectors)), claim.binding).to_bytes()
    assert made == golden_aggregate(name)
    assert fault_of(made, sectors) is None


def test_every_false_proof_is_found(space):
    sectors = golden_sectors("porep-2k-x16")
    claim, data = AggregateClaim.of(sectors), bytearray(joined(sectors))

    def suspects():
        return find_suspects(space, golden_key(claim.spec), decode(space, data), claim.inputs, 1)

    assert suspects() == []
    data[192 * 2 + 144] ^= 0x20  # -C
    data[192 * 7 : 192 * 8] = bytes(192)
    data[192 * 15 :] = data[:192]
    assert suspects() == [2, 7, 15]


def test_an_aggregate_with_a_false_proof_does_not_verify(space):
    sectors = golden_sectors("porep-2k-x2")
    proofs = decode(space, joined(sectors[::-1]))
    made = prove(space, golden_srs(), proofs, AggregateClaim.of(sectors).binding).to_bytes()
    assert "proofs in it do not verify" in fault_of(made, sectors)


def test_an_srs_from_the_reference_s_secrets_is_the_reference_s(space, tmp_path):
    setup = json.loads((KEYS / "srs.setup.json").read_text())
    write_srs(space, tmp_path / "srs", 256, (int(setup["a"], 16), int(setup["b"], 16)))
    assert (tmp_path / "srs").read_bytes() == (KEYS / SRS_NAME).read_bytes()


def test_an_srs_is_read_by_its_own_counts_and_no_further_than_needed(space, tmp_path):
    srs, whole = golden_srs(), (KEYS / SRS_NAME).read_bytes()
    lists = [
        count.to_bytes(4) + whole[at : at + 4 * size].ljust(count * size, b"\xff")
        for at, count, size in zip(
            srs.offsets.values(), (9, 8, 11, 8), (48, 48, 96, 96), strict=True
        )
    ]
    (tmp_path / "srs").write_bytes(b"".join(lists))
    ragged = open_srs(tmp_path / "srs")

    def aggregate(name):
        sectors = golden_sectors(name)
        return prove(
            space, ragged, decode(space, joined(sectors)), AggregateClaim.of(sectors).binding
        )

    assert aggregate("porep-2k-x2").to_bytes() == golden_aggregate("porep-2k-x2")
    with pytest.raises(KeyFileError, match=r"g_a\[4\] is not on the curve"):
        aggregate("porep-2k-x4")
    with pytest.raises(KeyFileError, match="up to 4 proofs, and this one has 8"):
        aggregate("porep-2k-x5")


@pytest.mark.parametrize("kept", [0, 3, 100, -1])
def test_a_short_srs_is_refused(tmp_path, kept):
    (tmp_path / "srs").write_bytes((KEYS / SRS_NAME).read_bytes()[:kept])
    with pytest.raises(KeyFileError, match="cut short"):
        open_srs(tmp_path / "srs")
