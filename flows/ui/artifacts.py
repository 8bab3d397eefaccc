"""What a finished run shows in Prefect's UI: a timing table, a timeline and the proof."""

import base64
from html import escape
from typing import Any

from prefect import get_client
from prefect.artifacts import create_markdown_artifact, create_table_artifact
from prefect.client.schemas.filters import ArtifactFilter
from prefect.runtime import flow_run

from cuzk.pipeline import Stage
from cuzk.storage.history.jobs import job_runs, job_tasks
from cuzk.storage.ledger.database import Database
from cuzk.storage.ledger.records import JobState

_COLOURS = {
    Stage.LOAD: "#8c8c8c",
    Stage.SYNTHESIS: "#e69f00",
    Stage.NTT_MSM: "#0072b2",
    Stage.B_G2: "#009e73",
    Stage.ASSEMBLE: "#cc79a7",
    Stage.AGGREGATE: "#56b4e9",
}
_LEFT, _WIDTH, _ROW = 120, 640, 24
_MOST_ROWS = 200

Tasks = list[dict[str, Any]]


def publish(database: Database, job: JobState) -> None:
    """They are of the job's current run, and replace those of a run that this one retries."""
    runs = [run for run in job_runs(database, job.job_id) if run["flow_run_id"] == flow_run.id]
    heading = f"Try {len(runs)}, {job.status}. " * (len(runs) > 1)
    if heading:
        _withdraw()
    tasks = [task for task in job_tasks(database, job.job_id) if task["run_id"] == job.run_id]
    if tasks:
        times = ", ".join(f"{name} {ms / 1000:.2f} s" for name, ms in job.timings_ms.items())
        summary = f"{heading}{times}. The total and the tasks' seconds include the queue."
        create_table_artifact(_table(tasks[:_MOST_ROWS]), key="timings", description=summary)
        # In an image artifact, the UI would print all of the picture's address under it.
        picture = base64.b64encode(timeline(tasks[:_MOST_ROWS]).encode()).decode()
        create_markdown_artifact(
            f"![The tasks over time](data:image/svg+xml;base64,{picture})",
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
    """By a search, since a job far back in the queue has no flow run yet.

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


def timeline(tasks: Tasks) -> str:
    """SVG, as text: a plotting library would hold the GIL for a second while the device waits."""
    early = (phase["started"] for task in tasks for phase in _work(task))  # Ahead of their tasks.
    start = min([*early, *(task["started_at"] for task in tasks)])
    span = max(1e-3, *(task["started_at"] + (task["seconds"] or 0) - start for task in tasks))
    bottom = _ROW * (len(tasks) + 1)

    def bar(row: int, began: float, seconds: float, style: str) -> str:
        x, width = _LEFT + max(0, began - start) / span * _WIDTH, seconds / span * _WIDTH
        return (
            f'<rect x="{x:.1f}" y="{_ROW * row + 4}" width="{max(width, 1):.1f}" '
            f'height="{_ROW - 5}" {style}/>'
        )

    parts = []
    for tick in range(5):
        x = _LEFT + _WIDTH * tick // 4
        parts.append(f'<path d="M{x} 0V{bottom}" stroke="#ddd"/>')
        parts.append(
            f'<text x="{x}" y="{bottom + 16}" text-anchor="middle">{span * tick / 4:.2f} s</text>'
        )
    for row, task in enumerate(sorted(tasks, key=lambda task: task["started_at"])):
        colour = _COLOURS[task["stage"]] if task["status"] == "completed" else "#d55e00"
        parts.append(f'<text x="6" y="{_ROW * (row + 1) - 5}">{escape(_name(task))}</text>')
        whole = task["started_at"], task["seconds"] or 0
        parts.append(bar(row, *whole, f'fill="{colour}" opacity=".25"'))
        parts += [bar(row, p["started"], p["seconds"], f'fill="{colour}"') for p in _work(task)]
    width, height = _LEFT + _WIDTH + 40, bottom + 24
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" '
        f'font-family="sans-serif" font-size="15">'
        f'<rect width="{width}" height="{height}" fill="white"/>{"".join(parts)}</svg>'
    )
