"""The command that takes a bare host to where `cuzk serve` can run in production."""

import shlex
import socket
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cuzk.cli import options
from cuzk.cli.app import Invocation, command
from cuzk.cli.host.params import GATEWAY, gateways_of, roughly
from cuzk.errors import InputError, ResourceError

if TYPE_CHECKING:
    import httpx

    from cuzk.engine import Engine
    from cuzk.filecoin.registry import CircuitSpec
    from cuzk.provisioning.evidence import Trial
    from cuzk.provisioning.plan import Plan


@command(options.KEYS, GATEWAY, options.ENGINE)
def setup(
    cli: Invocation,
    sector_size: Annotated[
        str, typer.Option(metavar="SIZE", help="2KiB, 8MiB, 512MiB, 32GiB or 64GiB.")
    ] = "32GiB",
    kinds: Annotated[
        str, typer.Option(metavar="LIST", help="The kinds of proof that this host is to make.")
    ] = "porep,snap,wpost,winning",
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask before starting.")] = False,
) -> None:
    """Make this host ready to serve: check it, get its keys, and prove a sample of each kind.

    It can be stopped at any time. Run it again, and it goes on from there.
    """
    from cuzk.engine import Engine
    from cuzk.engine.devices import count_cards
    from cuzk.provisioning.config import add_circuits
    from cuzk.provisioning.plan import make_plan

    specs = _circuits(sector_size, kinds)
    if cli.config and not cli.config.exists():
        cli.config.touch(0o600)
    gateways, settings = gateways_of(cli), cli.settings.engine
    config = _writable_config(cli)
    has_cards = settings.backend != "cpu" and count_cards()[0] > 0
    if has_cards:
        _require_no_service(settings.home)
    with cli.progress("Planning"):
        plan = make_plan(specs, settings, has_cards)
    _state(cli, plan)
    plan.require_disk()
    _check_host(cli)
    # The check has said it already if there is no card.
    with Engine(settings if has_cards else replace(settings, backend="cpu")) as engine:
        for spec in specs:  # Nothing is downloaded for a host that could never prove it.
            engine.require_room_for(spec)
        is_attended = all(each and each.isatty() for each in (sys.stdin, sys.stdout, sys.stderr))
        if plan.disk_bytes and is_attended and not (yes or cli.json):
            typer.confirm("Go on?", default=True, abort=True, err=True)
        trials = _prepare(cli, engine, plan, gateways)
        host = engine.provenance()
    is_fit = not any(each.error for each in trials)
    is_entered = is_fit and add_circuits(config, specs, settings)
    facts = {"ok": is_fit, "host": host, "proofs": [asdict(each) for each in trials]}
    facts["config"] = str(config) if is_entered else None
    ending = _next_steps(cli, specs, config if is_entered else None) if is_fit else []
    cli.emit(facts, *_evidence(host, trials), *ending)
    if not is_fit:
        cli.note(f"cuzk: a sample was not proved, so {config} is unchanged")
        raise typer.Exit(1)


def _circuits(sector_size: str, kinds: str) -> "list[CircuitSpec]":
    from cuzk.filecoin.formats.spelling import parse_kind
    from cuzk.filecoin.registry import SECTOR_SIZES, make_spec, parse_size

    if (size := parse_size(sector_size)) is None or size not in SECTOR_SIZES:
        raise InputError(
            f"--sector-size takes 2KiB, 8MiB, 512MiB, 32GiB or 64GiB, not {sector_size!r:.80}"
        )
    if not (named := kinds.replace(",", " ").split()):
        raise InputError("--kinds takes one or more of porep, snap, wpost and winning")
    return [make_spec(kind, size) for kind in dict.fromkeys(map(parse_kind, named))]


def _writable_config(cli: Invocation) -> Path:
    from cuzk.files import why_unwritable
    from cuzk.settings.load import config_path

    path = config_path(cli.flags, cli.config)
    if fault := why_unwritable(path.resolve().parent):
        raise InputError(f"the settings cannot be saved in {path}: {fault}")
    return path


def _require_no_service(home: Path) -> None:
    from filelock import FileLock, Timeout

    try:
        with FileLock(home / "serve.lock", 0):
            pass
    except Timeout:
        raise InputError(
            f"cuzk is serving from {home}, and setup would compete for its cards: stop it first"
        ) from None


def _state(cli: Invocation, plan: "Plan") -> None:
    from cuzk.provisioning.plan import DOWNLOAD_BYTES_A_SECOND
    from cuzk.settings.values import show_size

    settings = cli.settings.engine
    for each in plan.keys:
        name, verb = each.spec.name, "make a test key of" if settings.test_params else "fetch"
        steps = [f"{verb} {show_size(each.key_bytes)}" if each.key_bytes else "check its key"]
        if each.derived_bytes:
            steps.append(f"derive {show_size(each.derived_bytes)}")
        elif not (each.derives or settings.plain_key):
            steps.append("derive nothing, which is slow without a card")
        cli.note(f"{name}: {', '.join(steps)}, and prove a sample.")
    sizes = [f"{show_size(size)} in {folder}" for folder, size in plan.disk_bytes.items()]
    cli.note(f"Disk: {', and '.join(sizes) or 'no more is needed'}.")
    downloads = not settings.test_params and any(each.key_bytes for each in plan.keys)
    speed = f", if the keys arrive at {DOWNLOAD_BYTES_A_SECOND / 1e6:.0f} MB/s" if downloads else ""
    cli.note(f"Time: roughly {roughly(plan.seconds)}{speed}.")


