"""The command that aggregates sectors' proofs."""

import os
import re
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cuzk.errors import CuzkError, InputError
from cuzk.flows.cli import options
from cuzk.flows.cli.app import Invocation, command
from cuzk.flows.cli.outcome import show_outcome

if TYPE_CHECKING:
    from cuzk.filecoin.chain import ChainData
    from cuzk.flows.runtime.launcher import Launcher

_NAMES = "A JSON list of sectors with their proofs' files, or the ids of finished jobs."


@command(options.KEYS, options.ENGINE)
def aggregate(
    cli: Invocation,
    names: Annotated[
        list[str] | None, typer.Argument(metavar="SECTORS.json | JOB...", help=_NAMES)
    ] = None,
    label: Annotated[
        list[str] | None, typer.Option(help="Take the jobs with this label, oldest first.")
    ] = None,
    output: options.Output = None,
    sectors_output: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A file for the sectors' chain data.")
    ] = None,
) -> None:
    """Check sectors' proofs, and make one SnarkPack aggregate of them, in the order given."""
    from cuzk.engine import Engine
    from cuzk.filecoin.batch import require_acceptable, too_few
    from cuzk.filecoin.batch_json import sectors_json
    from cuzk.flows.runtime.launcher import Launcher
    from cuzk.tasks.aggregates import make_aggregate

    received_at, names = time.time(), names or []
    files = [Path(name) for name in names if not _is_job_id(name)]
    file = cli.output(output, files)
    listing = cli.output(sectors_output, [*files, *filter(None, [output])])
    with Launcher(cli.settings) as launcher:
        sectors = _read_sectors(launcher, files, names, label or [])
        require_acceptable(sectors)
        if warning := too_few(sectors):
            cli.note(f"cuzk: warning: {warning}")
        settings = cli.settings.engine
        if settings.backend != "cpu" and "backend" not in cli.flags and _serving_here(launcher):
            cli.note("The service holds this host's cards, so this runs on the CPU.")
            settings = replace(settings, backend="cpu")
        with Engine(settings) as engine, ThreadPoolExecutor(1) as pool, cli.progress("Aggregating"):
            pool.submit(engine.start)  # Beside the public inputs. An error comes up again.
            facts, run = make_aggregate(
                engine, replace(cli.settings, engine=settings), sectors, received_at
            )
        try:
            launcher.jobs.ledger.record_direct(facts, run)
        except (CuzkError, OSError) as failure:
            cli.note(f"cuzk: warning: this run is not in the history: {failure}")
    try:
        if listing and run.proof:
            listing.write(sectors_json(sectors))
    finally:
        show_outcome(cli, run.state(facts), file)


def _is_job_id(name: str) -> bool:
    return bool(re.fullmatch("[0-9a-fA-F]{1,32}", name)) and not os.path.lexists(name)


def _read_sectors(
    launcher: "Launcher", files: list[Path], names: list[str], labels: list[str]
) -> "Sequence[ChainData]":
    from cuzk.filecoin.batch_json import read_sectors
    from cuzk.storage.ledger.sectors import named_sectors

    if not (names or labels) or (files and len(names) + len(labels) > 1):
        raise InputError("name one JSON list of sectors, or else finished jobs by id or --label")
    return read_sectors(files[0]) if files else named_sectors(launcher.jobs.ledger, names, labels)


def _serving_here(launcher: "Launcher") -> bool:
    with suppress(CuzkError, OSError):  # A list of sectors needs no ledger.
        return bool((service := launcher.service()) and service["local"])
    return False
