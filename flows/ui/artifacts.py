"""What a finished run shows in Prefect's UI: a timing table, a timeline and the proof."""

from typing import Any

from prefect import get_client
from prefect.artifacts import create_markdown_artifact, create_table_artifact
from prefect.client.schemas.filters import ArtifactFilter
from prefect.runtime import flow_run

from cuzk.storage.history.jobs import job_runs, tasks_behind
from cuzk.storage.ledger.database import Database
from cuzk.storage.ledger.records import JobState

_COLUMNS = 72
_MOST_ROWS = 200

Tasks = list[dict[str, Any]]


def publish(database: Database, job: JobState) -> None:
    """Show all the runs that went into the job so far, in place of an earlier try's artifacts."""
    runs = [run for run in job_runs(database, job.job_id) if run["flow_run_id"] == flow_run.id]
    heading = f"Try {len(runs)}, {job.status}. " if len(runs) > 1 else ""
    if heading:
        _withdraw()
    tasks = tasks_behind(database, job)
    if tasks:
        times = ", ".join(f"{name} {ms / 1000:.2f} s" for name, ms in job.timings_ms.items())
        summary = f"{heading}{times}. The total and the tasks' seconds include the queue."
        create_table_artifact(_table(tasks[:_MOST_ROWS]), key="timings", description=summary)
        create_markdown_artifact(
            f"```\n{_timeline(tasks[:_MOST_ROWS])}\n```",
            key="timeline",
            description=f"{heading}Dark: a task's own share of the work. Pale: waiting.",
        )
    if job.proof is not None:
        warning = "**Made with a test key.** " if job.test_key else ""
        text = job.proof.hex()
        lines = "\n".join(text[at : at + 96] for at in range(0, len(text), 96))
        body = f"{warning}Job `{job.job_id}`, {len(job.proof)} bytes:\n\n```\n{lines}\n```"
        create_markdown_artifact(body, key="proof", description=job.title)


def link_to_proving(job: JobState) -> None:
    """Link to a search for the job's runs, since a job far back in the queue has none yet.

    The address is relative, so it holds through any tunnel.
    """
    link = f"[The runs of job {job.job_id}](../../runs?flow-run-search=%22{job.job_id}%22)"
    create_markdown_artifact(link, key="proving-runs", description="Open this for a link to them.")


def _withdraw() -> None:
    mine = ArtifactFilter.model_validate({"flow_run_id": {"any_": [flow_run.id]}})
    with get_client(sync_client=True) as client:
        for artifact in client.read_artifacts(artifact_filter=mine):
            client.delete_artifact(artifact.id)


def _name(task: dict[str, Any]) -> str:
    partition = "" if task["partition"] is None else f"p{task['partition']:02} "
    return f"{partition}{task['stage']}"


def _work(task: dict[str, Any]) -> list[dict[str, Any]]:
    return [phase for phase in task["phases"] if phase["name"] not in ("queue", "checkpoint")]


def _table(tasks: Tasks) -> list[dict[str, Any]]:
    return [
        {
            "task": _name(task),
            "attempt": task["attempt"],
            "status": task["status"],
            "seconds": round(task["seconds"] or 0, 3),
            "working": round(sum(phase["seconds"] for phase in _work(task)), 3),
            "on device": round(sum(p["device_seconds"] or 0 for p in task["phases"]), 3),
        }
        for task in tasks
    ]


def _timeline(tasks: Tasks) -> str:
    """Draw the tasks as bars of text. `cuzk report` draws a finer picture, with matplotlib.

    Here matplotlib would hold the GIL for 0.4 s a job, while the device's thread needs it.
    """
    # A task's work may be dated before the task, as when its input was checked on arrival.
    starts = [phase["started"] for task in tasks for phase in _work(task)]
    start = min(starts + [task["started_at"] for task in tasks])
    span = max(1e-3, *(task["started_at"] + (task["seconds"] or 0) - start for task in tasks))
    lines = []
    for task in sorted(tasks, key=lambda task: task["started_at"]):
        stretches = [("░", task["started_at"], task["seconds"] or 0)]
        stretches += [("█", phase["started"], phase["seconds"]) for phase in _work(task)]
        bar = [" "] * _COLUMNS
        for shade, began, seconds in stretches:
            first = min(int((began - start) / span * _COLUMNS), _COLUMNS - 1)
            width = min(max(round(seconds / span * _COLUMNS), 1), _COLUMNS - first)
            bar[first : first + width] = shade * width
        outcome = "" if task["status"] == "completed" else task["status"]
        lines.append(f"{_name(task):<15}|{''.join(bar)}| {outcome}")
    return "\n".join([*lines, f"{'':<15}0 s{span:>{_COLUMNS - 3}.2f} s"])
