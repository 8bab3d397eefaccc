"""What a run took of its cards, from their readings during its phases."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

from cuzk.trace import Phase


class Stretch(NamedTuple):
    """The time between two readings of a card."""

    end: float
    watts: float | None
    clock_mhz: int | None
    """None while the card idles, since it then lowers its clock by choice."""
    throttled: bool | None
    neighbours: tuple[str, ...]


class Usage(NamedTuple):
    """These are also columns of a run. Each covers only the run's own time on the cards."""

    joules: float | None
    throttled_share: float | None
    clock_mhz: float | None
    neighbours: list[str]


def usage_of(cards: Iterable[tuple[Sequence[Stretch], Sequence[Phase]]]) -> Usage | None:
    """Take each card's history and the run's phases on it.

    Runs overlap, but their phases on a card take turns, so no joule is counted for two of them.
    """
    parts = [
        part
        for history, phases in cards
        for start, end in _spans(phases)
        for part in _parts(history, start, end)
    ]
    if not (whole := sum(seconds for seconds, _ in parts)):
        return None

    def mean(name: str) -> float | None:
        known = [(s, value) for s, each in parts if (value := getattr(each, name)) is not None]
        seconds = sum(s for s, _ in known)
        return sum(s * value for s, value in known) / seconds if seconds else None

    watts = mean("watts")
    neighbours = sorted({name for _, each in parts for name in each.neighbours})
    return Usage(watts and watts * whole, mean("throttled"), mean("clock_mhz"), neighbours)


def _spans(phases: Sequence[Phase]) -> Iterator[tuple[float, float]]:
    """Yield the phases' starts and ends, without the time that two of them share."""
    reached = float("-inf")
    for phase in sorted(phases, key=attrgetter("started")):
        if (end := phase.started + phase.seconds) > reached:
            yield max(reached, phase.started), end
            reached = end


def _parts(history: Sequence[Stretch], start: float, end: float) -> Iterator[tuple[float, Stretch]]:
    """Yield the seconds in each stretch. The last one stands for the moments since its reading."""
    for at in range(bisect_right(history, start, key=attrgetter("end")), len(history)):
        yield min(end, history[at].end) - start, history[at]
        if (start := history[at].end) >= end:
            return
    if history:
        yield end - start, history[-1]
