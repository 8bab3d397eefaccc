"""`cuzk aggregate`, `verify --sectors` and `params … srs`, and the same in the Python API."""

import hashlib
import json
import shutil
from contextlib import closing
from dataclasses import replace

import pytest

import cuzk
from cuzk import cli
from cuzk.filecoin.by_kind import load_statement
from cuzk.jobs.jobs import Jobs
from cuzk.keys import manifest
from cuzk.settings import load_settings
from cuzk.snarkpack.srs import SRS_NAME
from cuzk.storage.ledger import batches
from cuzk.storage.pruning import prune
from tests.golden_aggregates import AGGREGATES, KEYS, golden_aggregate, golden_sectors
from tests.golden_cases import CASES, golden_request
from tests.snarkpack.ledgers import record_sector

WITH_KEYS = "--params", KEYS, "--test-params"


@pytest.fixture
def run(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("CUZK_BACKEND", "cpu")

    def run(*words, code=0):
        status = cli.run([*map(str, words), "--home", str(tmp_path / "home"), "--json"])
        out, run.notes = capsys.readouterr()
        assert status == code, run.notes
        return json.loads(out)

    return run


@pytest.fixture
def jobs(tmp_path):
    with closing(Jobs(load_settings({"home": str(tmp_path / "home")}))) as jobs:
        yield jobs


def test_a_list_is_aggregated_recorded_and_verified(run, tmp_path):
    listing, out = AGGREGATES / "porep-2k-x3/sectors.json", tmp_path / "out"
    job = run("aggregate", listing, "-o", out, *WITH_KEYS)
    assert "fewer than 4 sectors" in run.notes
    assert out.read_bytes() == golden_aggregate("porep-2k-x3")
    assert (job["circuit"], job["partitions"], job["test_key"]) == ("aggregate-2k", 3, True)
    [listed] = run("history", "--kind", "aggregate", "--circuit", "aggregate-2KiB")
    assert (listed["job_id"], listed["timings_ms"]) == (job["job_id"], job["timings_ms"])
    assert "aggregate" in {task["stage"] for task in run("history", job["job_id"])["tasks"]}

    verify = "verify", "--sectors", shutil.copy(listing, tmp_path), "--proof", out
    assert run(*verify, *WITH_KEYS)["valid"]
    assert "--test-params" in run(*verify, "--params", KEYS, code=2)["error"]
    out.write_text(job["proof"] + "\r\n")
    assert run(*verify, *WITH_KEYS)["valid"]
    out.write_bytes(golden_aggregate("porep-2k-x3") + b"\0")
    assert "8,213 bytes" in run(*verify, *WITH_KEYS, code=1)["error"]


def test_every_bad_sector_is_named_and_nothing_is_written(run, tmp_path):
    folder = shutil.copytree(AGGREGATES / "porep-2k-x5", tmp_path / "case")
    entries = json.loads((folder / "sectors.json").read_text())
    entries[0]["seed"] = entries[1]["seed"]
    (folder / entries[2]["proof"]).write_bytes((folder / entries[2]["proof"]).read_bytes()[:-1])
    del entries[4]["proof"]
    (folder / "sectors.json").write_text(json.dumps(entries), "utf-16")
    found = run("aggregate", folder / "sectors.json", "-o", folder / "out", *WITH_KEYS, code=2)
    assert {each["sector_number"]: each["error"] for each in found["bad_sectors"]} == {
        2728: "partition 0 does not verify for its chain data",
        2749: "its proof has 191 bytes, not 192",
        2779: "it has no proof",
    }
    assert all(str(each["sector_number"]) in found["error"] for each in found["bad_sectors"])
    assert not (folder / "out").exists()


def test_a_list_that_cannot_be_used_is_refused_with_the_cause(run, tmp_path):
    folder = shutil.copytree(AGGREGATES / "porep-2k-x3", tmp_path / "case")
    listing = folder / "sectors.json"
    a, b, c = json.loads(listing.read_text())
    assert "something else" in run("aggregate", listing, "-o", folder / a["proof"], code=2)["error"]
    for entries, causes in (
        ([a | {"proof": "gone"}, b, c | {"proof": "lost"}], ["69582: ", "gone", "69597: ", "lost"]),
        ([a | {"proof": "ab" * 192}, b | {"proof": "\0"}], ["2 of the 2", "must name a file"]),
        ([a, b | {"kind": "snap"}], ["not of snap"]),
        ([a, b | {"seed": None}], ["sectors.json[1] lacks seed"]),
        ({"sectors": [a]}, ["not a JSON list"]),
        ([], ["at least one"]),
    ):
        listing.write_text(json.dumps(entries))
        error = run("aggregate", listing, *WITH_KEYS, code=2)["error"]
        assert all(cause in error for cause in causes)


def test_a_faulty_list_of_seals_is_not_taken_for_a_posts(run, tmp_path):
    entries = json.loads((AGGREGATES / "porep-2k-x2/sectors.json").read_text())
    listing = tmp_path / "list"
    for listed, cause in (
        (
            [{k: v for k, v in each.items() if k != "comm_d"} for each in entries],
            "[0] lacks comm_d",
        ),
        ({"sectors": entries}, "not a JSON list"),
    ):
        listing.write_text(json.dumps(listed))
        assert cause in run("verify", "--sectors", listing, code=2)["error"]


def test_a_sectors_own_aggregate_in_hex_is_refused_as_such(run, tmp_path):
    [entry] = json.loads((AGGREGATES / "porep-2k-ni-x1/sectors.json").read_text())
    (tmp_path / entry["proof"]).write_text(golden_aggregate("porep-2k-ni-x1").hex())
    (tmp_path / "list").write_text(json.dumps([entry]))
    assert "cannot be combined" in run("aggregate", tmp_path / "list", *WITH_KEYS, code=2)["error"]


def test_finished_jobs_are_named_by_id_or_label_even_once_pruned(run, jobs, tmp_path):
    first, second = golden_sectors("porep-2k-x2")
    a, b = record_sector(jobs, first, "sunday"), record_sector(jobs, second, "monday")
    batches.join(jobs.database, "monday", a)  # It was proved already when it was submitted again.
    prune(jobs.database, jobs.store, max_age=0, budget=0)
    made = run("aggregate", "--label", "monday", *WITH_KEYS)
    assert bytes.fromhex(made["proof"]) == golden_aggregate("porep-2k-x2")
    listing, out = tmp_path / "list.json", tmp_path / "out"
    run("aggregate", b[:9], a, "-o", out, "--sectors-output", listing, *WITH_KEYS)
    assert cuzk.read_sectors(listing) == list(golden_sectors("porep-2k-x2")[::-1])
    assert run("verify", "--sectors", listing, "--proof", out, *WITH_KEYS)["valid"]

    bare = record_sector(jobs, golden_sectors("porep-2k-x1")[0], chain_data=False)
    for words, cause in {
        (a, bare): f"job {bare} (porep-2k) has no chain data",
        (a, made["job_id"]): "is no PoRep",
        (a, "--label", "monday"): "listed more than once",
        ("--label", "tuesday"): "no job has the label",
        (listing, a): "one JSON list",
    }.items():
        assert cause in run("aggregate", *words, *WITH_KEYS, code=2)["error"]


def test_a_job_gains_its_chain_data_when_it_is_submitted_again(run, jobs):
    sector = golden_sectors("porep-2k-x5")[0]
    submit = "submit", CASES / "porep-2k-a/c1.json", *WITH_KEYS
    job_id = run(*submit)["job_id"]
    assert "has no proof: it is queued" in run("aggregate", job_id, code=2)["error"]
    run("cancel", job_id)
    record_sector(jobs, sector, chain_data=False, request=golden_request("porep-2k-a"))
    assert "has no chain data" in run("aggregate", job_id, code=2)["error"]
    run(*submit, "--miner-id", sector.miner_id, "--sector-num", sector.sector_number)
    assert run("aggregate", job_id, *WITH_KEYS)["status"] == "completed"


@pytest.mark.parametrize(
    "wrong", [{"kind": "snap"}, {"kind": "seal"}, {"registered_proof": 99}, {"seed": "0" * 64}]
)
def test_a_wrong_entry_of_a_list_is_named_by_its_place(tmp_path, wrong):
    first, second = json.loads((AGGREGATES / "porep-2k-x2/sectors.json").read_text())
    (listing := tmp_path / "list.json").write_text(json.dumps([first, second | wrong]))
    with pytest.raises(cuzk.InputError, match=r"list\.json\[1\]: "):
        cuzk.read_sectors(listing)


def test_the_python_api(tmp_path):
    keys = {"home": tmp_path, "params": KEYS, "test_params": True}
    sectors = cuzk.read_sectors(AGGREGATES / "porep-2k-x2/sectors.json")
    [ni], finished = golden_sectors("porep-2k-ni-x1"), golden_aggregate("porep-2k-ni-x1")
    with cuzk.Prover(backend="cpu", **keys) as prover:
        proof = prover.aggregate(sectors)
        with pytest.raises(cuzk.InputError, match="cannot be combined"):
            prover.aggregate([replace(ni, proof=finished)])
    assert (proof.data, proof.test_key) == (golden_aggregate("porep-2k-x2"), True)
    assert cuzk.verify(sectors, proof, **keys)
    assert not cuzk.verify(sectors[::-1], proof, **keys)
    assert cuzk.verify(ni, finished, **keys)
    assert cuzk.verify(golden_request("porep-2k-ni-a"), finished, **keys)
    names = "registered_proof", "miner_id", "sector_number", "comm_r", "comm_d", "ticket"
    seedless = cuzk.read_chain_data(**{name: getattr(ni, name) for name in names})
    assert cuzk.verify(seedless, finished, **keys)
    assert not cuzk.verify(ni, ni.proof, **keys)


def test_the_srs_is_listed_checked_and_told_from_the_official_one(run, tmp_path, monkeypatch):
    path = tmp_path / "keys" / SRS_NAME
    shutil.copytree(KEYS, path.parent)
    srs, sound = ("srs", "--params", path.parent), path.read_bytes()
    [listed] = run("params", "list", *srs)
    assert (listed["circuit"], listed["official"], listed["problem"]) == ("srs", False, None)
    assert run("params", "check", *srs, "--test-params")[0]["ok"]
    assert "not Filecoin's official SRS" in run("params", "check", *srs, code=2)["error"]
    assert "folder of test keys" in run("params", "fetch", *srs, code=2)["error"]

    negated = bytearray(sound)
    negated[-96] ^= 0x20
    path.write_bytes(negated)
    [checked] = run("params", "check", *srs, "--test-params", code=1)
    assert "h_b is not powers" in checked["problem"]

    path.write_bytes(sound)
    files, digest = manifest.official_files(), hashlib.blake2b(sound).hexdigest()[:32]
    monkeypatch.setitem(files, SRS_NAME, replace(files[SRS_NAME], digest=digest))
    assert run("params", "check", *srs)[0]["official"]


@pytest.mark.long
def test_a_generated_srs_serves_the_largest_aggregate(run, tmp_path):
    keys = shutil.copytree(KEYS, tmp_path / "keys")
    with_keys, listing = (
        ("--params", keys, "--test-params"),
        AGGREGATES / "porep-2k-x4/sectors.json",
    )
    assert run("params", "generate", "srs", *with_keys)["size"] == 16 + 288 * 2 * 8192
    assert run("params", "check", "srs", *with_keys)[0]["ok"]
    run("aggregate", listing, "-o", tmp_path / "out", *with_keys)
    verify = "verify", "--sectors", listing, "--proof", tmp_path / "out"
    assert run(*verify, *with_keys)["valid"]
    assert "another SRS" in run(*verify, *WITH_KEYS, code=1)["error"]


def test_a_non_interactive_sample_is_sealed_or_refused(run, tmp_path):
    sample = "sample", "--non-interactive", "-o", tmp_path / "c1.json"
    run(*sample, "porep-2k")
    statement = load_statement(cuzk.read_request(tmp_path / "c1.json"))
    assert (statement.proof_type.number, statement.partitions) == (15, 13)
    assert "takes sealing" in run(*sample, "porep-32g", code=2)["error"]
    assert "only PoRep" in run(*sample, "snap-2k", code=2)["error"]
