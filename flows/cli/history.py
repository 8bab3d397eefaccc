"""Commands that read the history: history, compare and report."""

import csv
import re
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from enum import StrEnum, auto
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from cuzk.errors import InputError
from flows.cli import options
from flows.cli.app import Invocation, command
from flows.cli.jobs import open_jobs, table
from flows.cli.proving import check_writable
from flows.files import write_atomically
from flows.timing import wording

if TYPE_CHECKING:
    from storage.database import Database
    from storage.timing.selection import Selection

T = TypeVar("T")
Rows = list[dict[str, Any]]

_JOB_COLUMNS = (
    *("job_id", "received", "kind", "circuit", "miner_id", "sector_number", "status", "label"),
    *("host", "direct", "test_key", "total_ms", "queue_ms", "srs_ms", "synth_ms", "gpu_ms"),
    *("cause", "error"),
)
_TASK_COLUMNS = ("partition", "stage", "attempt", "status", "seconds", "error")
_FORMULA = re.compile(r'^(?=\s*[-=+@])|(?<=[;\n])(?=[ "]*(?:=|[-+@][^;\n]*[(|]))')
"""Spreadsheets run text that starts like a formula, and some start a new cell at a `;`."""
_SUMMARIES = (
    "Summarise: percentiles by stage, phase, day or label, the slowest partitions, "
    "failures by cause, or proofs by hour."
)


class Summary(StrEnum):
    STAGE = auto()
    PHASE = auto()
    DAY = auto()
    LABEL = auto()
    PARTITION = auto()
    CAUSE = auto()
    HOUR = auto()


@command(options.FILTERS)
def history(
    cli: Invocation,
    job: Annotated[str | None, typer.Argument(metavar="JOB", help="One job's id.")] = None,
    by: Annotated[Summary | None, typer.Option(help=_SUMMARIES)] = None,
    runs: Annotated[bool, typer.Option("--runs", help="List every run of each job.")] = False,
    limit: Annotated[
        int | None, typer.Option(min=1, max=10**9, help="The most rows: 1000 jobs, 20 partitions.")
    ] = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
) -> None:
    """List jobs, newest first, or one job's tasks, or summarise many."""
    if as_csv and cli.json:
        raise InputError("choose one of --csv and --json")
    if job is not None and (by or cli.filters):
        raise InputError("filters and --by are for many jobs; leave out the job's id")
    selection = _selection(cli)
    if job is not None:
        _show_job(cli, job, as_csv)
    elif by is None:
        _list_jobs(cli, selection, limit or 1000, runs, as_csv)
    else:
        with open_jobs(cli) as jobs:
            columns, rows = _summarise(jobs.database, selection, by, limit)
        if as_csv:
            _write_csv(columns, rows)
        else:
            cells = ([_cell(row[name]) for name in columns] for row in rows)
            cli.emit(rows, table(columns, cells) if rows else "Nothing matches.")


def _list_jobs(
    cli: Invocation, selection: "Selection", limit: int, every_run: bool, as_csv: bool
) -> None:
    from cuzk.timings import HEADLINES
    from storage.history import recent_jobs

    with open_jobs(cli) as jobs:
        states = recent_jobs(jobs.database, limit, selection, every_run)
    if len(states) == limit:
        cli.note(f"These are the newest {limit}; --limit shows more.")
    if as_csv:
        records = [
            vars(state)
            | {"received": _local(state.received_at).isoformat(timespec="seconds")}
            | {f"{name}_ms": state.timings_ms.get(name) for name in HEADLINES}
            for state in states
        ]
        _write_csv(_JOB_COLUMNS, records)
        return
    rows = [
        (
            state.job_id[:12],
            f"{_local(state.received_at):%Y-%m-%d %H:%M:%S}",
            state.title + " (test key)" * state.test_key,
            state.status,
            state.label,
            *(_cell((ms := state.timings_ms.get(name)) and ms / 1000) for name in HEADLINES),
        )
        for state in states
    ]
    headings = ("job", "received", "what", "status", "label", *HEADLINES)
    cli.emit([state.to_json() for state in states], table(headings, rows) if rows else "No jobs.")


def _show_job(cli: Invocation, job: str, as_csv: bool) -> None:
    from storage.history import job_runs, job_tasks
    from storage.timing.timeline import read_timeline

    with open_jobs(cli) as jobs:
        state = jobs.ledger.state(job)
        runs, tasks = job_runs(jobs.database, state.job_id), job_tasks(jobs.database, state.job_id)
        totals = read_timeline(jobs.database, state).totals()
    if as_csv:
        _write_csv(_TASK_COLUMNS, tasks)
        return
    phases = [{"phase": name, **vars(total)} for name, total in totals.items()]
    cli.emit(
        state.to_json() | {"tasks": tasks, "runs": runs, "phase_totals": phases},
        f"Job {state.job_id} ({state.title}) is {state.status}.",
        table(_TASK_COLUMNS, ([_cell(task[name]) for name in _TASK_COLUMNS] for task in tasks)),
        "",
        table(list(phases[0]), ([_cell(value) for value in row.values()] for row in phases)),
    )


