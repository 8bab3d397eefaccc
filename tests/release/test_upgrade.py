"""An upgrade in the middle of a job.

Each archive in interrupted/ is the home of that release's `cuzk serve` after kill -9, Prefect's
database included. It was in the NTT+MSM of the wpost-2k sample 11, with sample 12 waiting. Its key
was the reference's. Like those in stored/, the archives are never edited.
"""

import shutil
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

from tests.service.homes import Home, once_each

ARCHIVES = sorted(Path(__file__).with_name("interrupted").iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.name)
def test_the_next_service_finishes_its_jobs_in_their_flow_runs(archive, tmp_path, wpost_params):
    with closing(Home(tmp_path / "home", wpost_params)) as home:
        with tarfile.open(archive) as contents:
            contents.extractall(home.folder, filter="data")
        shutil.copytree(wpost_params, home.folder / "test-params")
        paths = [tmp_path / f"{seed}.json" for seed in (11, 12)]
        for path in paths:
            home.run("sample", "wpost-2k", "--seed", path.stem, "-o", path)
        interrupted, waiting = (home.run("submit", path) for path in paths)  # This joins them.
        home.prefect_url = f"{home.serve().ready['ui']}/api"

        for path, job, runs in zip(paths, (interrupted, waiting), (2, 1), strict=True):
            home.await_proof(job["job_id"], path)
            flow_run = home.await_flow_run(job["job_id"], "Completed")
            assert (flow_run["id"], flow_run["run_count"]) == (job["flow_run_id"], runs)
        again = {("ntt_msm", 0): ["crashed", "completed"]}
        assert home.attempts(interrupted["job_id"]) == once_each(1) | again
        assert home.attempts(waiting["job_id"]) == once_each(1)
