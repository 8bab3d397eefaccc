import shutil

import pytest

from tests.servers import until


@pytest.mark.slow
def test_the_schedules_prove_a_dropped_file_and_prune_after_it(make_home, prefect_url, tmp_path):
    inbox = tmp_path / "inbox"
    home = make_home(prefect_url, inbox_patience=0, prune_schedule="* * * * *", prefect_budget=1)
    service = home.serve("--inbox", inbox, "--inbox-schedule", "3s")
    outbox, path = home.folder / "outbox", home.sample()
    (inbox / "bad").write_text("<html>")
    shutil.copy(path, inbox / "sector é 1.json")
    shutil.copy(path, inbox / "twin.json")
    until(lambda: len(list(inbox.glob("done/*"))) == 2, "both files to be done")

    assert home.run("verify", path, "--proof", outbox / "sector é 1.json.proof")["valid"]
    assert len({proof.read_bytes() for proof in outbox.iterdir()}) == 1
    [job] = home.run("history")
    assert len(home.run("history", job["job_id"])["runs"]) == 1
    assert "HTML" in (inbox / "rejected/bad.reason.txt").read_text()

    pruning = home.api(f"deployments/name/prune/{home.pool}")
    assert pruning["schedules"][0]["schedule"]["cron"] == "* * * * *"
    run = home.api(f"deployments/{pruning['id']}/create_flow_run", name="now")
    ours = {"id": {"any_": [run["id"], home._jobs.ledger.state(job["job_id"]).flow_run_id]}}

    def pruned():  # No finished run fits the budget, and a later pruning may take this one too.
        left = home.api("flow_runs/filter", flow_runs=ours)
        return all((each["name"], each["state_name"]) == ("now", "Completed") for each in left)

    until(pruned, "pruning")
    assert home.run("status", job["job_id"])["status"] == "completed"
    service.terminate()
    assert service.wait() == 0
