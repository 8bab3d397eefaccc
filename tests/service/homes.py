"""A CUZK_HOME with the means to run commands in it."""

import io
import json
import os
import secrets
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import replace
from functools import cached_property
from itertools import count
from pathlib import Path

import httpx
import numpy as np

from cuzk import cli
from cuzk.filecoin.post.sample import sample_post
from cuzk.filecoin.registry import proof_type, spec_named
from cuzk.filecoin.request import write_request
from cuzk.jobs.jobs import Jobs
from cuzk.settings import load_settings
from cuzk.storage.history.jobs import job_tasks
from tests.servers import PREFECT_LOGIN, until

FAULTY = Path(__file__).with_name("faulty.py")
_seeds = count(os.getpid() * 1000)  # Workers share a Prefect server, so their jobs must differ.


class Process(subprocess.Popen):
    def wait(self, timeout=None):
        """A process that hangs fails its test."""
        return super().wait(timeout or 240)


class Home:
    def __init__(self, folder, params, prefect_url=None, **settings):
        self.folder, self.prefect_url = folder, prefect_url
        (folder / "faults").mkdir(parents=True)
        settings = {
            "params": str(params),
            "test_params": True,
            "backend": "cpu",
            "listen": "127.0.0.1:0",
            "ui_port": 0,
            "work_pool": f"test-{secrets.token_hex(4)}",
        } | settings
        lines = [f"{name} = {json.dumps(value)}" for name, value in settings.items()]
        (folder / "config.toml").write_text("\n".join(lines))
        self.pool = settings["work_pool"]
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("PREFECT_")}
        self.environment = inherited | {"CUZK_HOME": str(folder)}
        if prefect_url:
            self.environment["PREFECT_API_URL"] = prefect_url
            self.environment["PREFECT_API_AUTH_STRING"] = ":".join(PREFECT_LOGIN)
        self._processes = []

    @cached_property
    def _jobs(self):
        """For polling, which would be slow through the command line."""
        return Jobs(load_settings({"home": self.folder}))

    def close(self):
        if "_jobs" in vars(self):
            self._jobs.close()
        for process in self._processes:
            process.kill()
            process.wait()
            process.stdout.close()
        print(self.log())

    def log(self):
        path = self.folder / "log"
        return path.read_text() if path.exists() else ""

    def sample(self, partitions=1):
        """A new WindowPoSt request for 2 KiB sectors, two to a partition."""
        seed, spec = next(_seeds), spec_named("wpost-2k")
        wide = replace(proof_type(spec.kind, 10), spec=replace(spec, sectors=2 * partitions))
        path = self.folder / f"sample-{seed}.json"
        write_request(sample_post(wide, 1000, np.random.default_rng(seed), 1), path)
        return path

    def plant(self, fault, *words):
        path = self.folder / "faults" / fault
        path.write_text("\n".join(words))
        return path

    def run(self, *arguments, code=0):
        """Run a command in this process, and return its JSON."""
        out, err = io.StringIO(), io.StringIO()
        with redirect_stdout(out), redirect_stderr(err):
            found = cli.run([*map(str, arguments), "--json", "--home", str(self.folder)])
        assert found == code, err.getvalue()
        return json.loads(out.getvalue())

    def start(self, *arguments):
        with (self.folder / "log").open("a") as log:
            process = Process(
                [sys.executable, "-P", FAULTY, *map(str, arguments), "--json"],
                env=self.environment,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        self._processes.append(process)
        return process

    def serve(self, *arguments, command="serve"):
        """Returns when it is ready, with what it said then as `.ready`."""
        process, text = self.start(command, *arguments), ""
        while not text.endswith("}\n"):
            line = process.stdout.readline()
            assert line, self.log()
            text += line
        process.ready = json.loads(text)
        assert process.ready["status"] == "ready", process.ready
        return process

    def submit(self, path):
        return self.run("submit", path)["job_id"]

    def attempts(self, job):
        """Maps (stage, partition) to the statuses of its attempts, in order."""
        found = {}
        self._jobs.recover()
        for task in job_tasks(self._jobs.database, job):
            found.setdefault((task["stage"], task["partition"]), []).append(task["status"])
        return found

    def await_tasks(self, job, **statuses):
        """Until the job has so many attempts of each status."""

        def reached():
            found = Counter(status for each in self.attempts(job).values() for status in each)
            return all(found[status] == number for status, number in statuses.items())

        until(reached, statuses)

    def await_status(self, job, status):
        until(lambda: self._jobs.ledger.state(job).status == status, status)

    def await_proof(self, job, path):
        """Until the job is completed, with a proof that verifies."""
        until(lambda: self._jobs.ledger.state(job).finished, job)
        state = self.run("status", job, "-o", self.folder / "proof")
        assert state["status"] == "completed", state
        assert self.run("verify", path, "--proof", self.folder / "proof")["valid"]
        return state

    @property
    def login(self):
        if "PREFECT_API_URL" in self.environment:
            return PREFECT_LOGIN
        return tuple((self.folder / "ui-password").read_text().strip().split(":"))

    def api(self, path, **body):
        def answered():
            method, url = "POST" if body else "GET", f"{self.prefect_url}/{path}"
            response = httpx.request(method, url, json=body or None, auth=self.login, timeout=60)
            return response.status_code != 503 and response  # Its SQLite is busy.

        return until(answered, path).raise_for_status().json()

    @contextmanager
    def paused_pool(self):
        def pause(paused):
            url, body = f"{self.prefect_url}/work_pools/{self.pool}", {"is_paused": paused}
            until(lambda: httpx.patch(url, json=body, auth=self.login, timeout=60).is_success)

        pause(True)
        try:
            yield
        finally:
            pause(False)

    def await_flow_run(self, job, state):
        def reached():
            flow_run_id = self._jobs.ledger.state(job).flow_run_id
            flow_run = flow_run_id and self.api(f"flow_runs/{flow_run_id}")
            return flow_run and flow_run["state_name"] == state and flow_run

        return until(reached, f"a flow run that is {state}")


def once_each(partitions):
    """The attempts of a job in which nothing went wrong."""
    tasks = [(stage, k) for stage in ("synthesis", "ntt_msm", "b_g2") for k in range(partitions)]
    return {task: ["completed"] for task in (("load", None), *tasks, ("assemble", None))}
