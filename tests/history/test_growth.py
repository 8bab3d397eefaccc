"""What a long history costs, and what may be deleted of it."""

import math
import time
from contextlib import closing
from functools import partial

import pytest
from sqlalchemy import Pool, event, func, select

from cuzk.errors import DeviceError
from cuzk.filecoin.request import Request
from cuzk.incidents import Incident, Trouble
from cuzk.jobs.direct import direct_run
from cuzk.jobs.jobs import Jobs
from cuzk.settings import load_settings
from cuzk.storage.ageing import age_out
from cuzk.storage.history import windows
from cuzk.storage.history.report import page
from cuzk.storage.ledger import incidents
from cuzk.storage.ledger.leases import Lease
from cuzk.storage.ledger.models import Base
from cuzk.storage.ledger.records import JobFacts
from cuzk.storage.ledger.runs import claim_run
from cuzk.storage.pruning import prune
from tests.history.simulation import record, seeded


def test_only_old_phases_and_incidents_age_out(either_ledger, cuzk, tmp_path):
    def rows():
        tables = Base.metadata.tables.items()
        count = select(func.count()).select_from
        return either_ledger.read(lambda s: {name: s.scalar(count(each)) for name, each in tables})

    [old] = record(either_ledger, seeded(0), start=time.time() - 7200, partitions=1)
    phases = rows()["phases"]
    record(either_ledger, seeded(0), start=time.time() - 600, partitions=1)
    incidents.record(
        either_ledger, *(Incident(Trouble.CRASH, "it", "", at=at) for at in (1, time.time()))
    )
    before, by_phase = rows(), cuzk("history", "--by", "phase", "--json")
    assert age_out(either_ledger, 3600) == phases + 1
    assert rows() == before | {"phases": phases, "incidents": 1}
    assert cuzk("history", "--by", "phase", "--json") == by_phase
    assert old in cuzk("history", old)
    cuzk("report", old, "--label", "none", "-o", tmp_path / "page", "--trace", tmp_path / "trace")


def test_the_requests_of_failed_posts_stay_within_the_budget_and_age(tmp_path):
    with closing(Jobs(load_settings({"home": tmp_path, "store_budget": "80KiB"}))) as jobs:
        for n in range(5):
            facts = JobFacts(content_digest=str(n), kind="winning", circuit="winning-2k")
            failure = direct_run(DeviceError("Xid 79"), time.time())
            jobs.record_direct(Request("winning", (b"a proof",)), facts, failure)
        pruned = partial(prune, jobs.database, jobs.store)
        assert pruned(math.inf, math.inf).kept_bytes == 64 << 10
        assert jobs.request(facts.job_id).payloads == (b"a proof",)
        queued = JobFacts(content_digest="queued", kind="wpost", circuit="wpost-2k")
        jobs.submit(Request("wpost", (b"a proof",)), queued)
        (lease := Lease(jobs.database, tmp_path, 30)).renew()
        claim_run(jobs.database, queued.job_id, lease.worker_id, None, {}).stop(DeviceError("Xid"))
        lease.release()
        assert pruned(3600, 0).jobs == 2 and jobs.request(queued.job_id)
        assert pruned(-1, math.inf).kept_bytes == 0


@pytest.mark.slow
def test_older_runs_cost_a_report_and_a_summary_nothing(ledger, cuzk, tmp_path, monkeypatch):
    """The cost is counted in the steps of SQLite's virtual machine, which no other load changes."""
    steps = []

    def count_steps(connection, _):
        connection.set_progress_handler(lambda: steps.append(1), 10)

    def cost():
        steps.clear()
        assert cuzk("summary", "--json")["proofs"] == 5
        cuzk("report", "-o", tmp_path / "page")
        return len(steps)

    monkeypatch.setattr(windows, "WINDOW_RUNS", 10)
    monkeypatch.setattr(page, "_MOST_TRACKS", 0)  # Drawing is slow.
    post = {"partitions": 1, "facts": {"kind": "wpost", "circuit": "wpost-2k"}}
    event.listen(Pool, "connect", count_steps)
    try:
        record(ledger, seeded(0), 10, time.time() - 50 * 86400, **post)
        record(ledger, seeded(0), 5, time.time() - 3600, **post)
        few = cost()
        record(ledger, seeded(0), 100, time.time() - 90 * 86400, **post)
        assert cost() < 1.03 * few
    finally:
        event.remove(Pool, "connect", count_steps)
