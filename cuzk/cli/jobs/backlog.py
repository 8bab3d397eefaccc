"""Showing unfinished jobs with their forecast."""

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from cuzk.cli.tables import table

if TYPE_CHECKING:
    from rich.table import Table

    from cuzk.jobs.forecast import Forecast, Outlook

_MOST_NAMED = 20


def backlog_json(backlog: "Forecast") -> dict[str, Any]:
    late = [each.job.job_id for each in backlog.jobs if each.late]
    return {"eta_seconds": backlog.eta_seconds, "late": late}


def job_table(outlooks: Sequence["Outlook"], most: int = 100) -> "Table":
    """Tabulate the first `most` jobs. Laying out thousands of rows would take many seconds."""
    from cuzk.deadlines import show_moment, show_span

    rows = [
        (
            *(job.job_id, job.status, job.title, job.host),
            None if eta is None else show_span(eta),
            job.deadline and show_moment(job.deadline) + (" (late)" if late else ""),
        )
        for job, eta, late in outlooks[:most]
    ]
    shown = table(("job", "status", "what", "host", "done in", "deadline"), rows)
    if len(outlooks) > most:
        shown.add_row(f"and {len(outlooks) - most} more, in --json")
    return shown


def backlog_lines(backlog: "Forecast") -> list[str]:
    from cuzk.deadlines import show_moment, show_span
    from cuzk.storage.ledger.pauses import is_paused

    if not backlog.jobs:
        return []
    if paused := sum(is_paused(each.job) for each in backlog.jobs):
        outlook = f"Paused: {paused}. There is no finish time until they are resumed."
    elif (eta := backlog.eta_seconds) is None:
        unknown = next(each.job.circuit for each in backlog.jobs if each.eta_seconds is None)
        outlook = f"There is no forecast until a {unknown} has been proved here."
    else:
        outlook = f"They should be done in {show_span(eta)}, at {show_moment(time.time() + eta)}."
    late = [each.job for each in backlog.jobs if each.late]
    return [
        f"Unfinished jobs: {len(backlog.jobs)}. {outlook}",
        *(f"Will be late: job {job.job_id} ({job.title})" for job in late[:_MOST_NAMED]),
        *([f"{len(late) - _MOST_NAMED} more will be late."] if len(late) > _MOST_NAMED else []),
    ]
