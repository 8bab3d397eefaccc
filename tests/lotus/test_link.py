"""The worker's side of Lotus's protocol, against a miner that can be made to misbehave."""

import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from cuzk.errors import InputError
from cuzk.filecoin.registry import Kind
from cuzk.service.lotus import calls
from cuzk.service.lotus.credentials import api_infos
from cuzk.service.lotus.miner import Miner
from cuzk.storage.ledger import interests
from cuzk.storage.ledger.interests import Party
from tests.filecoin.test_chain import b64
from tests.lotus.rig import C1, SECTOR, FakeMiner, api_info, linked
from tests.rpc.rig import stamps
from tests.servers import until


def test_a_result_is_repeated_until_it_is_acknowledged_across_restarts_of_both(start, miner):
    with linked(start, miner.server_port, working=False) as rig:
        call = miner.commit()
        assert call["Sector"] == SECTOR["ID"]
        until(rig.jobs.ledger.unfinished)
        cut_short = calls.new_call(Kind.SNAP, C1.miner_id, 2)
        miner.refusal = "the datastore is busy"
        interests.record(rig.jobs.database, cut_short, None)

    with linked(start, miner.server_port) as rig:
        proved = [call, b64(stamps(C1)), None]
        until(lambda: miner.returns.count(proved) >= 2)
        assert {error["Code"] for c, _, error in miner.returns if c["ID"] == cut_short.id} == {101}
        miner.answers["Session"], miner.refusal = "second", "result for call 1 already reported"
        until(
            lambda: len(miner.workers) == 3 and not interests.read(rig.jobs.database, Party.LOTUS)
        )
        assert len(rig.engine.started) == 1


def test_bad_calls_are_named_and_strangers_refused(start, miner):
    with linked(start, miner.server_port) as rig:
        for token in (None, "reader", "forged", "liar"):
            assert miner.post("Version", token=token).status_code == 401
        assert miner.post("SealPreCommit1").json()["error"]["code"] == -32601
        assert "base64" in miner.post("SealCommit2", SECTOR, "?").json()["error"]["message"]

        another = SECTOR | {"ID": {"Miner": C1.miner_id, "Number": 0}}
        miner.post("SealCommit2", another, b64(C1.payloads[0]))
        [(_, proof, error)] = until(lambda: miner.returns)
        assert proof is None and "replica_id is not that of" in error["Message"]

        rig.engine.faults[Kind.POREP].append(InputError("a fault"))
        miner.post("SealCommit2", SECTOR, b64(C1.payloads[0]))
        assert "a fault" in until(lambda: miner.returns[1:])[0][2]["Message"]

        rig.link.drain()
        assert miner.post("Session").json()["result"] == str(uuid.UUID(int=0))
        assert not miner.offered()
        assert miner.commit()  # A call that was on its way waits for the next start.


@pytest.mark.parametrize("token", ["reader", "forged"])
def test_a_token_that_will_not_do_is_refused_at_the_start(start, miner, token):
    with pytest.raises(InputError, match="--perm admin"), linked(start, miner.server_port, token):
        pass


def test_the_miner_s_address_is_read_as_lotus_spells_it():
    for address, url in {
        "/ip6/::1/tcp/2345/http\n": "http://[::1]:2345/rpc/v0",
        "/dns/miner.example/tcp/8443/wss": "https://miner.example:8443/rpc/v0",
        "ws://10.0.0.2:2345/rpc/v0": "http://10.0.0.2:2345/rpc/v0",
    }.items():
        assert str(Miner(f"a.b-c_d:{address}").url) == url
    for wrong in ("/ip4/127.0.0.1/tcp/2345/http", "http://miner:2345", "secret", "secret:miner"):
        with pytest.raises(InputError, match="must be TOKEN") as caught:
            Miner(wrong)
        assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    ("token", "answers", "cause"),
    [
        ("liar", {}, "answered AuthVerify .* not as a Lotus miner would"),
        ("operator", {"ActorAddress": 1000}, "answered ActorAddress"),
        ("operator", {"ActorSectorSize": "2048"}, "answered ActorSectorSize"),
    ],
)
def test_an_answer_of_the_wrong_type_is_refused(start, miner, token, answers, cause):
    miner.answers |= answers
    with pytest.raises(InputError, match=cause), linked(start, miner.server_port, token):
        pass


def test_the_chain_daemon_s_address_is_refused_at_the_start(start, miner):
    miner.is_daemon = True
    with pytest.raises(InputError, match="chain daemon's"), linked(start, miner.server_port):
        pass


def test_a_token_in_the_flag_and_an_empty_variable_are_refused(run, monkeypatch):
    code, found = run("serve", "--lotus-miner", api_info(1, "hush" * 100))
    assert code == 2 and "must name a file" in found["error"] and "hush" not in run.notes
    assert "must name a file" in run("serve", "--lotus-miner", "")[1]["error"]
    monkeypatch.setenv("CUZK_LOTUS_MINER", "")
    code, found = run("serve")
    assert code == 2 and "is set but empty" in found["error"]


def test_a_file_of_tokens_is_read_as_people_save_it(tmp_path):
    file = tmp_path / "miners"
    for encoding in ("utf-8-sig", "utf-16"):
        file.write_text(f"# Ours\r\nexport {api_info(1)}\r\n\r\n{api_info(2)}\r\n", encoding)
        assert [Miner(each).url.port for each in api_infos([str(file)])] == [1, 2]
    file.write_text("\n")
    with pytest.raises(InputError, match="is empty"):
        api_infos([str(file)])


@pytest.mark.slow
def test_each_of_several_miners_gets_its_own_results(start, miner, tmp_path):
    with FakeMiner(actor=7) as other:
        (file := tmp_path / "miners").write_text(
            f"{api_info(miner.server_port)}\n{api_info(other.server_port)}\n"
        )
        with linked(start, None, lotus_miner=str(file)) as rig:
            ours = miner.commit()
            theirs = other.commit(SECTOR | {"ID": {"Miner": 7, "Number": 1}})
            until(lambda: not interests.read(rig.jobs.database, Party.LOTUS))
        assert miner.returns == [[ours, b64(stamps(C1)), None]]
        assert [(call, proof) for call, proof, _ in other.returns] == [(theirs, None)]


def test_sixty_calls_at_once_are_all_taken(start, miner):
    with linked(start, miner.server_port, working=False) as rig, ThreadPoolExecutor(60) as pool:
        taken = {call["ID"] for call in pool.map(lambda _: miner.commit(), range(60))}
        recorded = {call.id for call, _ in interests.read(rig.jobs.database, Party.LOTUS)}
        assert len(taken) == 60 and recorded == taken
