"""Deadlines, the order of the queue, and forecasts."""

import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from sqlalchemy import select

from cuzk.deadlines import parse_deadline, show_moment
from cuzk.engine import Priority
from cuzk.errors import InputError
from cuzk.filecoin.registry import Kind
from cuzk.storage.ledger import rows
from cuzk.storage.ledger.models import JobRow, Run
from cuzk.storage.ledger.records import JobFacts
from tests.rpc.rig import StandInJob

NOON = datetime(2026, 3, 1, 12, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    ("given", "seconds"),
    [
        *[("90m", 5400), (" 1H 30m", 5400), ("45", 45), (45, 45), (timedelta(days=1), 86400)],
        *[("2026-03-01T13:00Z", 3600), ("2026-03-01 12:00+01:00", -3600), (NOON + 7, 7)],
        *[("1800", 1800), ("86400", 86400), ("259200", 259200), ("0", 0), ("0.25", 0.25)],
        *[("6:00Z", 18 * 3600), ("12:30Z", 1800), (datetime(2026, 3, 2, 12, tzinfo=UTC), 86400)],
    ],
)
def test_a_deadline_is_a_time_or_a_duration(given, seconds):
    assert parse_deadline(given, NOON) == NOON + seconds


@pytest.mark.parametrize(
    "given",
    ["", "soon", "-5m", "1h30", "25:00", "2026-13-01", "nan", "9" * 19, True, timedelta.max],
)
def test_anything_else_is_refused(given):
    with pytest.raises(InputError, match="is no deadline"):
        parse_deadline(given)


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        *[("0600", "06:00, or 600s"), ("06", "06:00, or 6s"), ("6.30", "06:30, or 6.3s")],
        *[
            ("20270301", "2027-03-01, or 20270301s"),
            (20270301, "2027-03-01"),
            ("260302", "2026-03-02"),
        ],
        *[("2026030206", "2026-03-02T06:00"), ("202603020630", "2026-03-02T06:30")],
    ],
)
def test_a_number_that_looks_like_a_time_is_refused_with_both_spellings(given, meant):
    with pytest.raises(InputError, match=f"write {meant}"):
        parse_deadline(given, NOON)


def test_no_text_gives_anything_but_a_moment_or_a_refusal():
    rng = np.random.default_rng(0)
    for _ in range(3000):
        text = "".join(rng.choice(list("0016::.-+ZThm ٣"), rng.integers(1, 7)))
        with suppress(InputError):
            assert parse_deadline(text, NOON) > 0


def test_submit_says_which_moment_it_understood(make_site, tmp_path):
    (site := make_site()).take_commands()
    site.file(path := tmp_path / "a.json", replace(site.request(), deadline="2h"))
    for flags, span in ([], "2 h 0 min"), (["--deadline", "1800"], "30 min 0 s"):
        moment = show_moment(site.run("submit", path, *flags)["deadline"])
        assert f"The deadline, {moment}, is in {span}." in site.said
    assert "is no deadline" in site.run("submit", path, "--deadline", "6:", code=2)["error"]
    site.file(tmp_path / "b.json")
    assert "--each" in site.run("submit", tmp_path, code=2)["error"]


def queue(site, name, kind="porep", circuit="porep-32g", **options):
    facts = JobFacts(content_digest=str(name), kind=kind, circuit=circuit, partitions=10)
    return site.ledger.enqueue(facts, ("none", 0), **options).job_id


def test_within_a_priority_the_earliest_deadline_goes_first(site):
    plain, late, early = (queue(site, n, deadline=by) for n, by in enumerate((None, 9e9, 8e9)))
    low, post = queue(site, "low", priority=1, deadline=7e9), queue(site, "post", "wpost")
    site.ledger.cancel(early)
    site.ledger.retry(early)
    order = [post, early, late, plain, low]
    assert [job.job_id for job in site.ledger.queue()] == order


@pytest.mark.parametrize("kind", Kind)
def test_the_ledger_and_the_engine_agree_on_priorities(site, kind):
    queue(site, "job", kind.value)
    query = select(rows.PRIORITY).join_from(Run, JobRow)
    assert site.jobs.database.read(lambda session: session.scalar(query)) == Priority.of(kind)