def _summarise(
    database: "Database", selection: "Selection", by: Summary, limit: int | None
) -> tuple[Sequence[str], Rows]:
    from storage.models import Level
    from storage.timing import summaries as s

    if by == Summary.PARTITION:
        return s.SLOWEST, s.slowest_partitions(database, selection, limit or 20)
    if by == Summary.CAUSE:
        return s.FAILURES, s.failures_by_cause(database, selection)[:limit]
    latest = slice(-limit if limit else None, None)
    if by == Summary.HOUR:
        return s.THROUGHPUT, s.proofs_by_hour(database, selection)[latest]
    columns = ("circuit", by.value, *s.PERCENTILES)
    if by == Summary.DAY:
        return columns, s.percentiles_by_day(database, selection)[latest]
    if by == Summary.LABEL:
        return columns, s.percentiles_by_label(database, selection)[:limit]
    return columns, s.percentiles_by_part(database, selection, Level(by.value))[:limit]


@command(tuple(flag for flag in options.FILTERS if flag.name not in ("label", "status")))
def compare(
    cli: Invocation,
    a: Annotated[str, typer.Argument(metavar="A", help="The label to compare against.")],
    b: Annotated[str, typer.Argument(metavar="B", help="The label in question.")],
    threshold: options.Threshold = "10",
) -> None:
    """Compare two labels phase by phase. Exit 1 if B is slower, beyond noise and the threshold."""
    from flows.timing.comparison import Verdict, compare_labels

    least = options.fraction(threshold)
    with open_jobs(cli) as jobs:
        found = compare_labels(jobs.database, _selection(cli), a, b, least)
    text: list[Any] = []
    for circuit, each in found.items():
        differences = wording.provenance_lines(each.provenance)
        text += [
            f"{circuit}: A is {a!r}, runs: {each.runs[0]}; B is {b!r}, runs: {each.runs[1]}",
            table(wording.PHASE_HEADINGS, wording.phase_rows(each)),
            "What differs:" if differences else "Their provenance is the same.",
            *(f"  {line}" for line in differences),
            wording.verdict(each),
            *wording.explanation(each),
            "",
        ]
    verdict = min((each.verdict for each in found.values()), key=list(Verdict).index)
    circuits = [{"circuit": circuit} | each.to_json() for circuit, each in found.items()]
    cli.emit({"a": a, "b": b, "verdict": verdict, "circuits": circuits}, *text[:-1])
    if verdict == Verdict.SLOWER:
        raise typer.Exit(1)


@command(options.FILTERS)
def report(
    cli: Invocation,
    job: Annotated[
        str | None, typer.Argument(metavar="JOB", help="Whose timeline to draw. Default: newest.")
    ] = None,
    output: Annotated[Path, typer.Option("--output", "-o", help="The page.")] = Path("report.html"),
    trace: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the job's Perfetto trace.")
    ] = None,
    threshold: options.Threshold = "10",
) -> None:
    """Write one HTML page: trends with regressions marked, phases, and a job's timeline."""
    from flows.timing.perfetto import trace_json
    from flows.timing.report import chosen_timeline, render

    least, selection = options.fraction(threshold), _selection(cli)
    check_writable(output)
    check_writable(trace)
    with open_jobs(cli) as jobs:
        timeline = chosen_timeline(jobs.ledger, selection, job)
        if trace and timeline is None:
            raise InputError("there is no completed job to trace")
        page, regressions = render(jobs.database, selection, timeline, least)
    write_atomically(output, page.encode())
    if trace and timeline:
        write_atomically(trace, trace_json(timeline))
    cli.emit(
        {
            "path": str(output),
            "trace": trace and str(trace),
            "job_id": timeline and timeline.job.job_id,
            "regressions": [regression.to_json() for regression in regressions],
        },
        *(regression.message for regression in regressions),
        *(f"Wrote {wording.printable(path)}" for path in (output, trace) if path),
    )


def _selection(cli: Invocation) -> "Selection":
    from cuzk.filecoin.registry import spec_named
    from cuzk.filecoin.spelling import parse_kind, parse_miner, parse_number
    from storage.timing.selection import Selection

    given = cli.filters

    def parsed(name: str, parse: Callable[[str], T]) -> T | None:
        return parse(given[name]) if name in given else None

    return Selection(
        since=parsed("since", _moment),
        until=parsed("until", _moment),
        kind=parsed("kind", lambda text: parse_kind(text).value),
        circuit=parsed("circuit", lambda text: spec_named(text).name),
        miner_id=parsed("miner", lambda text: _storable(parse_miner(text))),
        sector_number=parsed("sector", lambda text: _storable(parse_number(text, "the sector"))),
        label=given.get("label"),
        status=parsed("status", _status),
        host=given.get("host"),
    )


def _moment(text: str) -> float:
    from flows.settings.values import duration

    with suppress(ValueError, OverflowError):
        return datetime.fromisoformat(text).timestamp()
    with suppress(ValueError):
        if text.strip()[-1:].isalpha():
            return time.time() - duration(text)
    raise InputError(f"{text!r} is no time: give 2026-03-01, 2026-03-01T14:00Z, or an age as 12h")


def _status(text: str) -> str:
    from storage.models import Status

    if text.lower() not in list(Status):
        raise InputError(f"{text!r} is no status: give one of {', '.join(Status)}")
    return text.lower()


def _storable(number: int) -> int:
    if number >> 63:
        raise InputError(f"the history holds no number as large as {number}")
    return number


def _local(moment: float) -> datetime:
    return datetime.fromtimestamp(moment).astimezone()


def _cell(value: Any) -> Any:
    """Every float in these tables is seconds."""
    return wording.duration(value) if isinstance(value, float) else value


def _write_csv(columns: Sequence[str], rows: Rows) -> None:
    writer = csv.writer(sys.stdout, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows([_inert(row[name]) for name in columns] for row in rows)


def _inert(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return _FORMULA.sub("'", "\n".join(map(wording.printable, value.split("\n"))))
