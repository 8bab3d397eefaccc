"""Chain data and proofs as Lotus and Curio print them. Each text follows its format string."""

import base64
import json

import cbor2
import pytest

import cuzk
from cuzk.filecoin.formats.proof_files import Wanted, parse_proof
from cuzk.filecoin.registry import Kind
from tests.filecoin.test_chain import PROOF, b64, cid, lotus_json
from tests.golden_aggregates import AGGREGATES, golden_aggregate, golden_sectors
from tests.golden_cases import CASES

KEYS = ("--params", CASES.parent / "params", "--test-params")
SEAL, SNAP, POST, WINNING = map(lotus_json, ("porep-2k-a", "snap-2k", "wpost-2k", "winning-2k"))
POST_PROOF = (CASES / "wpost-2k/proof.bin").read_bytes()
OTHER_PROOF = POST_PROOF[:192]
MINER, NUMBER = SEAL["Miner"], SEAL["Number"]
COMM_R, COMM_D = SEAL["SealedCID"]["/"], SEAL["UnsealedCID"]["/"]
TICKET, SEED = (base64.b64decode(SEAL[name]) for name in ("Randomness", "InteractiveRandomness"))
OWNER = ("--miner-id", MINER, "--registered-proof", 5)
_BYTES = ("Randomness", "InteractiveRandomness", "Proof", "ProofBytes")


def go(value, names=True, name=""):
    """Print a JSON value as Go's %+v would, or without `names` as its %v would."""
    if isinstance(value, dict) and "/" in value:
        return value["/"]
    if isinstance(value, dict):
        fields = ((f"{k}:" if names else "") + go(each, names, k) for k, each in value.items())
        return "{" + " ".join(fields) + "}"
    if name in _BYTES:
        value = list(base64.b64decode(value))
    if isinstance(value, list):
        return "[" + " ".join(go(each, names) for each in value) + "]"
    return str(value)


def event(name, **user):
    return f"7.\t2026-01-01 10:00:00:\t[event;sealing.{name}]\t{json.dumps({'User': user})}\n"


def psql(*rows):
    lines = [" " + " | ".join(map(str, row)) for row in (rows[0], *(r.values() for r in rows))]
    rule = "+".join("-" * (len(name) + 2) for name in rows[0])
    return "\n".join([lines[0], rule, *lines[1:], f"({len(rows)} rows)\n"])


def curio_row(sector):
    return {
        "sp_id": sector.miner_id,
        "sector_number": sector.sector_number,
        "reg_seal_proof": sector.registered_proof,
        "ticket_value": "\\x" + sector.ticket.hex(),
        "tree_d_cid": cid(sector.comm_d.hex(), "0181e203922020")["/"],
        "tree_r_cid": cid(sector.comm_r.hex())["/"],
        "seed_value": "\\x" + sector.seed.hex(),
        "porep_proof": "\\x" + sector.proof.hex(),
        "failed_reason": "",
    }


def message(parameters):
    return {"Version": 0, "To": f"f0{MINER}", "Method": 5, "Params": b64(cbor2.dumps(parameters))}


