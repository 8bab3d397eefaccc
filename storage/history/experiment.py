"""The effect of each of several changes of settings, alone and together."""

import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any

from cuzk.errors import InputError
from cuzk.settings.schema import ENGINE_RULES, FIXED_SETTINGS, PLACEMENT_SETTINGS
from cuzk.storage.history.comparison import Comparison, compare
from cuzk.storage.history.statistics import Estimate, contrast
from cuzk.storage.history.trials import as_series, record_trial
from cuzk.storage.ledger.database import Database
from cuzk.storage.ledger.models import Trial
from cuzk.trace import Trace

if TYPE_CHECKING:
    from cuzk.engine import Engine
    from cuzk.filecoin.statement import Statement

Changes = dict[str, Any]
"""The settings that one arm of an experiment changes, by name. The baseline changes none."""

SUBJECTS = [name for name in ENGINE_RULES if name not in (*FIXED_SETTINGS, "reserved_devices")]


def parse_change(word: str) -> Changes:
    name, equals, text = word.partition("=")
    name = name.replace("-", "_")
    if not equals or name not in SUBJECTS:
        raise InputError(f"{word!r} is not NAME=VALUE, with one of: {', '.join(SUBJECTS)}")
    try:
        return {name: ENGINE_RULES[name].parse(text)}
    except ValueError as error:
        raise InputError(f"{word!r} is not valid: {error}") from None


def spell(changes: Changes) -> str:
    words = (
        f"{name}={'auto' if value is None else str(value).lower()}"
        for name, value in sorted(changes.items())
    )
    return " ".join(words) or "baseline"


def arms_of(changes: Sequence[Changes], together: bool) -> list[Changes]:
    """Return the arms to try: the baseline, each change, and with `together` all changes at once.

    In that last arm, a setting that was given several values takes the last.
    """
    everything = {name: value for change in changes for name, value in change.items()}
    arms = [{}, *changes, everything] if together else [{}, *changes]
    return list({spell(arm): arm for arm in arms}.values())


def schedule(arms: Sequence[Changes], count: int, rounds: int) -> Iterator[list[Changes]]:
    """Yield lists of trials. The trials of one list run under one load of the key.

    Every order is followed by its reverse, so that a steady drift affects all arms alike.
    """
    groups: dict[str, list[Changes]] = defaultdict(list)
    for arm in arms:
        groups[spell({k: v for k, v in arm.items() if k in PLACEMENT_SETTINGS})].append(arm)
    rounds = min(rounds, count)
    for turn in range(rounds):
        passes = range(turn * count // rounds, (turn + 1) * count // rounds)
        for group in list(groups.values())[:: (-1) ** turn]:
            yield [arm for n in passes for arm in group[:: (-1) ** n]]


def run_trials(
    engine: "Engine",
    database: Database,
    statement: "Statement",
    visits: Sequence[list[Changes]],
    label: str,
    conditions: dict[str, Any],
    done: Callable[[Changes, float], None],
) -> None:
    """Run the trials. Each is recorded as it ends, so an interrupted experiment loses none."""
    baseline, sitting = engine.settings, secrets.token_hex(8)
    partitions = range(conditions["partitions"])
    facts = {"label": label, "circuit": statement.spec.name, "conditions": conditions}
    first = True
    for changes in (arm for visit in visits for arm in visit):
        engine.reconfigure(replace(baseline, **changes))
        if not engine.preload(statement.spec) or first:
            engine.job(statement).prove(Trace(), partitions)
        first = False
        job, trace = engine.job(statement), Trace()
        started, clock = time.time(), time.perf_counter()
        job.prove(trace, partitions)
        seconds = time.perf_counter() - clock
        record_trial(
            database, trace.phases, started, seconds, sitting=sitting, changes=changes, **facts
        )
        done(changes, seconds)


@dataclass(frozen=True)
class Effect:
    changes: Changes
    comparison: Comparison
    """The comparison of this arm, as B, with the baseline."""
    interaction: Estimate | None
    """For changes made together, this is their effect minus the sum of their separate effects."""

    def to_json(self) -> dict[str, Any]:
        interaction = self.interaction and asdict(self.interaction)
        return {"changes": self.changes, "interaction": interaction} | self.comparison.to_json()


def comparable(trials: Sequence[Trial]) -> list[Trial]:
    """Return the trials that were made under the same conditions as the latest."""
    return [trial for trial in trials if trial.conditions == trials[-1].conditions]


def effects(trials: Sequence[Trial], threshold: float) -> list[Effect]:
    """Compare each arm with the baseline of the same sittings, since a host's speed varies."""
    arms = {spell(trial.changes): trial.changes for trial in trials if trial.changes}
    found = []
    for changes in sorted(arms.values(), key=len):
        sittings = {trial.sitting for trial in trials if trial.changes == changes}
        peers = [trial for trial in trials if trial.sitting in sittings]
        baseline, own, *alone = (
            as_series([trial for trial in peers if trial.changes == arm])
            for arm in ({}, changes, *({name: value} for name, value in changes.items()))
        )
        interaction = None
        if len(alone) > 1 and all(alone):
            terms = [(1, own), (len(alone) - 1, baseline), *((-1, each) for each in alone)]
            interaction = contrast([(weight, series.total) for weight, series in terms])
        found.append(Effect(changes, compare(baseline, own, threshold), interaction))
    return found
