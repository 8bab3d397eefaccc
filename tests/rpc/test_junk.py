"""Refused requests are saved for replay, but only within the store's budget."""

import os

from cuzk.filecoin.registry import Kind
from cuzk.filecoin.request import Request
from tests.servers import until


def test_junk_keeps_within_the_budget_and_the_newest_is_still_there(start):
    rig = start(store_budget="250KiB")
    sizes = [300_000, *[100_000] * 4, *[10] * 12]
    junk = [Request(Kind.POREP, (os.urandom(size),)) for size in sizes]
    results = [rig.prove(each) for each in junk]
    assert all(result.error_message for result in results)
    until(lambda: rig.jobs.ledger.find(results[-1].job_id))
    until(lambda: len(rig.jobs.store.names()) == 7, seconds=60)
    assert rig.jobs.request(results[-1].job_id).payloads == junk[-1].payloads
    assert rig.jobs.ledger.state(results[0].job_id).status == "failed"
