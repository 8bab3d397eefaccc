"""The command that lists and summarises past jobs."""

from collections.abc import Sequence
from datetime import datetime
from enum import StrEnum, auto
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cuzk.cli import options
from cuzk.cli.app import Invocation, command
from cuzk.cli.filters import chosen_runs
from cuzk.cli.jobs.commands import open_jobs
from cuzk.cli.tables import cell, table, write_csv
from cuzk.errors import InputError
from cuzk.storage.history.wording import WITH_QUEUE, printable

if TYPE_CHECKING:
    from cuzk.storage.history.selection import Selection
    from cuzk.storage.ledger.database import Database

Rows = list[dict[str, Any]]

_JOB_COLUMNS = (
    *("job_id", "received", "kind", "circuit", "miner_id", "sector_number", "status", "label"),
    *("host", "direct", "test_key", "total_ms", "queue_ms", "srs_ms", "synth_ms", "gpu_ms"),
    *("cause", "error"),
)
_TASK_COLUMNS = ("partition", "stage", "attempt", "status", "seconds", "error")
_SUMMARIES = (
    "Summarise the runs. stage, phase, day, label and miner give percentiles, partition the "
    "slowest partitions, cause the failures, and hour the proofs in each hour."
)


class Summary(StrEnum):
    STAGE = auto()
    PHASE = auto()
    DAY = auto()
    LABEL = auto()
    PARTITION = auto()
    CAUSE = auto()
    HOUR = auto()
    MINER = auto()


@command(options.FILTERS)
def history(
    cli: Invocation,
    job: Annotated[
        str | None, typer.Argument(metavar="JOB", help="A job whose tasks to show.")
    ] = None,
    by: Annotated[Summary | None, typer.Option(metavar="WHAT", help=_SUMMARIES)] = None,
    runs: Annotated[bool, typer.Option("--runs", help="List every run of each job.")] = False,
    limit: Annotated[
        int | None,
        typer.Option(
            min=1, max=10**9, help="The most rows to list. Default: 1000 jobs, or 20 partitions."
        ),
    ] = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
) -> None:
    """List jobs with the newest first, show one job's tasks, or summarise many jobs."""
    if as_csv and cli.json:
        raise InputError("choose one of --csv and --json")
    if job is not None and (by or cli.filters):
        raise InputError("filters and --by are for many jobs; leave out the job's id")
    selection = chosen_runs(cli)
    if job is not None:
        _show_job(cli, job, as_csv)
    elif by is None:
        _list_jobs(cli, selection, limit or 1000, runs, as_csv)
    else:
        with open_jobs(cli) as jobs:
            columns, rows = _summarise(jobs.database, selection, by, limit)
        if as_csv:
            write_csv(columns, rows)
        else:
            cells = ([cell(row[name]) for name in columns] for row in rows)
            cli.emit(rows, table(columns, cells) if rows else "Nothing matches.")
            if rows and by in (Summary.DAY, Summary.LABEL, Summary.MINER):
                cli.note(WITH_QUEUE)


def _list_jobs(
    cli: Invocation, selection: "Selection", limit: int, every_run: bool, as_csv: bool
) -> None:
    from cuzk.storage.history.jobs import recent_jobs
    from cuzk.storage.history.relays import hand_overs
    from cuzk.timings import HEADLINES

    with open_jobs(cli) as jobs:
        states = recent_jobs(jobs.database, limit, selection, every_run)
        handed = hand_overs(jobs.database, [state.job_id for state in states])
    if len(states) == limit:
        cli.note(f"These are the newest {limit}; --limit shows more.")
    if as_csv:
        records = [
            vars(state)
            | {"received": _local(state.received_at).isoformat(timespec="seconds")}
            | {f"{name}_ms": state.timings_ms.get(name) for name in HEADLINES}
            for state in states
        ]
        write_csv(_JOB_COLUMNS, records)
        return
    rows = [
        (
            state.job_id[:12],
            f"{_local(state.received_at):%Y-%m-%d %H:%M:%S}",
            f"{state.title} (test key)" if state.test_key else state.title,
            f"{state.status}, handed over" if state.job_id in handed else state.status,
            state.label,
            *(cell((ms := state.timings_ms.get(name)) and ms / 1000) for name in HEADLINES),
        )
        for state in states
    ]
    headings = ("job", "received", "what", "status", "label", "total, with queue", *HEADLINES[1:])
    found = [state.to_json() | {"hand_overs": handed.get(state.job_id, [])} for state in states]
    cli.emit(found, table(headings, rows) if rows else "No jobs.")


def _show_job(cli: Invocation, job: str, as_csv: bool) -> None:
    from cuzk.storage.history.jobs import job_runs, job_tasks
    from cuzk.storage.history.relays import hand_overs
    from cuzk.storage.history.report.timeline import read_timeline

    with open_jobs(cli) as jobs:
        state = jobs.ledger.state(job)
        runs, tasks = job_runs(jobs.database, state.job_id), job_tasks(jobs.database, state.job_id)
        totals = read_timeline(jobs.database, state).totals()
        handed = hand_overs(jobs.database, [state.job_id]).get(state.job_id, [])
    if as_csv:
        write_csv(_TASK_COLUMNS, tasks)
        return
    reason = f": {printable(state.error)}" if state.error else "."
    phases = [{"phase": name, **vars(total)} for name, total in totals.items()]
    cli.emit(
        state.to_json()
        | {"tasks": tasks, "runs": runs, "phase_totals": phases, "hand_overs": handed},
        f"Job {state.job_id} ({state.title}) is {state.status}{reason}",
        *(
            printable(f"Handed over, as {each['ours_error']}. Their proof: {each['theirs']}.")
            for each in handed
        ),
        table(_TASK_COLUMNS, ([cell(task[name]) for name in _TASK_COLUMNS] for task in tasks)),
        "",
        table(list(phases[0]), ([cell(value) for value in row.values()] for row in phases)),
    )


def _summarise(
    database: "Database", selection: "Selection", by: Summary, limit: int | None
) -> tuple[Sequence[str], Rows]:
    from cuzk.storage.history import summaries as s
    from cuzk.storage.ledger.models import Level

    if by == Summary.PARTITION:
        return s.SLOWEST, s.slowest_partitions(database, selection, limit or 20)
    if by == Summary.CAUSE:
        return s.FAILURES, s.failures_by_cause(database, selection)[:limit]
    if by == Summary.MINER:
        return s.MINERS, s.proofs_by_miner(database, selection)[:limit]
    latest = slice(-limit if limit else None, None)
    if by == Summary.HOUR:
        return s.THROUGHPUT, s.proofs_by_hour(database, selection)[latest]
    columns = ("circuit", by.value, *s.PERCENTILES, "partitions")
    if by == Summary.DAY:
        return columns, s.percentiles_by_day(database, selection)[latest]
    if by == Summary.LABEL:
        return columns, s.percentiles_by_label(database, selection)[:limit]
    return columns, s.percentiles_by_part(database, selection, Level(by.value))[:limit]


def _local(moment: float) -> datetime:
    return datetime.fromtimestamp(moment).astimezone()
