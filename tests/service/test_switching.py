"""The roles in real services, with a second cuzk as the other prover. tests/rpc has the rest."""

import signal

import pytest

from cuzk.filecoin.request import read_request
from cuzk.service.grpc.client import Client, submission
from cuzk.service.grpc.schema import pb
from cuzk.storage.history.relays import shadow_report
from tests.servers import until

pytestmark = pytest.mark.slow


def prove(service, home):
    path = home.sample()
    with Client(service.ready["grpc"]) as client:
        result = client.Prove(submit=submission(read_request([path]))).result
    (home.folder / "proof").write_bytes(result.proof)
    assert home.run("verify", path, "--proof", home.folder / "proof")["valid"]
    return result


def test_a_shadow_proves_on_the_cpu_behind_a_socks_proxy(served, make_home):
    home = make_home()
    home.environment = {k: v for k, v in home.environment.items() if "proxy" not in k.lower()}
    home.environment["all_proxy"] = "socks5://127.0.0.1:1"
    service = home.serve("--other-prover", served.service.ready["grpc"], "--role", "shadow")
    prove(service, home)
    until(lambda: shadow_report(home._jobs.database, None, None, None)["requests"])
    report = home.run("shadow")
    assert (report["ours_valid"], report["theirs_valid"], report["disagreements"]) == (1, 1, 0)
    path = home.sample()
    home.await_proof(home.submit(path), path)
    service.send_signal(signal.SIGTERM)
    assert service.wait() == 0 and "Traceback" not in home.log()


def test_a_shadow_without_a_card_saves_for_a_replay_and_drains(served, make_home, prefect_url):
    home = make_home(prefect_url, preload="porep-32g")
    other = ("--other-prover", served.service.ready["grpc"])
    service = home.serve(*other, "--role", "shadow", "--backend", "cuda")
    hold = served.plant("synthesize-0", "hold")
    with Client(service.ready["grpc"]) as client:
        submit = submission(read_request([home.sample()]))
        call = client.stub("Prove").future(pb.ProveRequest(submit=submit))
        until(lambda: any(queue.in_progress for queue in client.GetStatus().queues))
        service.send_signal(signal.SIGTERM)
        until(lambda: "draining" in home.log())
        hold.unlink()
        assert len(call.result().result.proof) == 192
    assert service.wait() == 0
    assert len(home.run("shadow", code=1)["saved"]) == 1
    report = home.run("shadow", "--replay")
    assert (report["requests"], report["ours_valid"], report["theirs_valid"]) == (1, 1, 1)


def test_first_outlives_its_card(served, make_home, prefect_url):
    home = make_home(prefect_url, preload="porep-2k")
    service = home.serve("--other-prover", served.service.ready["grpc"], "--role", "first")
    ours = prove(service, home)
    home.plant("sum_g1-0", "DeviceLostError")
    for _ in range(2):
        prove(service, home)
    until(lambda: sum(len(job["hand_overs"]) for job in home.run("history")) == 2)
    assert not home.run("history", ours.job_id)["hand_overs"]
    assert home.log().count("goes to the other prover") == 2
    until(lambda: not home.run("status")["services"])
    service.send_signal(signal.SIGTERM)
    assert service.wait() == 0


def test_first_gives_up_its_jobs_with_its_card(served, make_home, prefect_url):
    home = make_home(prefect_url)
    service = home.serve("--other-prover", served.service.ready["grpc"], "--role", "first")
    home.plant("sum_g1-0", "DeviceLostError")
    job = home.submit(path := home.sample())
    until(lambda: "Only the other prover proves" in home.log())
    until(lambda: home.run("status", job)["status"] == "queued", "the job's release", 30)
    assert home.run("cancel", job)["status"] == "cancelled"
    assert home.run("prove", path)["job_id"] == job  # Another worker takes it.
    assert home.attempts(job)["ntt_msm", 0] == ["failed", "completed"]
    prove(service, home)
    service.send_signal(signal.SIGTERM)
    assert service.wait() == 0
