"""Makes this release's folder under stored/. Run `python -m tests.release.freeze` as it is cut.

surface.txt    the Python API, commands, settings, RPCs, routes, metrics, views and flows
outputs.txt    the keys of the commands' JSON
home.tar.gz    a config, a ledger and a store, with a completed, a failed and a queued wpost-2k job
expected.json  what this release shows of them
"""

import json
import socket
import tarfile
import tempfile
from pathlib import Path
from unittest.mock import patch

import cuzk
from cuzk.engine import Engine, EngineSettings, Job
from cuzk.errors import DeviceError
from cuzk.filecoin.registry import spec_named
from cuzk.flows.runtime.launcher import Launcher
from cuzk.settings import load_settings
from cuzk.settings.show import public_values
from cuzk.storage.ledger.pruning import prune
from cuzk.tasks.ledger_path import LedgerPath
from cuzk.version import version
from tests.engine.conftest import golden_setup
from tests.release.outputs import outputs, run_json
from tests.release.stages import run_stages
from tests.release.surface import surface

CONFIG = """\
version = 1
backend = "cpu"
test_params = true
threads = 2
pinned_budget = "2GiB"
preload = ["wpost-2k"]
reserved_devices = { 0 = ["winning", "wpost"] }
listen = "127.0.0.1:9821"
allowed_networks = ["10.0.0.0/24"]
keep_for = "30d"
prune_schedule = "0 3 * * *"
"""


def make_key(home):
    """The reference's, which is too large to keep but comes out the same each time."""
    with Engine(EngineSettings(home=home, backend="cpu")) as engine:
        engine.generate_key(spec_named("wpost-2k"), trapdoor=golden_setup("wpost-2k")[0])


def fill(home):
    (home / "config.toml").write_text(CONFIG)
    make_key(home)
    with Launcher(load_settings({"home": home}), use_service=False) as prover:
        jobs = [prover.submit(cuzk.sample("wpost-2k", seed), "stored") for seed in range(3)]
        run_stages(prover, jobs[0])
        prune(prover.jobs.database, prover.jobs.store, max_age=0, budget=0)
        with (
            patch.object(Job, "sum_g1", side_effect=DeviceError("stopped halfway")),
            patch.object(LedgerPath, "back_off", ()),
        ):
            run_stages(prover, jobs[1])
        values = public_values(prover.settings)
    named = [line.split()[0] for line in CONFIG.splitlines()[1:]]
    return {
        "jobs": {job.job_id: history(home, job.job_id) for job in jobs},
        "settings": {name: values[name] for name in named},
    }


def history(home, job_id):
    job = run_json(home, "history", job_id)
    if job["status"] == "queued":
        del job["phase_totals"]  # Its wait goes on.
    return job


def anonymous(entry):
    return entry.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def main():
    folder = Path(__file__).with_name("stored") / version()
    folder.mkdir(parents=True)
    (folder / "surface.txt").write_text("\n".join(surface()) + "\n")
    with (
        tempfile.TemporaryDirectory() as name,
        patch.object(socket, "gethostname", lambda: "host"),
        patch("cuzk.provenance.public_values", lambda s: public_values(s) | {"home": "HOME"}),
    ):
        expected = fill(home := Path(name))
        with tarfile.open(folder / "home.tar.gz", "w:gz") as archive:
            for part in ("config.toml", "ledger.db*", "store"):
                for path in home.glob(part):
                    archive.add(path, path.name, filter=anonymous)
        (folder / "outputs.txt").write_text("\n".join(outputs(home)) + "\n")
    (folder / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    main()
