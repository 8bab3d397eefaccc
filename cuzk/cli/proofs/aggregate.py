"""The command that aggregates sectors' proofs."""

import os
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cuzk.cli import options
from cuzk.cli.app import Invocation, command
from cuzk.cli.outcome import show_outcome
from cuzk.errors import CuzkError, InputError

if TYPE_CHECKING:
    from cuzk.filecoin.chain.data import ChainData
    from cuzk.flows.runtime.launcher import Launcher

_NAMES = "A JSON list of sectors with their proofs' files, or the ids of finished jobs."


@command(options.PLAIN_KEYS, options.DEVICES)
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
    from cuzk.filecoin.chain.aggregate_claim import chain_objections, require_acceptable
    from cuzk.filecoin.chain.sectors_json import sectors_json
    from cuzk.flows.runtime.launcher import Launcher
    from cuzk.jobs.aggregates import make_aggregate

    received_at, names = time.time(), names or []
    with Launcher(cli.settings) as launcher:
        sectors, files = _read_sectors(launcher, names, label or [])
        file = cli.output(output, files)
        listing = cli.output(sectors_output, [*files, *filter(None, [output])])
        require_acceptable(sectors)
        for warning in chain_objections(sectors):
            cli.note(f"cuzk: warning: {warning}")
        settings = cli.settings.engine
        if settings.backend != "cpu" and "backend" not in cli.flags and _serving_here(launcher):
            cli.note("The service holds this host's cards, so this runs on the CPU.")
            settings = replace(settings, backend="cpu")
        with Engine(settings) as engine, ThreadPoolExecutor(1) as pool, cli.progress("Aggregating"):
            # The devices start meanwhile. If they fail, their next use raises.
            pool.submit(engine.start)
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
    launcher: "Launcher", names: list[str], labels: list[str]
) -> "tuple[list[ChainData], list[Path]]":
    """Return the sectors to aggregate, and the files that they were read from."""
    from cuzk.filecoin.chain.sectors_json import read_listing
    from cuzk.storage.ledger.sectors import named_sectors

    if (names or labels) and all(map(_is_job_id, names)):
        return named_sectors(launcher.jobs.ledger, names, labels), []
    if labels or len(names) != 1:
        raise InputError("name one JSON list of sectors, or else finished jobs by id or --label")
    sectors, files = read_listing(names[0])
    return sectors, [Path(names[0]), *files]


def _serving_here(launcher: "Launcher") -> bool:
    with suppress(CuzkError, OSError):  # A list of sectors needs no ledger.
        return bool((service := launcher.service()) and service["local"])
    return False
