import base64
import json
from itertools import pairwise
from pathlib import Path

import pytest

from cuzk.errors import DeviceError
from cuzk.storage.history.regressions import Track, past_regressions, recent_regressions
from tests.servers import program
from tests.timing.simulation import ON_DEVICE, START, record, seeded, series

MARKUP = '</svg></td><script>document.title="ran"</script><img src=x> $\\frac$ {{ 7*7 }} &amp;'


@pytest.fixture
def eventful(ledger):
    """Thirty proofs, then twelve with slower NTTs, the last of them with awkward names."""
    rng, host = seeded(0), {"host": MARKUP}
    record(ledger, rng, 30, label="before", provenance=host)
    after = {"provenance": host | {"kernels": MARKUP}, "slow": {"ntt": 2}}
    jobs = record(ledger, rng, 12, START + 1800, MARKUP, **after)
    record(ledger, rng, 1, START + 3600, error=DeviceError(MARKUP))
    return jobs[-1]


def test_the_page_in_a_browser(eventful, cuzk, tmp_path):
    sync_playwright = pytest.importorskip("playwright.sync_api").sync_playwright
    path, requests, complaints = tmp_path / "page.html", [], []
    [regression] = cuzk("report", "-o", path, "--json")["regressions"]
    assert (regression["since"], regression["causes"]) == (START + 1800, ["ntt"])

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"))
        page = browser.new_context(offline=True).new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(path.as_uri())
        assert (requests, complaints) == ([path.as_uri()], [])
        assert page.title() == "cuzk timing report" and page.locator("script, img").count() == 0
        for part in ".track h2", ".regression", "#timeline", "#labels", "#failures":
            assert MARKUP in page.locator(part).inner_text()
        assert "On the critical path: ntt" in page.locator(".regression").inner_text()

        charts = page.locator("figure > svg").all()
        assert len(charts) == 3 and all(chart.bounding_box()["height"] > 150 for chart in charts)
        assert f"1: {regression['relative_change']['value']:+.0%}" in charts[0].text_content()
        assert "device cuda:0" in charts[2].text_content()
        with page.expect_download() as download:
            page.get_by_text("Perfetto trace").click()
        assert (
            json.loads(Path(download.value.path()).read_text())["otherData"]["job_id"] == eventful
        )
        page.set_viewport_size({"width": 400, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
        browser.close()


def test_the_trace_holds_every_phase_and_no_overlap(ledger, cuzk, tmp_path):
    job, _ = record(ledger, seeded(0), 2)
    cuzk("report", job[:8], "-o", tmp_path / "page.html", "--trace", tmp_path / "trace.json")
    data = (tmp_path / "trace.json").read_bytes()
    assert base64.b64encode(data) in (tmp_path / "page.html").read_bytes()
    events = json.loads(data)["traceEvents"]
    lanes = {e["args"]["name"]: e["tid"] for e in events if e["name"] == "thread_name"}
    slices = [event for event in events if event["ph"] == "X"]
    phases = [phase for task in cuzk("history", job, "--json")["tasks"] for phase in task["phases"]]
    assert len(slices) == len(phases)
    assert sum(s["dur"] for s in slices) / 1e6 == pytest.approx(
        sum(p["seconds"] for p in phases), abs=1e-3
    )
    assert {s["name"] for s in slices if s["tid"] == lanes["device cuda:0"]} == set(ON_DEVICE)
    for thread in lanes.values():
        lane = [s for s in slices if s["tid"] == thread]
        assert all(a["ts"] + a["dur"] <= b["ts"] for a, b in pairwise(lane))


def test_an_empty_history_has_a_page_but_no_trace(ledger, cuzk, tmp_path):
    cuzk("report", "-o", tmp_path / "page.html")
    assert "Nothing to draw" in (tmp_path / "page.html").read_text()
    assert "no completed job" in cuzk(
        "report", "-o", tmp_path / "p", "--trace", tmp_path / "t", code=2
    )


@pytest.mark.parametrize(
    "stretches, marks",
    [
        ([(3000, 1)], []),
        ([(7, 1), (7, 1.5)], [7]),
        ([(40, 1.3), (40, 1)], []),
        ([(300, 1), (300, 1.05)], []),
        ([(1500, 1), (30, 1.3), (1470, 1)], [1500]),
        ([(50, 1), (50, 1.2), (50, 1.5)], [50, 100]),
    ],
)
def test_steps_up_are_marked_where_they_begin(ledger, stretches, marks):
    rng = seeded(len(stretches))
    pool = series(rng, 200, partitions=1)
    proofs = pool[rng.integers(200, size=sum(count for count, _ in stretches))]
    proofs.total[:] *= [factor for count, factor in stretches for _ in range(count)]
    found = past_regressions(ledger, Track("porep-32g", "alpha", True, proofs), 0.1)
    assert [regression.first for regression in found] == pytest.approx(marks, abs=1)


def test_the_watch_forgets_the_distant_past(ledger, monkeypatch):
    rng = seeded(2)
    record(ledger, rng, 20, partitions=2)
    record(ledger, rng, 6, START + 7200, partitions=2, slow={"ntt": 3})
    record(ledger, rng, 6, START + 86400, partitions=2, slow={"ntt": 3})
    [found] = recent_regressions(ledger, START + 87000, 3600, 0.1)
    assert found.comparison.runs == (26, 6)
    monkeypatch.setattr("cuzk.storage.history.regressions.HISTORY_PROOFS", 6)
    assert recent_regressions(ledger, START + 87000, 3600, 0.1) == []


def test_only_like_is_watched_against_like(ledger):
    rng, later, small = seeded(1), START + 86400, {"partitions": 2}
    record(ledger, rng, 12, **small)
    record(ledger, rng, 6, later, slow={"queue": 30, "key_load": 30}, **small)
    record(ledger, rng, 6, later, slow={"ntt": 3}, provenance={"host": "older card"}, **small)
    record(ledger, rng, 6, later, slow={"ntt": 3}, facts={"circuit": "porep-64g"}, **small)
    assert recent_regressions(ledger, later + 1000, 3600, 0.1) == []

    record(ledger, rng, 6, later + 7200, slow={"ntt": 3}, **small)
    [found] = recent_regressions(ledger, later + 8000, 3600, 0.1)
    assert "porep-32g on alpha" in found.message and "critical path: ntt" in found.message
    assert recent_regressions(ledger, later + 20_000, 3600, 0.1) == []
