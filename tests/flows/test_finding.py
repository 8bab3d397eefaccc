"""From what an operator holds to a run in Prefect's UI."""

import os
import secrets
import shutil
from dataclasses import replace

import pytest

from cuzk.storage.ledger import aliases
from cuzk.storage.ledger.records import JobFacts
from tests.golden_cases import golden_request
from tests.servers import until

pytestmark = pytest.mark.slow


def look(ui, name):
    if folder := os.environ.get("SCREENSHOTS"):
        ui.page.screenshot(path=f"{folder}/{name}.png")


def errors(served, flow_run):
    chosen = {"flow_run_id": {"any_": [flow_run["id"]]}, "level": {"ge_": 40}}
    return [each["message"] for each in until(lambda: served.api("logs/filter", logs=chosen))]


def ended(served, flow_run_id):
    def final():
        flow_run = served.api(f"flow_runs/{flow_run_id}")
        return flow_run["state_type"] in ("COMPLETED", "FAILED") and flow_run

    return until(final, "the flow run's end")


def test_search_finds_a_run_by_id_label_file_and_miner(served, ui):
    label, later = f"50% <b>{secrets.token_hex(4)}", secrets.token_hex(4)
    path = served.sample().rename(served.folder / f"deadline 7 {secrets.token_hex(4)}.json")
    job = served.run("prove", path, "--label", label)["job_id"]
    served.run("prove", shutil.copy(path, served.folder / f"{later}.json"))
    name = f"f01000 wpost-2k · {label} · {path.name} · {later}.json · {job}"
    until(lambda: served.await_flow_run(job, "Completed")["name"] == name, "the new name")
    for text in job, label, path.name, later:
        assert ui.search(text) == [name]
    ui.page.get_by_text(name).first.wait_for()
    look(ui, "search")
    assert ui.search("f01000")


def test_search_finds_a_run_by_its_sector_even_if_that_is_told_later(served, ui):
    request, number = golden_request("porep-2k-a"), 10**9 + secrets.randbelow(10**9)
    seal = {"registered_proof": 5} | dict.fromkeys(("comm_r", "comm_d", "ticket", "seed"), "00")
    nameless = JobFacts(content_digest=str(number), kind="porep", circuit="porep-2k", partitions=1)
    with served.paused_pool():  # The service has no key for it.
        job = served._jobs.submit(request, nameless, label="bare").job_id
        until(lambda: not aliases.unshown(served._jobs.database), "its first name")
        served.await_flow_run(job, "Scheduled")
        named = replace(nameless, miner_id=1000, sector_number=number, seal=seal)
        served._jobs.submit(request, named)
        [name] = until(lambda: ui.search(f"sector {number}"), "the sector's run")
        assert name.startswith(f"f01000 sector {number} porep-2k · bare") and name.endswith(job)
        served.run("cancel", job)
        served.await_flow_run(job, "Cancelled")


def test_the_form_explains_itself_and_its_run_links_to_the_proof(served, ui):
    deployment = served.api(f"deployments/name/submit-files/{served.pool}")
    fields = deployment["parameter_openapi_schema"]["properties"]
    ui.open(f"deployments/deployment/{deployment['id']}/run")
    for field in fields.values():
        ui.page.get_by_text(field["description"][:24]).first.wait_for()
    look(ui, "form")
    assert "None" not in ui.page.locator("form").inner_text()

    create = f"deployments/{deployment['id']}/create_flow_run"
    ui.page.get_by_role("button", name="Add item").first.click()
    ui.page.locator("textarea").first.fill(str(path := served.sample()))
    with ui.page.expect_response(lambda reply: reply.url.endswith(create)) as created:
        ui.page.locator("button[type=submit]").click()
    flow_run = ended(served, created.value.json()["id"])
    assert flow_run["name"].startswith(f"{created.value.json()['name']} · {path.name} · ")
    ui.open(f"runs/flow-run/{flow_run['id']}")
    ui.page.get_by_role("tab", name="Artifacts").click()
    ui.page.get_by_text("proving-runs").click()
    ui.page.get_by_role("link", name="The runs of job").click()
    ui.page.get_by_text(f"wpost-2k · {path.name} · ").first.wait_for()
    look(ui, "linked")

    for inputs in [""], [" "], []:
        parameters = {"inputs": inputs, "label": None}
        refused = ended(served, served.api(create, parameters=parameters)["id"])
        assert "none may be empty" in errors(served, refused)[0]


def test_a_retried_run_has_one_set_of_artifacts_and_a_legible_timeline(served, ui):
    served.plant("sum_g1-1", "InputError")
    job = served.run("prove", served.sample(2), code=2)["job_id"]
    assert "planted" in errors(served, served.await_flow_run(job, "Failed"))[-1]
    served.run("retry", job)
    flow_run = served.await_flow_run(job, "Completed")
    found = served.api("artifacts/filter", artifacts={"flow_run_id": {"any_": [flow_run["id"]]}})
    assert sorted(each["key"] for each in found) == ["proof", "timeline", "timings"]
    [picture] = [each for each in found if each["key"] == "timeline"]
    assert picture["description"].startswith("Try 2, completed.")
    ui.open(f"artifacts/artifact/{picture['id']}")
    until(lambda: "█" in ui.page.locator("body").inner_text(), "the picture")
    look(ui, "timeline")


def test_only_sweeps_that_did_nothing_are_forgotten(make_home, prefect_url, tmp_path, monkeypatch):
    from prefect.settings import PREFECT_API_URL, temporary_settings

    from cuzk.flows import prune

    (inbox := tmp_path / "inbox").mkdir()
    home = make_home(prefect_url, inbox=str(inbox), inbox_patience=0, inbox_schedule="1h")
    home.serve()
    deployment = home.api(f"deployments/name/sweep-inbox/{home.pool}")["id"]

    def sweep():
        return ended(home, home.api(f"deployments/{deployment}/create_flow_run", tags=[])["id"])

    idle = sweep()
    assert idle["state_name"] == "Idle"
    home.sample().rename(inbox / "good.json")
    took = until(lambda: (run := sweep())["state_name"] != "Idle" and run)
    assert (took["name"], took["state_name"]) == ("took good.json", "Completed")
    (inbox / "bad.json").write_text("{")
    bad = until(lambda: (run := sweep())["state_name"] != "Idle" and run)
    assert (bad["name"], bad["state_name"]) == ("rejected bad.json", "Failed")

    monkeypatch.setattr(prune, "IDLE_SWEEPS_LAST", 0)
    with temporary_settings({PREFECT_API_URL: prefect_url}):
        prune.forget_idle_sweeps(home.pool)
    ids = {"id": {"any_": [run["id"] for run in (idle, took, bad)]}}
    kept = home.api("flow_runs/filter", flow_runs=ids)
    assert {run["id"] for run in kept} == {took["id"], bad["id"]}
