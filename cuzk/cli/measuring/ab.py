"""The command that measures changes of settings."""

import itertools
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from cuzk.cli import options
from cuzk.cli.app import Invocation, command
from cuzk.cli.measuring.bench import with_key
from cuzk.cli.tables import table
from cuzk.errors import InputError
from cuzk.storage.history import wording
from cuzk.storage.history.wording import duration

if TYPE_CHECKING:
    from cuzk.filecoin.registry import CircuitSpec
    from cuzk.settings import Settings
    from cuzk.storage.history.experiment import Changes, Effect
    from cuzk.storage.ledger.models import Trial


@command(options.KEYS, options.ENGINE)
def ab(
    cli: Invocation,
    name: options.CircuitName,
    changes: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="SETTING=VALUE...",
            help="The changes to try. Without any, show the results so far.",
        ),
    ] = None,
    baseline: Annotated[
        list[str] | None,
        typer.Option(metavar="SETTING=VALUE", help="A setting that applies to every trial."),
    ] = None,
    partitions: Annotated[
        int | None, typer.Option(min=1, help="The partitions that one trial proves. Default: all.")
    ] = None,
    count: Annotated[
        int, typer.Option(min=1, max=100_000, help="The number of trials of each change.")
    ] = 6,
    rounds: Annotated[
        int,
        typer.Option(
            min=1,
            help="How many turns the trials are split into, for a change that reloads the key.",
        ),
    ] = 2,
    together: Annotated[bool, typer.Option(help="Also try all the changes at once.")] = True,
    label: Annotated[
        str, typer.Option(help="The experiment's name. Its trials add up over several runs.")
    ] = "ab",
    threshold: options.Threshold = "2",
) -> None:
    """Measure how changes of settings affect speed: each change alone, and all together."""
    from cuzk.filecoin.registry import spec_named
    from cuzk.jobs.jobs import Jobs
    from cuzk.storage.history import experiment
    from cuzk.storage.history.trials import read_trials

    spec, least = spec_named(name), options.fraction(threshold)
    fixed = dict(item for word in baseline or () for item in experiment.parse_change(word).items())
    settings = replace(cli.settings, engine=replace(cli.settings.engine, **fixed))
    if changes:
        arms = experiment.arms_of([experiment.parse_change(word) for word in changes], together)
        visits = list(experiment.schedule(arms, count, rounds))
        _run_trials(cli, with_key(cli, spec, settings), spec, visits, partitions, label)
    with closing(Jobs(settings)) as jobs:
        recorded = read_trials(jobs.database, label, spec.name)
    trials = experiment.comparable(recorded)
    if not (effects := experiment.effects(trials, least)):
        raise InputError(
            f"no change has been tried on {spec.name} under the label {label!r}; "
            "name some, such as threads=1"
        )
    if others := len(recorded) - len(trials):
        cli.note(f"{others} earlier trials had another baseline, unit, build or host: left out.")
    _show_effects(cli, trials, effects)


def _run_trials(
    cli: Invocation,
    settings: "Settings",
    spec: "CircuitSpec",
    visits: list[list["Changes"]],
    partitions: int | None,
    label: str,
) -> None:
    from cuzk.cli.measuring.benchmark import fresh_sample
    from cuzk.filecoin.by_kind import load_statement
    from cuzk.flows.runtime.launcher import Launcher
    from cuzk.provenance import provenance
    from cuzk.storage.history.experiment import run_trials, spell

    numbers, total = itertools.count(1), sum(map(len, visits))

    def done(changes: "Changes", seconds: float) -> None:
        cli.note(f"{next(numbers)}/{total} {spell(changes)}: {duration(seconds)}")

    statement = load_statement(fresh_sample(spec, settings.engine.threads), settings.engine.threads)
    if (partitions := partitions or statement.partitions) > statement.partitions:
        raise InputError(f"--partitions is at most {statement.partitions} for {spec.name}")
    with Launcher(settings) as launcher:
        conditions = provenance(launcher.engine, settings) | {"partitions": partitions}
        run_trials(
            launcher.engine, launcher.jobs.database, statement, visits, label, conditions, done
        )


def _show_effects(cli: Invocation, trials: list["Trial"], effects: list["Effect"]) -> None:
    from cuzk.storage.history.experiment import spell

    last, sittings = trials[-1], len({trial.sitting for trial in trials})
    rows, notes = [], []
    for effect in effects:
        name, found = spell(effect.changes), effect.comparison
        outcome = found.verdict.replace("_", " ")
        times = duration(found.a), duration(found.b), wording.percent(found.relative)
        rows.append((name, found.runs[1], *times, outcome))
        if found.change.beyond_noise:
            notes += [f"{name}: {line}" for line in wording.explanation(found)]
        if (extra := effect.interaction) is not None:
            judgement = "so they interact" if extra.beyond_noise else "which may be noise"
            notes.append(
                f"{name}: {duration(extra.value, '+')} ({wording.interval(extra)}) beyond the sum "
                f"of the effects alone, {judgement}."
            )
    cli.emit(
        {"circuit": last.circuit, "label": last.label, "conditions": last.conditions}
        | {"trials": len(trials), "sittings": sittings}
        | {"effects": [effect.to_json() for effect in effects]},
        f"{last.circuit}, partitions a trial: {last.conditions['partitions']}, "
        f"sittings: {sittings}",
        table(("change", "trials", "baseline", "changed", "effect (95% interval)", ""), rows),
        *notes,
    )
