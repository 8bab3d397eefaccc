"""When each unfinished job should be done, if no more come."""

import socket
import time
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from cuzk.jobs.jobs import Jobs
from cuzk.storage.history.pace import Pace
from cuzk.storage.ledger.pauses import is_paused
from cuzk.storage.ledger.records import JobState

_LEAST_LEFT = 0.1
"""A job that has already run for its usual time is taken to have this share of it left."""


class Outlook(NamedTuple):
    job: JobState
    eta_seconds: float | None
    """None if the job is paused, or if its circuit or an earlier job's was never proved here."""
    late: bool

    def to_json(self) -> dict[str, Any]:
        return self.job.to_json() | {"eta_seconds": self.eta_seconds, "late": self.late}


@dataclass(frozen=True)
class Forecast:
    jobs: list[Outlook]
    """The jobs are in the order in which they will be proved."""

    @property
    def eta_seconds(self) -> float | None:
        return self.jobs[-1].eta_seconds if self.jobs else 0.0

    def of(self, job: JobState) -> Outlook:
        found = (each for each in self.jobs if each.job.job_id == job.job_id)
        return next(found, Outlook(job, None, job.missed_deadline))


def forecast(jobs: Jobs) -> Forecast:
    """Forecast the queue at the pace of the serving hosts, or of this host if none is serving."""
    queue, now = jobs.ledger.queue(), time.time()
    if not queue:
        return Forecast([])
    hosts = {service["host"] for service in jobs.services()} or {socket.gethostname()}
    paces = [Pace(jobs.database, host, now) for host in hosts]
    spent = {run: seconds for pace in paces for run, seconds in pace.spent.items()}

    @cache
    def seconds_a_partition(circuit: str) -> float | None:
        crowded = len(queue) > 1
        own = [pace.seconds_a_partition(circuit, crowded) for pace in paces]
        # A container has a new name at each start, so any host's pace stands in for an unknown one.
        known = [each for each in own if each] or [
            Pace(jobs.database, None, now).seconds_a_partition(circuit, crowded) or 0
        ]
        return len(known) / sum(1 / each for each in known) if all(known) else None

    outlooks, work, eta, complete = [], 0.0, 0.0, True
    for job in (each for each in queue if not is_paused(each)):
        if (seconds := seconds_a_partition(job.circuit)) is None:
            complete = False
        else:
            whole = seconds * job.partitions
            left = max(whole - spent.get(job.run_id or 0, 0), _LEAST_LEFT * whole)
            work += left
            eta = max(eta, work / len(hosts), left)
        late = job.deadline is not None and now + eta > job.deadline
        outlooks.append(Outlook(job, _shown(eta) if complete else None, late))
    for job in filter(is_paused, queue):  # Nothing says when these go on, so they come last.
        outlooks.append(Outlook(job, None, job.deadline is not None and now > job.deadline))
    return Forecast(outlooks)


def _shown(seconds: float) -> float:
    """Round to a tenth of a second, but never to zero, which would say that the job is done."""
    return max(round(seconds, 1), 0.1)