STATUS = (
    f"SectorID:\t{NUMBER}\nStatus:\t\tProving\nCIDcommD:\t{COMM_D}\nCIDcommR:\t{COMM_R}\n"
    f"Ticket:\t\t{TICKET.hex()}\nTicketH:\t-880\nSeed:\t\t{SEED.hex()}\nSeedH:\t\t40\n"
    f"Precommit:\t<nil>\nCommit:\t\t<nil>\nProof:\t\t{PROOF.hex()}\nDeals:\t\t[0]\nRetries:\t0\n"
    "\nExpiration Info\nOnTime:\t\t0\nEarly:\t\t0\n"
)
ON_CHAIN = (
    "\nSector On Chain Info\nSealProof:\t\t5\nActivation:\t\t55 (3 minutes ago)\n"
    f"SectorID:\t\t{{Miner: {MINER}, Number: {NUMBER}}}\n"
)
LOG = (
    "--------\nEvent Log:\n"
    + event("SectorStartCC", ID=NUMBER, SectorType=5)
    + event("SectorTicket", TicketValue=b64(TICKET), TicketEpoch=-880)
    + '3.\t[event;sealing.SectorPreCommit1]\t{"User":{"PreCommit1Out":"eyJf... truncated\n'
    + event("SectorPreCommit2", Sealed=SEAL["SealedCID"], Unsealed=SEAL["UnsealedCID"])
    + event("SectorSeedReady", SeedValue=b64(SEED), SeedEpoch=40)
    + event("SectorCommitted", Proof=b64(PROOF))
)
SNAPPED = event(
    "SectorReplicaUpdate",
    Out={"NewSealed": SNAP["NewSealedSectorCID"], "NewUnsealed": SNAP["NewUnsealedSectorCID"]},
) + event("SectorProveReplicaUpdate", Proof=b64(OTHER_PROOF))
NESTED = {"SealProof": 5, "SectorID": {"Miner": MINER, "Number": NUMBER}}
NESTED |= dict([*SEAL.items()][3:])
ROW = curio_row(golden_sectors("porep-2k-x5")[0])
POST_PARAMETERS = [3, [[0, b""]], [[10, POST_PROOF]], 100, bytes(32)]
POST_CBOR = cbor2.dumps(POST_PARAMETERS)

OUTPUTS = {
    "status": (STATUS, *OWNER),
    "status on chain": (STATUS + ON_CHAIN,),
    "status of a snapped sector": (STATUS + ON_CHAIN + LOG + SNAPPED,),
    "status in a narrow terminal": (STATUS.replace(PROOF.hex(), PROOF.hex("\n", -30)), *OWNER),
    "event log": (LOG, "--miner-id", MINER, "--sector-num", NUMBER),
    "SectorsStatus": (
        json.dumps(
            {
                "jsonrpc": "2.0",
                "result": {"SectorID": NUMBER, "CommD": {"/": COMM_D}, "CommR": {"/": COMM_R}}
                | {"Ticket": {"Value": b64(TICKET)}, "Seed": {"Value": b64(SEED), "Epoch": 40}}
                | {"Proof": b64(PROOF), "SealProof": 0, "Activation": 0},
            }
        ),
        *OWNER,
    ),
    "daemon's log": (
        f"2026-01-01T10:00:00.000Z\tDEBUG\tvm\tvm/syscalls.go:279\tVerif r:{COMM_R}; d:{COMM_D}; "
        f"m:f0{MINER}; t:{TICKET.hex()}; s:{SEED.hex()}; N:{NUMBER}; p:{PROOF.hex()}\n",
        *OWNER[2:],
    ),
    "seal with names": (f"invalid seal: &{go(NESTED)} (RetCode=16)",),
    "seal without names": (f"invalid seal: {go(NESTED, names=False)}",),
    "PoSt with names": (f"\x1b[31mERROR\x1b[0m\twdpost\tinvalid PoSt {go(POST)}\n",),
    "PoSt without names": (f"invalid PoSt {go(POST, names=False)}",),
    "PoSt in a JSON log": (
        json.dumps({"level": "info", "msg": "start"})
        + "\n"
        + json.dumps({"level": "error", "msg": f"invalid PoSt {go(POST)}"}),
    ),
    "Curio's table": (psql(ROW),),
    "Curio's record": ("-[ RECORD 1 ]--+---\n" + "".join(f"{k} | {v}\n" for k, v in ROW.items()),),
}


@pytest.mark.parametrize("name", OUTPUTS)
def test_an_output_verifies_however_it_was_saved(run, tmp_path, name):
    text, *flags = OUTPUTS[name]
    for saved in (text.encode(), text.replace("\n", "\r\n").encode("utf-16")):
        (tmp_path / "output").write_bytes(saved)
        assert run("verify", "output", *flags, *KEYS)[1].get("valid"), run.notes
    wrong = "--randomness" if "PoSt" in name else "--seed"
    assert run("verify", "output", *flags, wrong, go([1] * 32), *KEYS)[0] == 1


