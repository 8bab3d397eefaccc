"""The command that sets two labels side by side."""

from typing import Annotated, Any

import typer

from cuzk.flows.cli import options
from cuzk.flows.cli.app import Invocation, command
from cuzk.flows.cli.filters import chosen_runs
from cuzk.flows.cli.jobs import open_jobs
from cuzk.flows.cli.tables import table
from cuzk.storage.history import wording


@command(tuple(flag for flag in options.FILTERS if flag.name not in ("label", "status")))
def compare(
    cli: Invocation,
    a: Annotated[str, typer.Argument(metavar="A", help="The label to compare against.")],
    b: Annotated[str, typer.Argument(metavar="B", help="The label in question.")],
    threshold: options.Threshold = "10",
) -> None:
    """Compare two labels phase by phase. Exit 1 if B is slower, beyond noise and the threshold."""
    from cuzk.storage.history.comparison import Verdict, compare_labels

    least = options.fraction(threshold)
    with open_jobs(cli) as jobs:
        found = compare_labels(jobs.database, chosen_runs(cli), a, b, least)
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
