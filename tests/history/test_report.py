import base64
import json
import math
import re
from itertools import pairwise
from pathlib import Path

import pytest

from cuzk.errors import CancelledError, DeviceError
from cuzk.storage.history import windows
from cuzk.storage.history.report import page as page_module
from cuzk.storage.history.statistics import difference, relative_change
from tests.history.simulation import ON_DEVICE, START, record, seeded
from tests.servers import program

MARKUP = '</svg></td><script>document.title="ran"</script><img src=x> $\\frac$ {{ 7*7 }} &amp;'
FONT_SIZES = """texts => texts.map(text => {
    const {a, b} = text.getScreenCTM();
    return parseFloat(getComputedStyle(text).fontSize) * Math.hypot(a, b);
})"""


@pytest.fixture
def eventful(ledger):
    """Thirty proofs, then twelve with slower NTTs, the last of them with awkward names."""
    rng, host = seeded(0), {"host": MARKUP}
    record(ledger, rng, 30, label="before", provenance=host)
    after = {"provenance": host | {"kernels": MARKUP}, "slow": {"ntt": 2}}
    jobs = record(ledger, rng, 12, START + 1800, MARKUP, **after)
    record(ledger, rng, 1, START + 3600, error=DeviceError(MARKUP))
    return jobs[-1]


@pytest.mark.slow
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

        verdict = page.locator(".label").last.inner_text()
        assert MARKUP in verdict and "B is slower than A" in verdict

        charts = page.locator("figure svg:visible").all()
        assert len(charts) == 3 and all(chart.bounding_box()["height"] > 150 for chart in charts)
        assert f"1: {regression['relative_change']['value']:+.0%}" in charts[0].text_content()
        assert "device cuda:0" in charts[2].text_content()
        with page.expect_download() as download:
            page.get_by_text("Perfetto trace").click()
        assert (
            json.loads(Path(download.value.path()).read_text())["otherData"]["job_id"] == eventful
        )
        page.set_viewport_size({"width": 390, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        for width in 390, 800, 921:
            page.set_viewport_size({"width": width, "height": 800})
            sizes = page.locator("svg:visible text").evaluate_all(FONT_SIZES)
            assert len(sizes) > 50 and min(sizes) >= 10, width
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


@pytest.mark.slow
def test_unlike_proofs_share_no_line(ledger, cuzk, tmp_path):
    rng = seeded(0)
    record(ledger, rng, 1, label="warm-up", partitions=1, slow={"ntt": 9})
    record(ledger, rng, 8, START + 60, "same", partitions=1, facts={"partitions": 1})
    record(ledger, rng, 8, START + 600, "same", partitions=3, facts={"partitions": 3})
    assert cuzk("report", "-o", tmp_path / "page.html", "--json")["regressions"] == []
    page = (tmp_path / "page.html").read_text()
    assert "Proofs: 16." in page and "1 partition, direct" in page and "3 partitions, d" in page
    for by in "label", "day":
        rows = cuzk("history", "--by", by, "--json")
        assert sorted((row["partitions"], row["proofs"]) for row in rows) == [(1, 8), (3, 8)]
    assert cuzk("history", "--by", "label", "--label", "warm-up", "--json")[0]["proofs"] == 1
    compared = cuzk("compare", "same", "same", "--json")["circuits"]
    assert [each["partitions"] for each in compared] == [1, 3]


def test_a_cancelled_job_is_no_failure(ledger, cuzk):
    record(ledger, seeded(0), error=CancelledError("the job was cancelled"), partitions=1)
    assert cuzk("history", "--by", "cause", "--json") == []


def test_a_label_has_one_verdict_without_the_queue_against_the_last_with_enough_runs(
    ledger, cuzk, tmp_path
):
    rng = seeded(0)
    record(ledger, rng, 10, label="before", partitions=1, slow={"queue": 40})
    record(ledger, rng, 1, START + 600, "one", partitions=1)
    record(ledger, rng, 2, START + 700, "two", partitions=1)
    record(ledger, rng, 10, START + 900, "night", partitions=1, slow={"ntt": 5})
    [marked] = cuzk("report", "-o", tmp_path / "page.html", "--json")["regressions"]
    page = (tmp_path / "page.html").read_text()
    [growth] = re.findall(r"D is slower than A, .* became .*?, \+([0-9.]+)%", page)
    assert float(growth) / 100 == pytest.approx(marked["relative_change"]["value"], abs=0.05)
    assert "is faster" not in page and page.count("too few to compare") == 2


def test_a_percentage_has_an_interval_that_is_possible_and_agrees_with_the_verdict():
    rng, covered = seeded(1), 0
    for n in range(1000):
        ratio = (0.2, 1, 5)[n % 3]
        a, b = (scale * rng.lognormal(0, 0.3, rng.integers(3, 12)) for scale in (1, ratio))
        found = relative_change(a, b)
        high = math.inf if found.high is None else found.high
        assert -1 <= found.low < found.value < high
        assert (not found.low <= 0 <= high) == difference(a, b).beyond_noise
        covered += found.low <= ratio - 1 <= high
    assert covered > 920


def test_without_since_the_report_covers_only_the_latest_runs(ledger, cuzk, tmp_path, monkeypatch):
    def drawn(*flags):
        since = cuzk("report", "-o", tmp_path / "page", "--json", *flags)["since"]
        return since, int(re.findall(r"Proofs: (\d+)", (tmp_path / "page").read_text())[0])

    monkeypatch.setattr(page_module, "_MOST_TRACKS", 0)  # Drawing is slow.
    monkeypatch.setattr(page_module, "chosen_timeline", lambda *_: None)
    record(ledger, seeded(0), 2, START - 40 * 86400, "old", partitions=1)
    record(ledger, seeded(0), 4, partitions=1)
    assert drawn() == (START + 180 - 30 * 86400, 4)
    assert drawn("--label", "old") == (None, 2)
    monkeypatch.setattr(windows, "WINDOW_RUNS", 3)
    assert drawn() == (START + 60, 3)
    assert drawn("--since", "2001-01-01")[1] == 6
