"""A run's phases as they happened, with those of any earlier runs that it resumed."""

import time
from dataclasses import dataclass

from sqlalchemy.orm import Session

from cuzk.storage.ledger import resumed
from cuzk.storage.ledger.database import Database
from cuzk.storage.ledger.models import Level, Run
from cuzk.storage.ledger.pauses import is_paused
from cuzk.storage.ledger.records import JobState
from cuzk.storage.ledger.totals import QUEUE, Total, totals
from cuzk.trace import Phase


@dataclass(frozen=True)
class Timeline:
    job: JobState
    phases: list[Phase]
    """In order of time."""
    start: float
    end: float

    def totals(self) -> dict[str, Total]:
        return totals(self.phases, self.start, self.end)[Level.PHASE]

    def lanes(self) -> dict[str, list[Phase]]:
        """Sort the phases into lanes: each device's, then the host's, then those of waits.

        The host gets as many lanes as it had phases running at once.
        """
        places: dict[tuple[int, str], list[list[Phase]]] = {}
        for phase in self.phases:
            place = (0, f"device {phase.device}") if phase.device else (1, "host")
            lanes = places.setdefault((2, "waiting") if phase.name == QUEUE else place, [])
            for lane in lanes:
                # A device does one thing at a time, whatever its clock's rounding suggests.
                if phase.device or lane[-1].started + lane[-1].seconds <= phase.started:
                    lane.append(phase)
                    break
            else:
                lanes.append([phase])
        return {
            f"{name} {number}" if len(lanes) > 1 else name: lane
            for (_, name), lanes in sorted(places.items())
            for number, lane in enumerate(lanes, start=1)
        }


def read_timeline(database: Database, job: JobState) -> Timeline:
    def read(session: Session) -> Timeline:
        runs = resumed.runs_behind(session, run := session.get_one(Run, job.run_id))
        phases, end = resumed.phases_of(session, runs), run.finished_at or time.time()
        if run.started_at is None and not is_paused(run):
            phases.append(Phase.between(QUEUE, run.queued_at, end))
        phases = [phase for phase in phases if phase.name != QUEUE or phase.seconds > 0]
        return Timeline(job, sorted(phases, key=lambda p: p.started), runs[0].received_at, end)

    return database.read(read)
