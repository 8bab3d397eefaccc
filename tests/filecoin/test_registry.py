import json
from pathlib import Path

import pytest

from cuzk.errors import InputError
from cuzk.filecoin.registry import Kind, all_specs, make_spec, proof_type, spec_named

CIRCUITS = json.loads((Path(__file__).parents[1] / "golden/fingerprints.json").read_text())[
    "circuits"
]
REGISTERED = [spec.name for spec in all_specs() if spec.name in CIRCUITS]


@pytest.mark.parametrize("name", REGISTERED)
def test_parameters_are_the_references(name):
    spec, golden = spec_named(name), CIRCUITS[name]
    assert spec.cache_name == golden["cache_name"]
    assert spec.sector_size == golden["sector_size"]
    assert spec.partitions == (golden["partitions"] or 1)
    assert spec.sectors == golden.get("sectors_per_partition", 1)
    assert spec.challenges == golden.get(
        "challenges_per_sector", golden.get("challenges_per_partition")
    )
    if spec.kind is Kind.POREP:
        for type_name, expected in golden["registered_proofs"].items():
            found = proof_type(Kind.POREP, type_name)
            assert (found.spec, found.number) == (spec, expected["number"])
            assert found.partitions == expected["partitions"]


def test_tree_levels_cover_the_sector():
    assert spec_named("porep-2k").arities == (8, 8)
    assert spec_named("wpost-32g").arities == (8,) * 10
    assert spec_named("snap-64g").arities == (8,) * 10 + (2,)
    assert make_spec(Kind.POREP, 32 << 10, layers=11).arities == (8, 8, 8, 2)


@pytest.mark.parametrize(
    "name", ["porep-32g", "PoRep-32GiB", " porep-32G ", "porep_32gb", "porep-34359738368"]
)
def test_sizes_as_people_spell_them(name):
    assert spec_named(name).name == "porep-32g"


@pytest.mark.parametrize("name", ["", "porep", "porep-16k", "seal-32g", "porep-32t", "porep-٣٢g"])
def test_unknown_circuits_are_refused_with_the_known_ones(name):
    with pytest.raises(InputError, match="2k,8m,512m,32g,64g"):
        spec_named(name)


def test_go_names_mean_the_same_types():
    assert proof_type(Kind.WPOST, "StackedDrgWindow32GiBV1_1").number == 13
    assert (
        proof_type(Kind.POREP, "RegisteredSealProof_StackedDrg64GiBV1_2_Feat_NiPoRep").number == 19
    )
    with pytest.raises(InputError, match="5 to 14"):
        proof_type(Kind.WPOST, 3)
