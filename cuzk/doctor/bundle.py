"""Gathers what a bug report needs into one ZIP file. It holds no secret, input or proof."""

import io
import json
import os
import platform
import subprocess
import zipfile
from collections.abc import Callable
from contextlib import closing
from importlib import metadata
from pathlib import Path
from typing import Any

from cuzk.jobs.jobs import Jobs
from cuzk.notifier import known_secrets
from cuzk.secrecy import hide_secrets
from cuzk.settings import Settings
from cuzk.settings.show import public_values
from cuzk.storage.history.jobs import job_runs, job_tasks, recent_jobs
from cuzk.storage.history.selection import Selection
from cuzk.storage.ledger import incidents
from cuzk.storage.ledger.models import Status
from cuzk.storage.ledger.records import JobState, explain
from cuzk.version import version

_INCIDENTS, _JOBS, _FAILED_JOBS = 200, 50, 10
_LOG_BYTES = 256 << 10
_OUR_VARIABLES = ("CUZK_", "PREFECT_", "CUDA_", "NVIDIA_", "BELLMAN_", "FIL_PROOFS_", "AWS_")


def make_bundle(settings: Settings, findings: dict[str, Any]) -> tuple[bytes, list[str]]:
    """Return the ZIP file and the names in it. A part that cannot be gathered says why."""
    home = settings.engine.home
    parts: dict[str, Callable[[], Any]] = {
        "doctor.json": lambda: findings,
        "host.json": _host,
        "settings.json": lambda: {"values": public_values(settings), "sources": settings.sources},
        "ledger.json": lambda: _ledger(settings),
        "nvidia-smi.txt": _cards,
        "prefect-server.log": lambda: _tail(home / "prefect/server.log"),
    }
    secrets, data = known_secrets(settings), io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as bundle:
        for name, gather in parts.items():
            try:
                found = gather()
            except Exception as error:  # A bundle is wanted most when something is broken.
                found = {"error": explain(error)}
            found = _without(secrets, found)
            bundle.writestr(name, found if isinstance(found, str) else json.dumps(found, indent=1))
    return data.getvalue(), list(parts)


def _host() -> dict[str, Any]:
    return {
        "cuzk": version(),
        "python": platform.python_version(),
        "system": platform.platform(),
        "cpus": os.cpu_count(),
        # Any variable's value may be a secret, so only the names are given.
        "variables": sorted(name for name in os.environ if name.startswith(_OUR_VARIABLES)),
        "packages": sorted({f"{each.name}=={each.version}" for each in metadata.distributions()}),
    }


def _ledger(settings: Settings) -> dict[str, Any]:
    with closing(Jobs(settings)) as jobs:
        database = jobs.database
        failed = recent_jobs(database, _FAILED_JOBS, Selection(status=Status.FAILED))
        return {
            "services": jobs.services(),
            "incidents": incidents.newest(database, _INCIDENTS),
            "jobs": list(map(_job, recent_jobs(database, _JOBS))),
            "failed_jobs": [
                _job(job)
                | {"runs": job_runs(database, job.job_id), "tasks": job_tasks(database, job.job_id)}
                for job in failed
            ],
        }


def _job(job: JobState) -> dict[str, Any]:
    return {name: value for name, value in job.to_json().items() if name != "proof"}


def _cards() -> str:
    asked = subprocess.run(["nvidia-smi", "-q"], capture_output=True, timeout=30, check=False)
    return (asked.stdout + asked.stderr).decode(errors="replace")


def _tail(path: Path) -> str:
    with path.open("rb") as file:
        if path.stat().st_size > _LOG_BYTES:
            file.seek(-_LOG_BYTES, os.SEEK_END)
            file.readline()  # Half a line could hold half a secret, which would not be recognised.
        return file.read().decode(errors="replace")


def _without(secrets: list[str], value: Any) -> Any:
    """Hide the secrets in each string. In JSON's text, escapes could disguise one."""
    if isinstance(value, dict):
        return {name: _without(secrets, item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without(secrets, item) for item in value]
    return hide_secrets(value, secrets) if isinstance(value, str) else value
