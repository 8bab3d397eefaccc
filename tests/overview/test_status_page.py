"""The status page in a real browser. With SCREENSHOTS set to a folder, it leaves pictures there."""

import os
from unittest.mock import Mock

import httpx
import pytest

from cuzk.errors import KeyFileError
from cuzk.filecoin.registry import Kind
from cuzk.service.overview import keeper
from cuzk.storage.errors import StorageError
from tests.overview.scene import FLOW_RUN, UI, busy_service
from tests.rpc.rig import sample
from tests.servers import until
from tests.service.browser import open_page

HOSTILE = "<img src=x onerror=alert(1)>" + "w" * 200


def photograph(page, name):
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{name}.png", full_page=True)


@pytest.mark.slow
def test_the_page_shows_the_work_follows_it_and_fits_a_phone(start, monkeypatch):
    with busy_service(start, monkeypatch) as (rig, card), open_page() as page:
        url, asked, complaints = rig.addresses["page"], [], []
        page.on("request", lambda request: asked.append(request))
        page.on("console", lambda message: complaints.append(message.text))

        def shows(section, *texts):
            for text in texts:
                page.locator(f"#{section}", has_text=text).wait_for()

        page.set_viewport_size({"width": 1240, "height": 600})
        page.goto(url)
        shows("readiness", "porep-32g")
        shows("jobs", "sector 4100", "ntt_msm ×2, synthesis", "4 of 10", "They should be done at")
        shows("batches", "night", "3 queued, 1 running", ", in ")
        shows("posts", "winning-32g", "160 ms", "4.10 s")
        assert page.locator("#posts .good").count() == 2
        shows("incidents", "was restarted")
        shows("hosts", "alpha", "beta")
        shows("cards", "64 °C", "684 of 700 W", "throttled by power", "beta card 0", "118 of 700 W")
        shows("keys", "44.0 GiB")
        shows("lotus", "f02345 at 10.0.0.5:2345", "joined")
        shows("miners", "f01000", "f02345")
        link = page.get_by_role("link", name="sector 4100").get_attribute("href")
        assert link == f"{UI}/v2/runs/flow-run/{FLOW_RUN}"
        photograph(page, "status-page")
        page.set_viewport_size({"width": 390, "height": 800})
        photograph(page, "narrow")

        card.errors, card.reasons = (3, 1), 0x20
        rig.engine.find_key = Mock(side_effect=KeyFileError(HOSTILE))
        rig.service.readiness.check_keys()
        rig.prove(sample(Kind.WINNING))
        shows("readiness", f"winning-32g cannot be proved: {HOSTILE}")
        shows("posts", "failed: <img")
        shows("cards", "3 corrected, 1 not", "throttled by temperature")
        assert page.title().startswith("Not ready") and not page.locator("img").count()
        for width in 1240, 900, 390:
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert not complaints
        assert {(each.method, each.url) for each in asked} == {("GET", url)}

        page.get_by_role("link", name="Timing report").click()
        page.get_by_text("Proofs: 15").wait_for()
        page.goto(url)
        rig.close()
        page.get_by_text("The service does not answer").wait_for()


def test_without_the_ledger_the_page_still_shows_this_host(start, monkeypatch):
    monkeypatch.setattr(keeper, "LEAST_REST_SECONDS", 0)
    rig = start(working=False)

    def text(method="GET"):
        return httpx.request(method, rig.addresses["page"], trust_env=False).text

    until(lambda: "No job is unfinished" in text())
    monkeypatch.setattr(keeper, "read_overview", Mock(side_effect=StorageError("it is damaged")))
    until(lambda: "since it is damaged" in text())
    assert "<strong>Ready</strong>" in text() and "The work is shown as of" in text()
    assert text("POST") == "Method Not Allowed"
