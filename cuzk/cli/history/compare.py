"""The command that compares the timings of two labels, or of two periods."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cuzk.cli import options
from cuzk.cli.app import Invocation, command
from cuzk.cli.filters import chosen_runs, within
from cuzk.cli.jobs.commands import open_jobs
from cuzk.cli.tables import table
from cuzk.storage.history import wording

if TYPE_CHECKING:
    from cuzk.storage.history.selection import Selection
    from cuzk.storage.ledger.database import Database


@command(tuple(flag for flag in options.FILTERS if flag.name not in ("label", "status")))
def compare(
    cli: Invocation,
    a: Annotated[
        str,
        typer.Argument(metavar="A", help="The baseline: a label, or a period such as 48h..24h."),
    ],
    b: Annotated[str, typer.Argument(metavar="B", help="The label or period to judge against A.")],
    threshold: options.Threshold = "10",
) -> None:
    """Compare the timings of two labels or periods, phase by phase.

    The exit code is 1 if B is slower than A by more than both the noise and the threshold.
    """
    from cuzk.storage.history.comparison import Verdict, compare_sides

    least = options.fraction(threshold)
    with open_jobs(cli) as jobs:
        sides = [(name, _side(jobs.database, chosen_runs(cli), name)) for name in (a, b)]
        found = compare_sides(jobs.database, sides, least)
    text: list[Any] = []
    for workload, each in found.items():
        differences = wording.provenance_lines(each.provenance)
        text += [
            f"{workload}: A is {a!r}, runs: {each.runs[0]}; B is {b!r}, runs: {each.runs[1]}",
            table(wording.PHASE_HEADINGS, wording.phase_rows(each)),
            "What differs:" if differences else "Their provenance is the same.",
            *(f"  {line}" for line in differences),
            wording.verdict(each),
            *wording.explanation(each),
            wording.WITH_QUEUE,
            "",
        ]
    verdict = min((each.verdict for each in found.values()), key=list(Verdict).index)
    circuits = [workload._asdict() | each.to_json() for workload, each in found.items()]
    cli.emit({"a": a, "b": b, "verdict": verdict, "circuits": circuits}, *text[:-1])
    if verdict == Verdict.SLOWER:
        raise typer.Exit(1)


def _side(database: "Database", chosen: "Selection", name: str) -> "Selection":
    """Select one side's runs. A name is taken for a period only if no label has that name."""
    from cuzk.storage.history.jobs import recent_jobs
    from cuzk.storage.history.selection import Selection

    if ".." not in name or recent_jobs(database, 1, Selection(label=name)):
        return replace(chosen, label=name)
    return within(chosen, name)
