"""A proof that took several runs, because its job crashed, was paused or was retried."""

from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from cuzk.storage.ledger import rows
from cuzk.storage.ledger.models import Run
from cuzk.storage.ledger.totals import QUEUE
from cuzk.timings import timings_ms
from cuzk.trace import Phase


def runs_behind(session: Session, run: Run) -> list[Run]:
    """Return the run and those whose finished tasks it took over, oldest first."""
    found = [run]
    if run.resumed:
        query = select(Run).where(Run.job_id == run.job_id, Run.id < run.id, ~Run.direct)
        for earlier in session.scalars(query.order_by(Run.id.desc())).all():
            found.append(earlier)
            if earlier.started_at is not None and not earlier.resumed:
                break
    return found[::-1]


def phases_of(session: Session, runs: Sequence[Run]) -> list[Phase]:
    """Return the runs' phases, with each run's wait for a worker."""
    found = rows.read_phases(session, Run.id.in_([run.id for run in runs]))
    waits = [Phase.between(QUEUE, run.queued_at, run.started_at) for run in runs if run.started_at]
    return [phase for _, phase in found] + waits


def timings_of(runs: Sequence[Run], phases: Sequence[Phase]) -> dict[str, float]:
    """The total leaves out the time between a run's end and a retry, when nobody was waiting."""
    return timings_ms(phases, sum((run.finished_at or 0) - run.received_at for run in runs))