def test_the_flags_choose_between_a_snapped_sector_s_two_proofs(tmp_path):
    (path := tmp_path / "status").write_text(STATUS + ON_CHAIN + LOG + SNAPPED)
    assert cuzk.read_chain_data(path).proof == PROOF
    snap = cuzk.read_chain_data(path, kind="snap")
    assert (snap.proof, snap.registered_proof) == (OTHER_PROOF, 0)
    assert (cid(snap.comm_r_old.hex())["/"], cid(snap.comm_r_new.hex())) == (
        COMM_R,
        SNAP["NewSealedSectorCID"],
    )
    for kind, proof in {Kind.POREP: PROOF, Kind.SNAP: OTHER_PROOF}.items():
        for text in (STATUS + LOG + SNAPPED, LOG + SNAPPED):
            assert parse_proof(text.encode(), "it", None, Wanted(kind)) == proof
    with pytest.raises(cuzk.InputError, match="only with --log"):
        parse_proof(STATUS.encode(), "it", None, Wanted(Kind.SNAP))


@pytest.mark.parametrize(
    "line",
    [
        "Computing WinningPoSt ;[{{SealProof:5 SectorNumber:{} SectorKey:<nil> SealedCID:{}}}]; {}",
        "invalid winning post (block: bafy2bzace, {3}; [{{5 {0} {1}}}])",
    ],
)
def test_a_winning_post_s_challenge_is_read_from_the_log(tmp_path, line):
    [sector], drawn = WINNING["ChallengedSectors"], base64.b64decode(WINNING["Randomness"])
    values = sector["SectorNumber"], sector["SealedCID"]["/"], go(list(drawn)), drawn.hex()
    (tmp_path / "log").write_text(line.format(*values))
    (tmp_path / "json").write_text(json.dumps(WINNING))
    logged, expected = (cuzk.read_chain_data(tmp_path / name) for name in ("log", "json"))
    assert logged.kind is Kind.WINNING and logged.public_inputs(0) == expected.public_inputs(0)


@pytest.mark.parametrize(
    "saved",
    [
        POST_CBOR,
        POST_CBOR.hex(),
        base64.encodebytes(POST_CBOR),
        json.dumps(message(POST_PARAMETERS), indent=2),
        json.dumps({"Message": message(POST_PARAMETERS), "Signature": {"Type": 2}}),
        cbor2.dumps([[0, b"\0\1", b"\0\2", 1, b"", 1, b"", b"", 5, POST_CBOR], b"\2"]).hex(),
        "Took 2s\n" + json.dumps([{"Deadline": 3, "Proofs": POST["Proofs"]}], indent=2),
        f"ERROR\tgenerated incorrect window post proof\t{json.dumps({'post': POST['Proofs']})}",
        f"f01001\tf01000\t0\t5\t{POST_CBOR.hex()}\t16\t\n",
        psql({"sp_id": MINER, "proof_params": "\\x" + POST_CBOR.hex()}),
        go(list(POST_PROOF)),
    ],
    ids=range(11),
)
def test_a_post_is_found_in_its_message(saved):
    data = saved if isinstance(saved, bytes) else saved.encode()
    assert parse_proof(data, "it", None, Wanted(Kind.WPOST)) == POST_PROOF


def test_one_proof_is_picked_out_of_several():
    batch = cbor2.dumps([[[7, []], [8, []]], [PROOF, OTHER_PROOF], b"", None, False, False])
    assert parse_proof(batch, "it", None, Wanted(Kind.POREP, 8)) == OTHER_PROOF
    with pytest.raises(cuzk.InputError, match="--sector-num"):
        parse_proof(batch, "it", None, Wanted(Kind.POREP, 9))
    block = {
        "WinPoStProof": [{"PoStProof": 0, "ProofBytes": b64(PROOF)}],
        "BlsMessages": [message(POST_PARAMETERS)],
    }
    assert parse_proof(json.dumps(block).encode(), "it", None, Wanted(Kind.WINNING)) == PROOF


