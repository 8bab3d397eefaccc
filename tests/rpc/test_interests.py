"""gRPC callers are one of the parties that may want a job."""

import time

from cuzk.filecoin.registry import Kind
from cuzk.storage.ledger import interests
from cuzk.storage.ledger.interests import Party
from tests.rpc.rig import TIMEOUT, sample, stamps
from tests.servers import until


def hang_up(call):
    """Returns once abandon_after has passed."""
    call.cancel()
    time.sleep(1)


def test_a_caller_that_hangs_up_does_not_cancel_a_job_that_another_has_joined(start):
    rig, request = start(working=False, abandon_after="100ms"), sample(Kind.POREP)
    call = rig.start_proving(request)
    [job] = until(rig.jobs.ledger.unfinished)
    rig.worker.submit_request(request)  # As `cuzk submit` does.
    hang_up(call)
    assert rig.jobs.ledger.state(job.job_id).status == "queued"
    rig.worker.prove(job.job_id)
    assert rig.result(job.job_id).proof == stamps(request)


def test_a_caller_that_hangs_up_frees_its_room_and_may_come_back(start):
    rig = start(working=False, abandon_after="100ms", max_queued_jobs=1)
    request = sample(Kind.POREP)
    job_id = rig.worker.submit_request(request).job_id
    call = rig.start_proving(request, request_id="mine")
    until(lambda: interests.read(rig.jobs.database, Party.GRPC))
    hang_up(call)
    until(lambda: not interests.read(rig.jobs.database, Party.GRPC))
    assert rig.result("mine", timeout_ms=10).status == TIMEOUT
    assert rig.submit(sample(Kind.POREP, 1)).queue_position == 0
    rig.worker.prove(job_id)
    assert rig.result("mine").proof == rig.result(job_id).proof == stamps(request)


def test_a_job_that_only_its_caller_wanted_is_cancelled_and_can_be_sent_again(start):
    rig, request = start(working=False, abandon_after="100ms"), sample(Kind.POREP)
    call = rig.start_proving(request)
    [job] = until(rig.jobs.ledger.unfinished)
    call.cancel()
    until(lambda: rig.jobs.ledger.state(job.job_id).status == "cancelled")
    call = rig.start_proving(request)
    until(rig.jobs.ledger.unfinished)
    rig.worker.prove(job.job_id)
    assert call.result().result.proof == stamps(request)
    until(lambda: not interests.read(rig.jobs.database, Party.GRPC))
