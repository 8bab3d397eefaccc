"""cuzk summary, over a night whose figures are known."""

import socket
import time

import pytest

from cuzk.errors import DeviceError, InputError
from cuzk.storage.ledger.records import DirectRun, JobFacts
from cuzk.trace import Phase
from tests.history.simulation import record, seeded


def test_it_counts_what_ended_in_its_window(site):
    now = time.time()

    def ran(at, seconds, error=None, kind="porep"):
        facts = JobFacts(content_digest=str(at), kind=kind, circuit=f"{kind}-32g", partitions=10)
        run = DirectRun(
            received_at=at,
            finished_at=at + seconds,
            phases=[Phase("ntt", at, seconds / 2, 0, "cuda:0")],
            proof=None if error else b"proof",
            error=error,
            provenance={"host": socket.gethostname()},
        )
        site.ledger.record_direct(facts, run)

    for k in range(20):
        ran(now - 3500 + 100 * k, 36 + k - 9.5)  # 720 seconds in all.
    ran(now - 7200, 36)
    ran(now - 900, 0, kind="wpost")
    for k, error in enumerate([DeviceError("Xid"), InputError("junk"), InputError("more\njunk")]):
        ran(now - 800 + k, 0, error)

    found = site.run("summary", "--since", "1h")
    assert (found["proofs"], found["failed"], found["by_kind"]) == (
        21,
        3,
        {"porep": 20, "wpost": 1},
    )
    assert (found["circuits"][0]["median_seconds"], found["circuits"][0]["p95_seconds"]) == (
        35.5,
        44.5,
    )
    assert [(row["cause"], row["runs"]) for row in found["failures"]] == [
        ("InputError", 2),
        ("DeviceError", 1),
    ]
    assert found["incidents"] == {"job_failed": 3}
    assert found["busy_share"] == pytest.approx(0.1, rel=0.01)
    assert found["spare_sectors_a_day"] == pytest.approx(0.8 * 86400 / 36, rel=0.01)
    assert found["proofs"] == len(
        site.run("history", "--runs", "--status", "completed", "--since", "1h")
    )
    assert "more\\njunk" in site.run("summary", as_json=False)
    assert site.run("summary", "--until", "1h")["proofs"] == 1
    site.run("summary", "--since", "1h", "--until", "2h", code=2)


def test_an_idle_home_has_a_summary_too(site):
    assert "Proofs: 0" in site.run("summary", as_json=False)
    assert site.run("summary")["spare_sectors_a_day"] is None


def test_compare_takes_windows_as_well_as_labels(site):
    now, database = time.time(), site.jobs.database
    record(database, seeded(1), 5, now - 30 * 3600, "a..b")
    record(database, seeded(1), 6, now - 3600)

    def runs(*words):
        return site.run("compare", *words)["circuits"][0]["runs"]

    assert runs("48h..24h", "24h..") == runs("a..b", "2h..1m") == {"a": 5, "b": 6}
    assert runs("..", "24h..", "--since", "2h") == {"a": 6, "b": 6}
    for window, complaint in [("1h..2h", "earlier"), ("9d..8d", "received in"), ("x..", "no time")]:
        assert complaint in site.run("compare", window, "24h..", code=2)["error"]
