"""The history, sorted into proofs that should take equally long."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from cuzk.storage.history import wording
from cuzk.storage.history.selection import Selection
from cuzk.storage.history.series import Seconds, Series, Workload, read_series, split_by_track
from cuzk.storage.ledger.database import Database

CIRCUMSTANCES = ("queue", "key_load", "pin_abc")
"""These phases are left out, because a backlog or a cold start is not a regression."""


@dataclass(frozen=True)
class Track:
    workload: Workload
    host: str
    direct: bool
    recorded: Series

    @property
    def circuit(self) -> str:
        return self.workload.circuit

    @cached_property
    def series(self) -> Series:
        return self.recorded.without(CIRCUMSTANCES)

    @property
    def waits(self) -> Seconds:
        return self.recorded.total - self.series.total

    @property
    def title(self) -> str:
        path = "direct" if self.direct else "through the flow"
        return wording.printable(f"{self.circuit} on {self.host}, {self.workload.size}, {path}")


def read_tracks(database: Database, selection: Selection) -> Iterator[Track]:
    for track in split_by_track(database, selection):
        for workload, series in read_series(database, track).items():
            yield Track(workload, str(track.host), bool(track.direct), series)
