"""How much of a host's time a partition takes, judged by the host's recent runs.

Runs overlap, so a run's own length says little about how fast a queue moves. Instead, each moment
is shared among the runs that were under way in it. An idle moment is charged to the run that was
waiting. Over a busy stretch, the shares thus add up to the stretch's length.

The first runs of a stretch also pay for filling the pipeline. A long backlog pays that only once,
so it is forecast from the later runs.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter
from statistics import fmean, median
from typing import Any

from sqlalchemy import Select, select

from cuzk.storage.history.selection import IS_COMPLETED
from cuzk.storage.history.windows import ended_lately
from cuzk.storage.ledger.database import Database
from cuzk.storage.ledger.models import JobRow, Run, Status

_WHOLE = IS_COMPLETED & ~Run.resumed
_RUNS = 300
_SAMPLES, _FEWEST_SAMPLES = 30, 3
_LONGEST_PAUSE = 10.0
"""A longer pause means that the service was away, so it does not count towards the pace."""
_OUTLIER = 4


@dataclass(eq=False)
class _Span:
    run_id: int
    circuit: str
    partitions: int
    whole: bool
    queued_at: float
    started_at: float
    finished_at: float | None
    srs_ms: float | None
    share: float = 0.0
    crowded: bool = False
    """Whether the run overlapped another, or waited for one."""
    steady: bool = False
    """Whether the pipeline was full: the runs that began its stretch had ended before it did."""

    @property
    def seconds_a_partition(self) -> float:
        """Loading the key is left out, since later runs will not pay for it."""
        length = max((self.finished_at or 0) - self.started_at, 1e-3)
        return self.share * max(1 - (self.srs_ms or 0) / 1000 / length, 0) / self.partitions


class Pace:
    def __init__(self, database: Database, host: str | None, now: float) -> None:
        """Without a `host`, the runs of every host count."""
        self._database = database
        self._where = [] if host is None else [Run.host == host]
        self._spans = self._read()
        for stretch in _share_out(self._spans, now):
            _leave_out_the_start(stretch)
        self.spent = {span.run_id: span.share for span in self._spans if not span.finished_at}
        """The seconds that each run under way has used so far."""

    def seconds_a_partition(self, circuit: str, crowded: bool) -> float | None:
        """Return the time in a backlog if `crowded`, and otherwise that of a single proof.

        It is None if no earlier proof can tell.
        """
        whole = [span for span in self._spans if span.whole and span.circuit == circuit]
        alike = [span for span in whole if span.crowded == crowded]
        if crowded and len(steady := [span for span in whole if span.steady]) >= _FEWEST_SAMPLES:
            alike = steady
        chosen = alike if len(alike) >= (_FEWEST_SAMPLES if crowded else 1) else whole
        samples = [span.seconds_a_partition for span in chosen[:_SAMPLES]] or self._older(circuit)
        if not samples:
            return None
        most = _OUTLIER * median(samples)
        return fmean(min(each, most) for each in samples)

    def _read(self) -> list[_Span]:
        """Return the recent runs, newest first."""
        columns = (Run.queued_at, Run.started_at, Run.finished_at, Run.srs_ms)
        query: Select[*tuple[Any, ...]] = (
            select(Run.id, JobRow.circuit, JobRow.partitions, _WHOLE, *columns)
            .join_from(Run, JobRow)
            .where(~Run.direct, Run.started_at.is_not(None), *self._where)
        )
        # A crashed run ends when it is noticed, which may be hours after it stopped.
        ended = query.where(ended_lately(), Run.status != Status.CRASHED)
        queries = (
            query.where(Run.status == Status.RUNNING),
            ended.order_by(Run.finished_at.desc()).limit(_RUNS),
        )
        return self._database.read(
            lambda session: [_Span(*row) for each in queries for row in session.execute(each)]
        )

    def _older(self, circuit: str) -> list[float]:
        """Return times from further back, for a circuit that is seldom proved or only directly."""
        work_ms = Run.total_ms - Run.queue_ms - Run.srs_ms
        query = (
            select(work_ms / 1000 / JobRow.partitions)
            .join_from(Run, JobRow)
            .where(_WHOLE, JobRow.circuit == circuit, work_ms > 0, ended_lately(), *self._where)
            .order_by(Run.finished_at.desc())
            .limit(_SAMPLES)
        )
        return self._database.read(
            lambda session: [float(each or 0) for each in session.scalars(query)]
        )


def _share_out(spans: Sequence[_Span], now: float) -> list[list[_Span]]:
    """Share the time among the runs, and return the runs of each busy stretch in order."""
    stretches: list[list[_Span]] = []
    changes: dict[float, list[_Span]] = defaultdict(list)
    for span in spans:
        changes[span.started_at].append(span)
        changes[max(span.finished_at or now, span.started_at)].append(span)
    going: set[_Span] = set()
    before = 0.0
    for moment in sorted(changes):
        for span in going:
            span.share += (moment - before) / len(going)
            span.crowded |= len(going) > 1
        if not going:
            first = changes[moment][0]
            if brief := 0 <= (pause := moment - max(before, first.queued_at)) <= _LONGEST_PAUSE:
                first.share += pause
                first.crowded |= first.queued_at < before
            if not (brief and first.queued_at < before):
                stretches.append([])
        for span in changes[moment]:
            if span not in going:
                stretches[-1].append(span)
            going ^= {span}
        before = moment
    return stretches


def _leave_out_the_start(stretch: Sequence[_Span]) -> None:
    """Scale the later runs' shares so that they add up to the time in which those runs ended.

    That gives the right pace whether the device takes its runs in turn or all at once.
    """
    ends = sorted(
        ((span.finished_at, span) for span in stretch if span.finished_at), key=itemgetter(0)
    )
    opening = sum(span.started_at < ends[0][0] for span in stretch) if ends else 0
    later = [span for _, span in ends[opening:]]
    if opening and (shared := sum(span.share for span in later)):
        scale = (ends[-1][0] - ends[opening - 1][0]) / shared
        for span in later:
            span.share, span.steady = span.share * scale, True
