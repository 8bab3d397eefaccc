"""One run's phases, as they happened."""

import time
from dataclasses import dataclass

from cuzk.storage.ledger import rows
from cuzk.storage.ledger.database import Database
from cuzk.storage.ledger.models import Level, Run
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
    run, found = database.read(
        lambda session: (
            session.get_one(Run, job.run_id),
            rows.read_phases(session, Run.id == job.run_id),
        )
    )
    end = run.finished_at or time.time()
    phases = [phase for _, phase in found]
    if (wait := (run.started_at or end) - run.queued_at) > 0:
        phases.append(Phase(QUEUE, run.queued_at, wait))
    return Timeline(job, sorted(phases, key=lambda phase: phase.started), run.received_at, end)
