"""The command that examines this host."""

from dataclasses import asdict

import typer

from cuzk.flows.cli import options
from cuzk.flows.cli.app import Invocation, command


@command(options.KEYS, options.ENGINE)
def doctor(cli: Invocation) -> None:
    """Check the card, memory, disk, keys and database, and make a small timed proof."""
    from cuzk.flows.runtime.doctor import examine

    findings, lines = examine(cli.settings), []
    for each in findings:
        lines.append(f"{each.check:<10}{each.status:<9}{each.detail}")
        lines += [f"{'':<19}{each.remedy}"] * bool(each.remedy)
    fit = all(each.status != "failed" for each in findings)
    cli.emit({"ok": fit, "checks": [asdict(each) for each in findings]}, *lines)
    if not fit:
        raise typer.Exit(1)
