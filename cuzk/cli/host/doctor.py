"""The command that examines this host."""

from dataclasses import asdict
from typing import Annotated

import typer

from cuzk.cli import options
from cuzk.cli.app import Invocation, command


@command(options.KEYS, options.ENGINE)
def doctor(
    cli: Invocation,
    no_forecast: Annotated[
        bool,
        typer.Option("--no-forecast", help="Run the checks, and leave out the forecast of speed."),
    ] = False,
) -> None:
    """Check this host, and say what it can prove and how fast."""
    from cuzk.doctor.checks import examine

    report, lines = examine(cli.settings, forecast=not no_forecast), []
    for each in report.findings:
        lines.append(f"{each.check:<10}{each.status:<9}{each.detail}")
        if each.remedy:
            lines.append(f"{'':<19}{each.remedy}")
    if report.rates:
        disk = f"a disk that reads {report.rates.disk_bytes / 1e9:.1f} GB/s"
        lines += ["", f"Forecasts for one device, with the key loaded and {disk}:"]
        lines += [f"{each.circuit:<13}{each.describe()}" for each in report.prospects]
    fit = all(each.status != "failed" for each in report.findings)
    checks, forecasts = ([*map(asdict, rows)] for rows in (report.findings, report.prospects))
    cli.emit({"ok": fit, "checks": checks, "forecasts": forecasts}, *lines)
    if not fit:
        raise typer.Exit(1)
