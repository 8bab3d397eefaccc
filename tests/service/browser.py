"""Prefect's UI, in a real browser."""

from contextlib import contextmanager

import pytest

from tests.servers import PREFECT_LOGIN, program

_ARGUMENTS = [
    # A run's graph would be drawn by a software GPU, at many CPU-seconds a page.
    "--disable-gpu",
    "--disable-3d-apis",
    # The page can reach no other host. Intercepting its requests would turn the cache off.
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


class Ui:
    def __init__(self, page, address):
        self.page, self.address = page, f"{address}/v2"

    def open(self, path):
        self.page.goto(f"{self.address}/{path}")

    def log_in(self, password):
        self.open("login")
        self.page.locator("input[type=password]").fill(password)
        self.page.locator("button[type=submit]").click()
        self.page.wait_for_url(lambda url: "login" not in url)
        self.leave()

    def choose(self, flow_run, action):
        """Returns the dialog that the menu's item brings up."""
        self.open(f"runs/flow-run/{flow_run['id']}")
        self.page.get_by_role("button", name="Open menu").first.click()
        self.page.get_by_role("menuitem", name=action).click()
        return self.page.locator("[role=dialog], [role=alertdialog]")

    def act(self, flow_run, action):
        self.confirm(self.choose(flow_run, action), action)

    def confirm(self, dialog, button):
        with self.page.expect_response(_changes_a_run):
            dialog.get_by_role("button", name=button).last.click()
        self.leave()

    def leave(self):
        """An open page keeps a core busy with its animations and its questions to the server."""
        self.page.goto("about:blank")

    def change_state(self, flow_run, state):
        dialog = self.choose(flow_run, "Change state")
        dialog.get_by_role("combobox").click()
        self.page.get_by_role("option", name=state).click()
        self.confirm(dialog, "Change")

    def copy(self, flow_run):
        """The new run, from the form as the menu fills it in."""
        self.choose(flow_run, "Copy to new run")
        self.page.get_by_text("The job's id, or a start of it").first.wait_for()
        with self.page.expect_response(lambda r: r.url.endswith("/create_flow_run")) as created:
            self.page.locator("button[type=submit]").click()
        return created.value.json()

    def search(self, text):
        """The names of the runs that are found."""
        self.open("runs")
        box = self.page.get_by_placeholder("Search by flow run name")
        with self.page.expect_response(
            lambda reply: "flow_runs/paginate" in reply.url and text in reply.request.post_data
        ) as found:
            box.fill(text)
        return [run["name"] for run in found.value.json()["results"]]


def _changes_a_run(reply):
    return reply.request.method == "DELETE" or reply.url.endswith(("/set_state", "/resume"))


@contextmanager
def open_page():
    playwright = pytest.importorskip("playwright.sync_api")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program("chromium"), args=_ARGUMENTS)
        page = browser.new_page(viewport={"width": 1400, "height": 1400}, reduced_motion="reduce")
        page.set_default_timeout(120_000)
        yield page
        browser.close()


@contextmanager
def browse(address):
    with open_page() as page:
        ui = Ui(page, address)
        ui.log_in(":".join(PREFECT_LOGIN))
        yield ui
