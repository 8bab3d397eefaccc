"""The command that examines this host."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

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
    bundle: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Also write a bug report's facts, as a ZIP file."),
    ] = None,
) -> None:
    """Check this host, and say what it can prove and how fast."""
    from cuzk.doctor.checks import examine

    file = cli.output(bundle)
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
    result: dict[str, Any] = {"ok": fit, "checks": checks, "forecasts": forecasts}
    if file:
        from cuzk.doctor.bundle import make_bundle

        data, names = make_bundle(cli.settings, result)
        file.write(data)
        result["bundle"] = str(bundle)
        lines += ["", f"Wrote {file}, a ZIP file of {', '.join(names)}."]
        lines.append("It has no passwords, tokens, inputs or proofs, but names hosts and miners.")
    cli.emit(result, *lines)
    if not fit:
        raise typer.Exit(1)