def test_an_aggregate_is_verified_from_lotus_s_or_curio_s_data(run, tmp_path):
    sectors, proof = golden_sectors("porep-2k-x4"), golden_aggregate("porep-2k-x4")
    infos = [
        {
            "Number": each.sector_number,
            "Randomness": b64(each.ticket),
            "InteractiveRandomness": b64(each.seed),
            "SealedCID": cid(each.comm_r.hex()),
            "UnsealedCID": cid(each.comm_d.hex(), "0181e203922020"),
        }
        for each in sectors
    ]
    whole = {"Miner": MINER, "SealProof": 5, "AggregateProof": 1, "Proof": b64(proof)}
    whole["Infos"] = infos
    commit = message([[[each.sector_number, []] for each in sectors], [], proof, 1, False, False])
    texts = {"json": json.dumps(whole), "log": f"failed: {go(whole)}", "commit": json.dumps(commit)}
    for name, text in (texts | {"rows": psql(*map(curio_row, sectors))}).items():
        (tmp_path / name).write_text(text)
    keys = "--params", AGGREGATES / "params", "--test-params"
    for words in (
        ["json"],
        ["log"],
        ["commit", "--sectors=rows"],
        ["--sectors=json", "--proof=commit"],
    ):
        assert run("verify", *words, *keys)[1].get("valid"), (words, run.notes)
    assert [each.proof for each in cuzk.read_sectors("rows")] == [each.proof for each in sectors]


@pytest.mark.parametrize(
    ("text", "flags", "cause"),
    [
        (STATUS, (), "lacks registered_proof, miner_id"),
        (STATUS.replace(f"Proof:\t\t{PROOF.hex()}\n", ""), OWNER, "--proof"),
        (STATUS.replace(PROOF.hex(), PROOF.hex()[:-20]), OWNER, "was all of it copied"),
        (STATUS + STATUS.replace(SEED.hex(), TICKET.hex()), OWNER, "different values of seed"),
        (f"invalid PoSt {go(POST)}"[:-200], (), "cut short"),
    ],
    ids=range(5),
)
def test_an_output_that_will_not_do_gets_a_cause_and_no_verdict(run, tmp_path, text, flags, cause):
    (tmp_path / "output").write_text(text)
    code, found = run("verify", "output", *flags, *KEYS)
    assert code == 2 and cause in found["error"]


def test_a_test_key_is_named_as_a_cause(run, tmp_path, monkeypatch):
    (tmp_path / "output").write_text(json.dumps(POST))
    assert "is a test key" in run("verify", "output", "--randomness", "01" * 32, *KEYS)[1]["error"]

    # The home's test key made the proof, and another key stands in for the official one.
    (tmp_path / "home/test-params").symlink_to(KEYS[1])
    run("params", "generate", "wpost-2k", "--params", "other", "--backend", "cpu")
    monkeypatch.setattr("cuzk.verdict.uses_test_key", lambda *_: False)
    code, found = run("verify", "output", "--params", "other", "--test-params")
    assert code == 1 and "made with this home's test key" in found["error"]


def test_a_list_is_refused_by_its_size_before_its_entries_are_read(tmp_path):
    path = tmp_path / "list"
    for text, cause in {
        json.dumps([{"kind": "no such kind"}] * 100_000): "at most 819 sectors .* lists 100,000",
        "[" + "[]," * 300_000 + "broken": "too large",
        "[" + " " * (33 << 20) + "broken": "too large",
        '[\n{"a": 1},\n{"a" 2}\n]': "on line 3",
        '[\n{"a": 1},\n{"a":': "on line 3",
    }.items():
        path.write_text(text)
        with pytest.raises(cuzk.InputError, match=cause):
            cuzk.read_sectors(path)
