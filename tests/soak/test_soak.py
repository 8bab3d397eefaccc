"""5,000 mixed jobs, with kills and faults: nothing is lost, nothing grows, all is told.

One home has them all. Its first and last services have a Prefect server of their own. Those between
work without Prefect, which takes over a CPU-second for each job.

Each flow run leaves about 0.2 MB resident until the service gives memory back, which it does every
five minutes, so the soak has it do that before each reading. The clock steps only for `time.time()`
in the service.
"""

import os
import re
import tempfile
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

import httpx
import pytest
from sqlalchemy import func, select

from cuzk.service.alerts.events import MOST_POSTS, REPEAT_SECONDS
from cuzk.storage.ledger import incidents
from cuzk.storage.ledger.models import JobRow, Run
from tests.engine.rig import MiB
from tests.jobs.rig import TOKEN
from tests.servers import until
from tests.soak.night import KEYLESS, PATIENCE, STORE_BUDGET, Night, proof_of

ROUNDS = int(os.environ.get("SOAK_ROUNDS", 45))
"""Without Prefect. Faults come in the first two fifths, and one process does the rest."""
PREFECT_ROUNDS = int(os.environ.get("SOAK_PREFECT_ROUNDS", 2))
BACKLOG = 300


def assert_flat(early, late):
    """Pools and caches come and go, so the least of each stretch's readings are compared."""
    for name, slack in {"rss": 16 * MiB, "threads": 4, "files": 6}.items():
        assert min(each[name] for each in late) <= min(each[name] for each in early) + slack, name


def from_a_backlog(night):
    """Its first job is proved while Prefect has heard of few. The service is then killed."""
    backlog = [night.queue_unattended() for _ in range(BACKLOG)]
    night.start(prefect=True)
    backlog[0][0].result(PATIENCE)
    assert night.jobs.database.read(lambda s: s.scalar(select(func.count(Run.dispatched_at)))) < 30
    assert httpx.get(f"{night.ui}/api/admin/version", timeout=60).status_code == 401
    night.kill_and_restart()
    for job, request in backlog:
        assert job.result(PATIENCE).data == proof_of(request)


def without_prefect(night):
    calm, readings = max(2 * ROUNDS // 5, 4), []
    faults = dict.fromkeys(range(0, calm, 2), night.kill_and_restart)
    faults |= {1: night.lock_the_ledger, 3: night.fill_the_disk, calm: night.step_the_clock_back}
    for n in range(ROUNDS):
        night.listener.code = 500 if n == calm + 1 else 200
        night.round(n, faults.get(n))
        readings.append(night.measure())
    night.stop()
    third = (ROUNDS - calm) // 3
    assert_flat(readings[-2 * third : -third], readings[-third // 2 :])
    log = night.log.read_text()
    assert "Traceback" not in log
    waits = Counter(re.findall(r"(\d+)-keyless-\d+ waits for its key", log))
    assert {waits[str(n)] for n in range(calm, ROUNDS)} == {KEYLESS}, "each is parsed once"


def with_prefect(night):
    night.start(prefect=True)
    faults, readings = iter([night.freeze_prefect, night.fill_the_disk]), []
    for n in range(ROUNDS, ROUNDS + PREFECT_ROUNDS):
        night.round(n, next(faults, None))
        readings.append(night.measure(seconds=5))
    assert_flat([readings[(len(readings) - 1) // 2]], readings[-1:])
    handles = [(night.client.submit(each := night.request()), each) for _ in range(3)]
    night.step_the_clock_back()
    night.await_incidents()
    handles.append((night.client.submit(each := night.request()), each))
    for job, request in handles:
        assert job.result(PATIENCE).data == proof_of(request)


def tallies(night):
    """Of incidents by kind: in the ledger, in the metric, and among Prefect's events."""
    page = night.grpc.GetMetrics().prometheus_text
    samples = re.findall(r'cuzk_incidents_total{kind="(\w+)"} (\d+)', page)
    chosen = {"filter": {"event": {"prefix": ["cuzk.incident."]}}}
    login = tuple((night.home / "ui-password").read_text().strip().split(":"))
    events = httpx.post(
        f"{night.ui}/api/events/count-by/event", json=chosen, auth=login, timeout=120
    ).json()
    return (
        Counter(incidents.count(night.jobs.database)),
        Counter({kind: int(count) for kind, count in samples}),
        Counter({each["value"].rpartition(".")[2]: each["count"] for each in events}),
    )


@pytest.fixture
def night(tmp_path, listener):
    disk = tempfile.TemporaryDirectory(dir=os.environ.get("SOAK_DISK"))
    with disk as home, closing(Night(Path(home), tmp_path / "log", listener)) as night:
        yield night


@pytest.mark.long
def test_5000_jobs_with_kills_and_faults(night, listener):
    from_a_backlog(night)
    without_prefect(night)
    with_prefect(night)
    until(lambda: len(list(night.inbox.glob("done/*"))) == len(night.dropped), "the last proofs")
    junk = select(func.coalesce(func.sum(JobRow.stored_bytes), 0)).filter_by(circuit=None)
    until(lambda: night.jobs.database.read(lambda s: s.scalar(junk)) <= STORE_BUDGET, "pruning")
    with suppress(AssertionError):  # A restarted server may drop an event, which then comes late.
        seconds = REPEAT_SECONDS * MOST_POSTS
        until(lambda: (found := tallies(night))[0] == found[1] == found[2], seconds=seconds)
    in_ledger, in_metric, among_events = tallies(night)
    assert in_ledger == in_metric == among_events
    night.stop()

    assert night.requests >= 100 * (ROUNDS + PREFECT_ROUNDS) + BACKLOG
    for name, request in night.dropped.items():
        assert (night.outbox / f"{name}.proof").read_bytes() == proof_of(request)
    assert len(list(night.inbox.glob("rejected/*.reason.txt"))) >= 6 * (ROUNDS + PREFECT_ROUNDS)
    assert all(path.name.endswith("-no-file") for path in night.jobs.inbox.entries())
    recorded, told = Counter(incidents.count(night.jobs.database)), Counter()
    for words, count in re.findall(r"(\w[\w ]*) \((\d+)\)", ", ".join(listener.titles)):
        told[words.lower().replace(" ", "_")] += int(count)
    print(night.requests, "requests,", len(listener.messages), "messages, of", dict(recorded))
    assert not night.expected - recorded and not recorded - told
    assert not re.search(f"{TOKEN}|\x1b", night.log.read_text())
