"""Finding slowdowns in a history that nobody labelled, and saying what they consist of."""

from dataclasses import dataclass, replace
from typing import Any

from cuzk.storage.history import wording
from cuzk.storage.history.card_changes import card_change
from cuzk.storage.history.comparison import Comparison, compare, provenance_differences
from cuzk.storage.history.selection import Selection
from cuzk.storage.history.series import nth_latest, split_by_track
from cuzk.storage.history.slowdowns import NEIGHBOURS, Slowdown, find_slowdowns
from cuzk.storage.history.tracks import Track, read_tracks
from cuzk.storage.ledger.database import Database

HISTORY_SECONDS = 30 * 86400
HISTORY_PROOFS = 5000
"""The check reads no more proofs than this, because it runs in the prover's process."""
_LONGEST_PROOF_SECONDS = 3600


@dataclass(frozen=True)
class Regression:
    track: Track
    first: int
    """The position in the track of the first proof on the slow side."""
    comparison: Comparison
    whole: bool
    """Whether whole proofs slowed by more than the threshold, and not only some phases."""
    slowed: list[str]
    """The large phases that slowed by more than the threshold, the worst first."""
    gradual: bool

    @property
    def growth(self) -> str:
        """The size of the slowdown in a word or two, for a chart."""
        if self.whole:
            return f"{self.comparison.relative.value:+.0%}"
        phase = next(each for each in self.comparison.phases if each.name == self.slowed[0])
        return f"{phase.name} {wording.phase_growth(phase)}"

    @property
    def figures(self) -> str:
        phases = [] if self.whole else [p for p in self.comparison.phases if p.name in self.slowed]
        whole = f"a proof's {wording.figures(self.comparison)}"
        parts = "; ".join([*map(wording.phase_figures, phases), whole])
        return f"{'little by little, ' * self.gradual}{parts}, not counting the queue"

    @property
    def message(self) -> str:
        differences = wording.provenance_lines(self.comparison.provenance)
        return " ".join(
            [
                f"{self.track.title}, is slower: {self.figures}.",
                *wording.explanation(self.comparison),
                *([f"What differs: {'; '.join(differences)}."] if differences else []),
            ]
        )

    def to_json(self) -> dict[str, Any]:
        track = self.track
        since = float(track.series.received_at[self.first])
        where = track.workload._asdict() | {"host": track.host, "direct": track.direct}
        what = {"since": since, "whole": self.whole, "slowed": self.slowed, "gradual": self.gradual}
        return where | what | self.comparison.to_json()


def recent_regressions(
    database: Database, now: float, window: float, threshold: float
) -> list[Regression]:
    """Return the regressions that affected proofs in the last `window` seconds."""
    found = []
    start = now - window
    for active in split_by_track(database, Selection(since=start - _LONGEST_PROOF_SECONDS)):
        earlier = replace(active, since=start - HISTORY_SECONDS, until=start)
        since = nth_latest(database, earlier, HISTORY_PROOFS) or earlier.since
        for track in read_tracks(database, replace(active, since=since)):
            old = int((track.recorded.received_at + track.recorded.total < start).sum())
            groups = find_slowdowns(track.series, track.waits, threshold)
            current = [group for group in groups if is_current(group, old)]
            found += [_regression(database, track, group, threshold) for group in current[-1:]]
    return found


def is_current(group: list[Slowdown], old: int) -> bool:
    """Whether the slowdown outlasts the first `old` proofs, and was not yet their norm."""
    first = group[0].after.start
    return max(each.end for each in group) > old and old - first < max(first, NEIGHBOURS)


def past_regressions(database: Database, track: Track, threshold: float) -> list[Regression]:
    groups = find_slowdowns(track.series, track.waits, threshold)
    return [_regression(database, track, group, threshold) for group in groups]


def _regression(
    database: Database, track: Track, group: list[Slowdown], threshold: float
) -> Regression:
    lead = group[0]
    a, b = track.series[lead.before], track.series[lead.after]
    differences = provenance_differences(database, a, b)
    return Regression(
        track,
        lead.after.start,
        replace(compare(a, b, threshold), provenance=differences, card=card_change(database, a, b)),
        whole=lead.phase is None,
        slowed=list(dict.fromkeys(each.phase for each in group if each.phase)),
        gradual=lead.gradual,
    )
