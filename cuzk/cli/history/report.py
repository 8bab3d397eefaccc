"""The command that draws the history."""

from pathlib import Path
from typing import Annotated

import typer

from cuzk.cli import options
from cuzk.cli.app import Invocation, command
from cuzk.cli.filters import chosen_runs
from cuzk.cli.jobs.commands import open_jobs
from cuzk.errors import InputError
from cuzk.storage.history import wording


@command(options.FILTERS)
def report(
    cli: Invocation,
    job: Annotated[
        str | None,
        typer.Argument(metavar="JOB", help="The job whose timeline to draw. Default: the newest."),
    ] = None,
    output: Annotated[Path, typer.Option("--output", "-o", help="The HTML file to write.")] = Path(
        "report.html"
    ),
    trace: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the job's Perfetto trace.")
    ] = None,
    threshold: options.Threshold = "10",
) -> None:
    """Write one HTML page: trends with regressions marked, phases, and a job's timeline.

    Without --since it covers the last 30 days of the chosen runs, and at most 50,000 of them.
    """
    from cuzk.deadlines import show_moment
    from cuzk.storage.history.report.page import chosen_timeline, render
    from cuzk.storage.history.report.perfetto import trace_json
    from cuzk.storage.history.windows import default_window

    least, selection = options.fraction(threshold), chosen_runs(cli)
    page_file, trace_file = cli.output(output), cli.output(trace, [output])
    assert page_file is not None
    with open_jobs(cli) as jobs:
        timeline = chosen_timeline(jobs.ledger, selection, job)
        if trace and timeline is None:
            raise InputError("there is no completed job to trace")
        window = default_window(jobs.database, selection)
        if window.since and selection.since is None:
            cli.note(f"Runs before {show_moment(window.since)} are left out; --since takes more.")
        page, regressions = render(jobs.database, window, timeline, least)
    page_file.write(page.encode())
    if trace_file and timeline:
        trace_file.write(trace_json(timeline))
    cli.emit(
        {
            "path": str(output),
            "trace": trace and str(trace),
            "since": window.since,
            "job_id": timeline and timeline.job.job_id,
            "regressions": [regression.to_json() for regression in regressions],
        },
        *(regression.message for regression in regressions),
        *(f"Wrote {wording.printable(file)}" for file in (page_file, trace_file) if file),
    )
