"""The history command."""

from datetime import datetime
from typing import Annotated

import typer

from flows.cli.app import Invocation, command
from flows.cli.jobs import open_jobs, table


@command()
def history(
    cli: Invocation,
    job: Annotated[str | None, typer.Argument(metavar="JOB", help="One job's id.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=10**9, help="The most jobs to list.")] = 1000,
) -> None:
    """List jobs, newest first, or one job's tasks."""
    if job is None:
        _list_jobs(cli, limit)
    else:
        _show_job(cli, job)


def _list_jobs(cli: Invocation, limit: int) -> None:
    from storage.history import recent_jobs
    from storage.timings import HEADLINES

    with open_jobs(cli) as jobs:
        states = recent_jobs(jobs.database, limit)
    rows = [
        (
            state.job_id[:12],
            f"{datetime.fromtimestamp(state.received_at):%Y-%m-%d %H:%M:%S}",
            state.title + " (test key)" * state.test_key,
            state.status,
            state.label,
            *(_seconds(state.timings_ms.get(name), 1000) for name in HEADLINES),
        )
        for state in states
    ]
    headings = ("job", "received", "what", "status", "label", *HEADLINES)
    cli.emit([state.to_json() for state in states], table(headings, rows) if rows else "No jobs.")


def _show_job(cli: Invocation, job: str) -> None:
    from storage.history import job_runs, job_tasks

    with open_jobs(cli) as jobs:
        state = jobs.ledger.state(job)
        runs, tasks = job_runs(jobs.database, state.job_id), job_tasks(jobs.database, state.job_id)
    headings = ("partition", "stage", "attempt", "status", "seconds", "error")
    shown = [task | {"seconds": _seconds(task["seconds"])} for task in tasks]
    cli.emit(
        state.to_json() | {"tasks": tasks, "runs": runs},
        f"Job {state.job_id} ({state.title}) is {state.status}.",
        table(headings, ([task[name] for name in headings] for task in shown)),
    )


def _seconds(value: float | None, per_second: int = 1) -> str | None:
    return None if value is None else f"{value / per_second:.2f} s"
