"""cuzk.Client, beside a worker."""

from datetime import timedelta

import pytest

import cuzk
from cuzk.filecoin.registry import Kind
from tests.rpc.rig import stamps


@pytest.fixture
def client(served):
    with cuzk.Client(served.home) as client:
        yield client


def test_a_handle_follows_its_job_to_the_proof(served, client):
    request = served.file(served.home / "a.json")
    job = client.submit(request, label="night", deadline=timedelta(hours=1))
    assert job.status() == "queued" and served.ledger.state(job.job_id).deadline
    with pytest.raises(TimeoutError, match="still queued"):
        job.result(timeout=0)
    served.prove()
    proof = job.result()
    assert isinstance(proof, cuzk.Proof) and proof.data == stamps(request)
    assert job.status() == "completed" and not job.cancel() and job.eta_seconds() is None
    assert (
        client.submit(served.home / "a.json").result(0)
        == client.job(job.job_id[:8]).result()
        == proof
    )
    assert client.submit(served.request()).eta_seconds() > 0


def test_result_raises_what_ended_the_job(served, client):
    failing, cancelled = (client.submit(served.request()) for _ in range(2))
    assert cancelled.cancel()
    served.engine.faults[Kind.WPOST] = [cuzk.DeviceError("Xid 79")]
    served.prove()
    with pytest.raises(cuzk.DeviceError, match="Xid 79"):
        failing.result()
    with pytest.raises(cuzk.CancelledError):
        cancelled.result(5)
    assert not failing.cancel() and failing.status() == "failed"


def test_bad_arguments_are_refused_and_queue_nothing(served, client):
    for request, options in [
        (b"bytes", {}),
        (served.home / "absent", {}),
        (cuzk.Request("wpost", [b"junk"]), {}),
        (served.request(), {"deadline": "soon"}),
        (served.request(), {"label": 7}),
    ]:
        with pytest.raises(cuzk.InputError):
            client.submit(request, **options)
    assert not served.ledger.queue()