def _check_host(cli: Invocation) -> None:
    from cuzk.doctor.checks import examine

    with _stage(cli, "Checking the host"):
        findings = examine(cli.settings, forecast=False).findings
    # The steps that follow mend missing and damaged keys.
    troubles = [each for each in findings if each.status != "ok" and each.check != "keys"]
    for each in troubles:
        cli.note(f"{each.status}: {each.detail}. {each.remedy or ''}")
    if failed := [each.detail for each in troubles if each.status == "failed"]:
        raise ResourceError(f"this host is not fit to prove: {failed[0]}")


def _prepare(
    cli: Invocation, engine: "Engine", plan: "Plan", gateways: "deque[httpx.URL]"
) -> "list[Trial]":
    from cuzk.provisioning import keys
    from cuzk.provisioning.evidence import try_circuit

    stage, trials = partial(_stage, cli), []
    for each in plan.keys:
        if engine.settings.test_params:
            keys.generate_key(engine, each, stage)
        else:
            keys.fetch_key(engine, each, gateways, stage)
    if not engine.is_tuned:
        with stage("Tuning"):
            engine.tune()
    for each in plan.keys:
        keys.derive_key(engine, each, stage)
    for each in plan.keys:
        with stage(f"Proving a sample of {each.spec.name}"):
            trials.append(try_circuit(engine, each.spec))
    return trials


@contextmanager
def _stage(cli: Invocation, title: str) -> Iterator[Callable[[int, int], None]]:
    """A terminal gets a bar, and a log a line for each tenth of a long step."""
    cli.note(f"{title}.")
    told, told_at = 0, time.monotonic()
    with cli.progress(title) as bar:

        def advance(done: int, total: int) -> None:
            nonlocal told, told_at
            bar(done, total)
            tenths, is_due = 10 * done // max(total, 1), time.monotonic() - told_at >= 10
            if tenths != told and is_due and not sys.stderr.isatty():
                told, told_at = tenths, time.monotonic()
                cli.note(f"{title}: {10 * tenths}%")

        yield advance


def _evidence(host: dict[str, str], trials: "Sequence[Trial]") -> list[str]:
    """Lay out the trials as a table in Markdown, to be pasted into a report."""
    from cuzk.version import version

    rows = [("Circuit", "Key", "Its .vk digest", "Derived", "Seconds", "Proof")]
    for each in trials:
        key, derived = "official" if each.official else "test", "yes" if each.derived_key else "no"
        seconds = "" if each.seconds is None else f"{each.seconds:.2f}"
        verdict = "FAILED" if each.error else "verified"
        rows.append((each.circuit, key, each.vk_digest, derived, seconds, verdict))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows]
    lines.insert(1, f"|{'|'.join('-' * (width + 2) for width in widths)}|")
    where = ", ".join(host[name] for name in ("device", "driver") if host.get(name))
    faults = [f"{each.circuit}: {each.error}" for each in trials if each.error]
    return [f"cuzk {version()} on {where}", "", *lines, "", *faults]


def _next_steps(cli: Invocation, specs: "Sequence[CircuitSpec]", config: Path | None) -> list[str]:
    from cuzk.filecoin.registry import Kind

    settings, words = cli.settings, ["cuzk", "serve"]
    for name, value in ({"config": cli.config} | cli.flags).items():
        if value and not name.startswith("gateway"):
            words += [f"--{name.replace('_', '-')}", *([] if value is True else [str(value)])]
    lines = [f"These circuits are now `required` and in `preload`, in {config}."] if config else []
    for name in ("required", "preload"):
        if config and settings.sources.get(name, "").startswith("CUZK_"):
            lines.append(f"{settings.sources[name]} overrides that file: unset it.")
    if settings.engine.test_params:
        lines.append("The keys are test keys: the network will not accept their proofs.")
    lines += ["Start the service with:", "", f"    {shlex.join(words)}", ""]
    host, _, port = settings.listen.rpartition(":")
    is_everywhere = host in ("0.0.0.0", "[::]")
    address = f"{socket.gethostname()}:{port}" if is_everywhere else settings.listen
    lines += ["For Curio, put this in a layer of its configuration:", ""]
    lines += ["    [Cuzk]", f'    Address = "{address}"']
    if any(spec.kind in (Kind.POREP, Kind.SNAP) for spec in specs):
        lines += ["", "For Lotus, start it with these instead:", ""]
        lines += ["    (umask 077; lotus-miner auth api-info --perm admin > ~/miner.txt)"]
        lines += [f"    {shlex.join(words)} --lotus-miner ~/miner.txt"]
    return lines