def test_a_deadline_comes_from_the_flag_or_the_file_and_the_earliest_holds(served):
    path, request = served.home / "a.json", served.request()
    served.file(path, replace(request, deadline="2h"))

    def hours(*flags):
        return round((served.run("submit", path, *flags)["deadline"] - time.time()) / 3600)

    assert [hours(), hours("--deadline", "1h"), hours("--deadline", "5h")] == [2, 1, 1]
    served.file(path, replace(request, deadline="whenever"))
    assert "whenever" in served.run("submit", path, code=2)["error"]
    job = served.run("submit", path, "--deadline", "2020-01-01")
    assert job["late"] and "already passed" in served.said
    served.prove()
    assert served.run("incidents")[0]["kind"] == "deadline_missed"


def work_through(site, job_ids, end, slots, seconds, filling=0):
    """Writes the history of a device that proves in turn, while `slots` runs are open at once."""
    finishes = end - seconds.sum() + np.cumsum(seconds)
    first = finishes[0] - seconds[0] - filling

    def change(session):
        for k, job_id in enumerate(job_ids):
            _, run = rows.lock_job(session, job_id)
            run.status, run.host, run.queued_at = "completed", socket.gethostname(), first
            run.started_at = (finishes[k - slots] if k >= slots else first) + 0.5
            run.finished_at = finishes[k]

    site.jobs.database.write(change)


@pytest.mark.parametrize("slots", [1, 3])
def test_a_backlog_of_50_is_forecast_within_a_fifth(site, slots):
    seconds = np.random.default_rng(slots).normal(4, 0.6, 60)
    work_through(
        site, [queue(site, n) for n in range(10)], time.time(), slots, seconds[:10], filling=15
    )
    job_ids = [queue(site, n, deadline=time.time() + 150) for n in range(10, 60)]
    status, real = site.run("status"), np.cumsum(seconds[10:])
    assert status["eta_seconds"] == pytest.approx(real[-1], rel=0.2)
    assert [job["eta_seconds"] for job in status["jobs"]][9:] == pytest.approx(real[9:], rel=0.2)
    assert 8 <= len(status["late"]) <= 18 and status["late"] == job_ids[-len(status["late"]) :]
    assert site.run("status", job_ids[-1])["late"]
    assert f"Will be late: job {status['late'][0]}" in site.run("status", as_json=False)


@pytest.mark.long
def test_a_real_workers_backlog_of_50_is_forecast_within_a_fifth(make_site, monkeypatch):
    site, device = make_site(), threading.Lock()

    def take_a_turn(*_):
        with device:
            time.sleep(1)
        return b"sum"

    def drain():
        with ThreadPoolExecutor(3) as slots:
            list(slots.map(site.prove, [job.job_id for job in site.ledger.queue()]))

    monkeypatch.setattr(StandInJob, "sum_g1", take_a_turn)
    for count in (6, 50):
        for _ in range(count):
            site.submit()
        eta, started = site.run("status")["eta_seconds"], time.monotonic()
        drain()
    print(f"forecast {eta} s, took {time.monotonic() - started:.1f} s")
    assert eta == pytest.approx(time.monotonic() - started, rel=0.2)


def test_runs_that_end_together_are_forecast_as_well(site):
    in_threes = np.array([12, 0.01, 0.01] * 3)
    work_through(site, [queue(site, n) for n in range(9)], time.time(), 3, in_threes, filling=15)
    for n in range(9, 59):
        queue(site, n)
    assert site.run("status")["eta_seconds"] == pytest.approx(50 * 4, rel=0.05)


def test_no_forecast_is_made_up(site):
    work_through(site, [queue(site, 0)], time.time(), 1, np.array([4.0]))
    queue(site, 1), queue(site, 2, "snap", "snap-32g"), queue(site, 3)
    status = site.run("status")
    assert [job["eta_seconds"] for job in status["jobs"]] == [4, None, None]
    assert status["eta_seconds"] is None and "snap-32g has been" in site.run(
        "status", as_json=False
    )
