import logging
import shutil

import pytest

from cuzk.filecoin.request import read_request
from cuzk.flows.runtime.launcher import Launcher
from cuzk.settings import load_settings
from cuzk.storage import inbox as inbox_module
from cuzk.storage.inbox import Inbox
from tests.servers import until


def test_the_schedules_prove_a_dropped_file_and_prune_after_it(make_home, prefect_url, tmp_path):
    inbox = tmp_path / "inbox"
    home = make_home(prefect_url, inbox_patience=0, prune_schedule="* * * * *")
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
    until(lambda: home.api(f"flow_runs/{run['id']}")["state_name"] == "Completed", "pruning")
    service.terminate()
    assert service.wait() == 0


class Sweeper:
    """Sweeps with no worker behind it, so that jobs stay queued."""

    def __init__(self, home, prover):
        self.home, self.prover, self.folder = home, prover, home.folder / "inbox"
        self.folder.mkdir()

    def sweep(self, patience=0):
        inbox = Inbox(self.folder, self.home.folder / "outbox", patience, logging.getLogger())
        inbox.accept(lambda path: self.prover.submit(read_request([path])), lambda: False)
        inbox.deliver(self.prover.jobs.ledger)
        files = (path for path in self.folder.rglob("*") if path.is_file())
        return sorted(path.relative_to(self.folder).parts[0] for path in files)


@pytest.fixture
def sweeper(make_home, monkeypatch):
    monkeypatch.setattr(inbox_module, "SETTLE_SECONDS", 0)
    home = make_home()
    with Launcher(load_settings({"home": home.folder})) as prover:
        yield Sweeper(home, prover)


def test_a_file_that_is_still_arriving_waits(sweeper):
    data = sweeper.home.sample().read_bytes()
    (sweeper.folder / ".hidden").write_bytes(data)
    (sweeper.folder / "b.part").write_bytes(data)
    with (sweeper.folder / "a").open("wb", buffering=0) as file:
        file.write(data[:500])
        assert sweeper.sweep() == [".hidden", "a", "b.part"]
    assert sweeper.sweep(patience=3600) == [".hidden", "a", "b.part"]
    with (sweeper.folder / "a").open("ab") as file:
        file.write(data[500:])
    assert sweeper.sweep() == [".hidden", "b.part", "proving"]


def test_a_good_file_waits_for_a_missing_key(sweeper):
    sweeper.home.run("sample", "winning-2k", "-o", sweeper.folder / "a")
    assert sweeper.sweep() == ["a"]


def test_files_that_are_set_aside_never_replace_each_other(sweeper):
    name = "n" * 255
    (sweeper.folder / name).write_text("{")
    sweeper.sweep()
    shutil.copy(sweeper.home.sample(), sweeper.folder / name)
    sweeper.sweep()
    sweeper.home.run("cancel", sweeper.home.run("history")[0]["job_id"])
    assert sweeper.sweep() == ["rejected"] * 4
    assert "cancelled" in next(sweeper.folder.glob("rejected/*.1.reason.txt")).read_text()


def test_only_proved_inputs_are_pruned(tmp_path):
    for name in ("waiting", "done/a", "done/b", "rejected/c"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("12345")
    inbox = Inbox(tmp_path, tmp_path / "outbox", 0, logging.getLogger())
    assert [inbox.prune(3600, 10), inbox.prune(3600, 9), inbox.prune(-1, 10)] == [0, 1, 1]
    assert {path.name for path in tmp_path.rglob("*") if path.is_file()} == {"waiting", "c"}
