"""`cuzk status --watch`: the essentials of the status page, in a terminal."""

import time
from contextlib import closing, suppress

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from cuzk.deadlines import show_moment
from cuzk.jobs.jobs import Jobs
from cuzk.service.overview.keeper import Keeper
from cuzk.service.overview.sections import Cell, Section, host_sections, work_sections
from cuzk.settings import Settings
from cuzk.storage.history.wording import printable

PAUSE_SECONDS = 2.0
_MOST_ROWS = {"hosts": 20, "cards": 20, "jobs": 6, "batches": 3, "posts": 3, "incidents": 3}
"""The sections that are shown, in order."""
_ALWAYS = ("hosts", "jobs")
_LEFT_OUT = ("Version", "Memory", "Memory errors", "Other processes", "Host")
"""These columns are shown only where they are a section's first, or hold a warning."""
_COLOURS = {None: "", "good": "green", "warning": "yellow", "bad": "red"}


def watch_status(settings: Settings, console: Console) -> None:
    """Go on until Ctrl-C. A terminal is redrawn, and anything else gets one view after another."""
    with closing(Jobs(settings)) as jobs, suppress(KeyboardInterrupt):
        keeper = Keeper(jobs)
        with Live(console=console, auto_refresh=False, screen=console.is_terminal) as live:
            while True:
                if console.is_terminal:
                    live.update(_view(keeper), refresh=True)
                else:
                    console.print(_view(keeper), "")
                time.sleep(PAUSE_SECONDS)


def _view(keeper: Keeper) -> Group:
    overview, fault = keeper.latest()
    parts: list[RenderableType] = [Text(f"cuzk at {show_moment(time.time())}. Ctrl-C ends this.")]
    faults = [f"What follows is out of date, since {fault}"] if fault else []
    faults += [f"{name}: {why}" for name, why in overview.lotus.faults.items()] if overview else []
    parts += [Text(printable(each), "red") for each in faults]
    if overview:
        found = host_sections(overview.services) + work_sections(overview)
        for section in (each for name in _MOST_ROWS for each in found if each.name == name):
            if section.rows or section.name in _ALWAYS:
                parts.append(Text())
                parts += [Text(section.note)] if section.note else []
                parts += [_table(section)] if section.rows else []
    return Group(*parts)


def _table(section: Section) -> Table:
    rows = section.rows[: _MOST_ROWS[section.name]]
    columns = [
        at
        for at, heading in enumerate(section.headings)
        if at == 0 or heading not in _LEFT_OUT or any(row[at].tone for row in rows)
    ]
    table = Table(*(section.headings[at] for at in columns), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(_text(row[at]) for at in columns))
    return table


def _text(cell: Cell) -> Text:
    return Text(cell.text, _COLOURS[cell.tone])
