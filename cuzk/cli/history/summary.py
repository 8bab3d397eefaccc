"""The command that summarises the work of a period."""

import time

from cuzk.cli import options
from cuzk.cli.app import Invocation, command
from cuzk.cli.filters import chosen_runs
from cuzk.cli.jobs.commands import open_jobs
from cuzk.errors import InputError


@command(tuple(flag for flag in options.FILTERS if flag.name in ("since", "until", "miner")))
def summary(cli: Invocation) -> None:
    """Summarise a period, by default the last day: its proofs, failures and spare capacity."""
    from cuzk.jobs.period import read_period

    chosen, now = chosen_runs(cli), time.time()
    until = now if chosen.until is None else min(chosen.until, now)
    since = until - cli.settings.summary_period if chosen.since is None else chosen.since
    if not 0 <= since < until:
        raise InputError("--since must lie after 1970, in the past, and before --until")
    with open_jobs(cli) as jobs:
        period = read_period(jobs, since, until, chosen.miner_id)
    cli.emit(period.to_json(), *period.lines())
