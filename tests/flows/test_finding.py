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


def test_search_finds_a_batch_with_its_counts_and_finish_time(served, ui, tmp_path):
    served.run("prove", path := served.sample())  # A forecast needs an earlier proof.
    for each in path, served.sample(), served.sample():
        shutil.copy(each, tmp_path)
    (tmp_path / "bad.json").write_text("{")
    label = f"night {secrets.token_hex(4)}"

    def batch(words):
        chosen = {"name": {"like_": f"batch {label} · {words}"}}
        return until(lambda: served.api("flow_runs/filter", flow_runs=chosen), words)[0]

    with served.paused_pool():
        served.run("submit", "--each", tmp_path, "--label", label, code=2)
        waiting = batch("2 queued, 1 completed, 1 refused · done at about 20")
        assert waiting["state_name"] == "Running"
    done = ended(served, batch("3 completed, 1 refused · ended 20")["id"])
    assert (done["id"], done["state_name"]) == (waiting["id"], "Failed")
    assert done["name"] in ui.search(label)
    ui.page.get_by_text(done["name"]).wait_for()
    look(ui, "batch")


def test_a_long_name_hides_no_task_s_name_and_a_deployment_shows_its_description(served, ui):
    job = served.run("prove", served.sample(), "--label", "a long label " * 8)["job_id"]
    flow_run = served.await_flow_run(job, "Completed")
    ui.open(f"runs/flow-run/{flow_run['id']}")
    ui.page.get_by_role("tab", name="Task Runs").click()
    ui.page.get_by_text("p00 B_G2").wait_for()
    look(ui, "tasks")
    for name in "p00 B_G2", flow_run["name"]:
        widths = ui.page.get_by_title(name).evaluate_all(
            "all => all.map(each => [each.scrollWidth, each.clientWidth])"
        )
        assert widths and all(0 < needed <= shown for needed, shown in widths)
    ui.open(f"deployments/deployment/{flow_run['deployment_id']}?tab=Description")
    ui.page.get_by_text("Prove a job that is in the ledger").wait_for()


def test_only_sweeps_that_did_something_leave_a_run(make_home, prefect_url, tmp_path):
    (inbox := tmp_path / "inbox").mkdir()
    home = make_home(prefect_url, inbox=str(inbox), inbox_patience=0, inbox_schedule="2s")
    home.serve()
    deployment = home.api(f"deployments/name/sweep-inbox/{home.pool}")["id"]

    def sweeps(*states):
        chosen = {"deployment_id": {"any_": [deployment]}, "state": {"type": {"any_": states}}}
        found = home.api("flow_runs/filter", flow_runs=chosen, sort="EXPECTED_START_TIME_ASC")
        return {run["id"]: run["name"] for run in found}

    def see_the_next_one_go():
        coming = next(iter(until(lambda: sweeps("SCHEDULED"), "the schedule")))
        until(lambda: not home.api("flow_runs/count", flow_runs={"id": {"any_": [coming]}}))

    see_the_next_one_go()
    home.sample().rename(inbox / "good.json")
    until(lambda: "took good.json" in sweeps("COMPLETED").values())
    (inbox / "bad.json").write_text("{")
    until(lambda: list(sweeps("FAILED").values()) == ["rejected bad.json"])
    see_the_next_one_go()
    assert list(sweeps("COMPLETED").values()) == ["took good.json"]
    by_hand = ended(home, home.api(f"deployments/{deployment}/create_flow_run", tags=[])["id"])
    assert by_hand["state_name"] == "Idle"
