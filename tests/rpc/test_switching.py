"""The shadow and first roles, beside a scripted prover."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from unittest.mock import Mock

import grpc
import httpx
import pytest
from sqlalchemy import func, select

from cuzk import cli
from cuzk.errors import DeviceError, DeviceLostError, InputError, KeyFileError
from cuzk.filecoin.registry import Kind
from cuzk.incidents import listening
from cuzk.keys.store import KeyStore
from cuzk.service.grpc.schema import MESSAGE_LIMITS, SERVICE, pb
from cuzk.service.switching import roles
from cuzk.settings import load_settings
from cuzk.storage.errors import StorageError
from cuzk.storage.history.relays import shadow_report
from cuzk.storage.ledger.models import Relay
from tests.golden_cases import CASES, golden_request
from tests.rpc.rig import CANCELLED, COMPLETED, FAILED, TIMEOUT, StandInEngine, sample, stamps
from tests.servers import until

KEYS = CASES.parent / "params"
SECTOR, SECTOR_PROOF = golden_request("porep-2k-a"), (CASES / "porep-2k-a/proof.bin").read_bytes()
POST = replace(golden_request("wpost-2k"), payloads=golden_request("wpost-2k").payloads[:2])
POST_PROOF = (CASES / "wpost-2k/proof.bin").read_bytes()[:192]
BAD_POST = replace(POST, randomness=b"\1" * 32)


class Other(grpc.GenericRpcHandler):
    """Answers with `proof`, or as `script` does, once `gate` is open."""

    def __init__(self):
        self.proof, self.script, self.calls, self.gate = POST_PROOF, None, [], threading.Event()
        self.gate.set()

    def service(self, details):
        method = details.method.rpartition("/")[2]

        def handle(message, context):
            self.calls.append((method, message))
            self.gate.wait(60)
            if self.script:
                return self.script(context)
            result = pb.AwaitProofResponse(job_id="theirs", status=COMPLETED, proof=self.proof)
            replies = {"Prove": pb.ProveResponse(result=result), "AwaitProof": result}
            return replies.get(method, pb.SubmitProofResponse(job_id="theirs")).SerializeToString()

        return grpc.unary_unary_rpc_method_handler(handle)


@pytest.fixture
def other():
    other = Other()
    server = grpc.server(ThreadPoolExecutor(4), [other], options=MESSAGE_LIMITS)
    other.address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    yield other
    other.gate.set()
    server.stop(0).wait()


def with_real_verifier(settings):
    engine, keys = StandInEngine(settings), KeyStore(settings.home, KEYS, test_params=True)
    engine.keys.verifying_key = keys.verifying_key
    engine.keys.find_verifying_key = keys.find_verifying_key
    return engine


def without_a_card(settings):
    engine = with_real_verifier(settings)
    engine.start = Mock(side_effect=[DeviceError("there is no card for us"), None])
    return engine


def lose_the_card(rig):
    rig.engine.faults[Kind.WINNING].append(DeviceLostError("the card is gone"))
    assert rig.prove(sample(Kind.WINNING)).status == COMPLETED  # By the other prover.


@pytest.fixture
def beside(start, other):
    def start_in(role, make_engine=with_real_verifier, working=False, **flags):
        return start(make_engine, working, other_prover=other.address, role=role, **flags)

    return start_in


@pytest.fixture
def run(capsys):
    def run_command(*words):
        code = cli.run([*map(str, words), "--json"])
        return code, json.loads(capsys.readouterr().out)

    return run_command


def report_of(rig, requests):
    def complete():
        report = shadow_report(rig.jobs.database, None, None, None)
        return report["requests"] == requests and report

    return until(complete)


def test_a_shadow_passes_on_whatever_is_sent_and_answered(beside, other):
    rig = beside("shadow")

    def refuse(context):
        context.set_trailing_metadata([("why", dict(context.invocation_metadata())["asked"])])
        assert context.time_remaining() < 100
        context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "no room: --type é")

    for method in ("Prove", "GetStatus", "NotInventedYet"):
        call = rig.client.channel.unary_unary(f"/{SERVICE.full_name}/{method}")
        other.script = lambda _: b"\xff any bytes"
        assert call(b"\xff no message") == b"\xff any bytes"
        assert other.calls[-1] == (method, b"\xff no message")
        other.script = refuse
        with pytest.raises(grpc.RpcError) as caught:
            call(b"", timeout=90, metadata=[("asked", "this")])
        error = caught.value
        assert (error.code().name, error.details()) == ("RESOURCE_EXHAUSTED", "no room: --type é")
        assert ("why", "this") in error.trailing_metadata()


def test_a_shadow_verifies_both_and_lists_each_disagreement(beside, other, run):
    rig = beside("shadow", metrics_listen="127.0.0.1:0")
    assert rig.prove(POST).proof == POST_PROOF
    other.proof = SECTOR_PROOF
    assert rig.result(rig.submit(SECTOR).job_id).proof == SECTOR_PROOF
    assert rig.prove(POST, request_id="wrong").proof == SECTOR_PROOF
    rig.prove(BAD_POST)
    report_of(rig, 4)
    code, report = run("shadow")
    totals = [report[name] for name in ("requests", "ours_valid", "theirs_valid", "disagreements")]
    assert (code, totals) == (0, [4, 3, 2, 1])
    assert (
        report["kinds"]["porep"]["theirs_p95_ms"] > 0 < report["kinds"]["wpost"]["ours_median_ms"]
    )
    [found] = report["disagreeing"]
    assert (found["request_id"], found["theirs"]) == ("wrong", "invalid")
    assert rig.jobs.request(found["job_id"]) == replace(POST, sector_number=None)
    assert {priority.name for _, priority in rig.engine.started} == {"LOW"}

    rig.engine.faults[Kind.POREP].append(DeviceError("a flipped bit"))
    rig.prove(SECTOR)
    assert "a flipped bit" in report_of(rig, 5)["disagreeing"][1]["summary"]
    assert run("shadow")[0] == 1 and run("shadow", "--kind", "wpost")[0] == 0
    assert cli.run(["shadow"]) == 1
    page = httpx.get(f"http://{rig.server.metrics_address}/metrics", trust_env=False).text
    assert 'cuzk_shadow_disagreements_total{proof_kind="porep_c2"} 1.0' in page


def test_nothing_of_ours_holds_up_the_answer_and_what_is_left_is_saved(beside, monkeypatch):
    rig = beside("shadow", max_queued_jobs=1)
    rig.engine.held.add(Kind.WPOST)
    with rig.jobs.database._writer:  # The ledger is stuck too.
        assert [rig.prove(POST).proof for _ in range(3)] == [POST_PROOF] * 3
    report = report_of(rig, 2)
    assert (report["ours_untried"], report["theirs_valid"], len(report["saved"])) == (2, 2, 1)
    rig.engine.held.clear()
    report_of(rig, 3)

    def disk_is_full(*_):
        raise StorageError("no space left")

    monkeypatch.setattr(rig.jobs.store, "put_request", disk_is_full)
    rig.engine.faults[Kind.WINNING].append(DeviceLostError("the card is gone"))
    for count in (4, 5):
        assert rig.prove(sample(Kind.WINNING)).proof == POST_PROOF
        report = report_of(rig, count)
    assert [each["saved"] for each in report["disagreeing"]] == [False]
    assert report["kinds"]["winning"]["ours_untried"] == 1


@pytest.mark.slow
def test_saved_requests_stay_within_the_budget_and_a_replay_counts(beside, run, wpost_params):
    rig = beside("shadow", without_a_card, store_budget="80KiB")
    for request in (*(sample(Kind.WPOST, seed) for seed in range(3)), POST):
        rig.prove(request)
    saved = report_of(rig, 4)["saved"]
    assert len(saved) == 2 and rig.jobs.request(saved[-1]).payloads == POST.payloads
    assert run("replay", saved[-1], "--params", wpost_params, "--test-params")[0] == 0
    report = report_of(rig, 4)
    assert (report["ours_valid"], report["saved"]) == (1, saved[:1])


def test_a_shadow_leaves_the_cards_alone_unless_it_is_given_some(monkeypatch):
    monkeypatch.setattr(roles, "count_cards", lambda: (1, ""))
    monkeypatch.setattr(roles.Engine, "start", lambda engine: None)

    def backend_and_reason(**flags):
        given = {"other_prover": "127.0.0.1:1", "role": "shadow", "backend": "auto"} | flags
        engine, reason = roles.open_engine(load_settings(given))
        return engine.settings.backend, bool(reason)

    assert backend_and_reason() == backend_and_reason(backend="cuda") == ("cpu", True)
    for flags in ({"vram": "8GiB"}, {"devices": "0"}, {"role": "first"}):
        assert backend_and_reason(**flags) == ("auto", False)
    assert backend_and_reason(backend="cpu") == ("cpu", False)
    for flags in ({"role": "first"}, {"role": "first", "other_prover": "localhost:9820"}):
        with pytest.raises(InputError, match=r"other.prover"):
            roles.check_role(load_settings(flags))


@pytest.mark.slow
def test_first_keeps_to_itself_what_it_can_prove_and_bad_input(beside, other):
    rig = beside("first", working=True)
    assert rig.prove(POST).proof == stamps(POST)
    assert rig.result(rig.submit(SECTOR).job_id).proof == stamps(SECTOR)
    bad_sector = replace(SECTOR, miner_id=1)
    refusals = [rig.prove(bad_sector)]
    assert not other.calls
    lose_the_card(rig)
    refusals.append(rig.prove(bad_sector))
    assert len(other.calls) == 1
    assert all(each.status == FAILED and "miner" in each.error_message for each in refusals)


@pytest.mark.parametrize("fault", [KeyFileError, DeviceError, DeviceLostError])
def test_first_hands_over_what_it_cannot_prove(fault, beside, other, run):
    rig = beside("first")
    rig.engine.faults[Kind.WPOST].append(fault("our trouble"))
    result = rig.prove(POST, request_id="mine")
    assert (result.status, result.proof) == (COMPLETED, POST_PROOF)
    assert pb.ProveRequest.FromString(other.calls[0][1]).submit.request_id.startswith("mine-")
    assert rig.metrics()['cuzk_hand_overs_total{proof_kind="window_post"}'] == 1
    until(lambda: [job for job in run("history")[1] if job["hand_overs"]])
    [handed] = run("history", result.job_id)[1]["hand_overs"]
    assert (handed["ours_error"], handed["theirs"]) == ("our trouble", "valid")


def test_first_returns_no_proof_that_it_can_show_to_be_wrong(beside, other, run):
    rig = beside("first", max_queued_bytes=1)
    wrong = rig.result(rig.submit(SECTOR).job_id)
    assert wrong.status == FAILED and not wrong.proof
    assert "max_queued_bytes" in wrong.error_message and "not valid" in wrong.error_message
    assert rig.prove(sample(Kind.WINNING)).proof == POST_PROOF  # There is no key to check it with.
    other.script = lambda context: context.abort(grpc.StatusCode.INTERNAL, "theirs broke")
    assert "theirs broke" in rig.prove(POST).error_message
    until(lambda: sum(len(job["hand_overs"]) for job in run("history")[1]) == 3)


def test_without_a_key_first_still_checks_length_and_points_and_cuts_junk_short(beside, other):
    rig, request = beside("first", max_queued_bytes=1), sample(Kind.WINNING)
    for other.proof in b"", POST_PROOF + bytes(8), POST_PROOF * 2, bytes(192), bytes(3 << 20):
        result = rig.prove(request)
        assert result.status == FAILED and "its proof is not valid" in result.error_message
    for size in 3 << 20, 5 << 20:
        junk = pb.ProveResponse(result={"status": FAILED, "error_message": "x" * size})
        other.script = lambda _, junk=junk: junk.SerializeToString()
        result = rig.prove(request)
        assert result.status == FAILED and len(result.error_message) < 3000
    assert "RESOURCE_EXHAUSTED" in result.error_message
    stored = select(func.count(), func.max(func.length(Relay.their_proof)))
    until(lambda: rig.jobs.database.read(lambda s: s.execute(stored).one()) == (7, 384), seconds=60)


def test_a_shadow_passes_only_once_it_has_proved_each_kind_and_a_kill_leaves_a_known_gap(
    beside, other, run
):
    rig = beside("shadow")
    assert run("shadow")[0] == 1
    rig.prove(POST)
    report_of(rig, 1)
    assert run("shadow")[0] == 0
    rig.engine.held.add(Kind.POREP)
    other.proof = SECTOR_PROOF
    for _ in range(3):
        rig.prove(SECTOR)
    until(lambda: run("shadow")[1]["waiting"] == 3)
    code, report = run("shadow")
    assert (code, report["missing"], report["lost"]) == (1, ["porep"], 0)

    rig.service._rpc._shadow._lease._file.close()  # As the process's death would.
    code, report = run("shadow")
    counts = [report[name] for name in ("requests", "ours_untried", "lost", "waiting")]
    assert (code, counts, report["missing"]) == (1, [4, 3, 3, 0], ["porep"])
    rig.engine.held.clear()


def test_a_post_that_we_refuse_goes_over_and_fails_only_if_both_do(beside, other):
    rig, heard = beside("first"), []
    with listening(heard.append):
        assert rig.prove(BAD_POST).proof == POST_PROOF
        until(lambda: rig.metrics()['cuzk_incidents_total{kind="fallback"}'])
        assert rig.metrics()["cuzk_proofs_failed_total"] == 0
        until(lambda: "the other prover answered" in httpx.get(rig.addresses["page"]).text)
        other.script = lambda context: context.abort(grpc.StatusCode.INTERNAL, "theirs broke")
        failure = rig.prove(BAD_POST).error_message
    assert "randomness" in failure and "theirs broke" in failure
    assert [each.kind for each in heard] == ["fallback", "fallback", "post_failed"]
    until(lambda: rig.metrics()['cuzk_incidents_total{kind="post_failed"}'])
    until(lambda: not rig.server._broker.recorder._writes.items)
    assert rig.metrics()['cuzk_incidents_total{kind="post_failed"}'] == 1
    assert rig.metrics()["cuzk_proofs_failed_total"] == 1


def test_a_drain_does_not_wait_for_ever_on_the_other_prover(beside, other):
    rig = beside("shadow", drain_timeout="100ms")
    other.gate.clear()
    call = rig.start_proving(POST)
    until(lambda: other.calls)
    rig.server.drain().result(30)
    rig.server.answer_last_posts().result(30)
    assert not call.done()


def test_a_late_post_goes_to_both_and_the_first_sound_proof_wins(beside, other):
    rig = beside("first", window_post_patience="50ms")
    rig.engine.held.add(Kind.WPOST)
    assert rig.prove(POST).proof == POST_PROOF

    other.gate.clear()
    partitions = [sample(Kind.WPOST, seed) for seed in range(2)]
    calls = [rig.start_proving(each, request_id="one deadline") for each in partitions]
    until(lambda: len(other.calls) == 3)
    assert len({pb.ProveRequest.FromString(m).submit.request_id for _, m in other.calls[1:]}) == 2
    other.gate.set()
    time.sleep(0.1)
    rig.engine.held.clear()
    assert [call.result().result.proof for call in calls] == list(map(stamps, partitions))


def test_a_queued_sector_is_handed_over_when_the_card_is_lost(beside, other):
    rig = beside("first")
    other.proof = SECTOR_PROOF
    job_id = rig.submit(SECTOR, request_id="sector").job_id
    assert rig.result(job_id, timeout_ms=10).status == TIMEOUT
    lose_the_card(rig)
    assert rig.result("sector").proof == SECTOR_PROOF

    other.gate.clear()
    job_id = rig.submit(POST).job_id
    assert rig.client.CancelProof(job_id=job_id).was_running
    assert rig.result(job_id).status == CANCELLED


def test_a_large_sector_is_handed_over_whole(beside, other):
    rig = beside("first", max_queued_bytes=1)
    large = replace(SECTOR, payloads=(SECTOR.payloads[0] + b" " * (2 << 20),))
    rig.prove(large)
    assert pb.ProveRequest.FromString(other.calls[0][1]).submit.vanilla_proof == large.payloads[0]
