"""The ledger: which jobs exist, and what is to happen to them."""

import re
import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import func, select, update
from sqlalchemy.orm import Session

from cuzk.errors import InputError
from cuzk.pipeline import Stage, Task
from cuzk.storage.ledger import interests, rows
from cuzk.storage.ledger.database import Database
from cuzk.storage.ledger.interests import Interest
from cuzk.storage.ledger.models import (
    UNFINISHED,
    Alias,
    Attempt,
    JobRow,
    PartialResult,
    ProofRow,
    Run,
    SectorRow,
    Status,
)
from cuzk.storage.ledger.pauses import is_paused, set_paused
from cuzk.storage.ledger.records import DirectRun, JobFacts, JobState, status_after
from cuzk.storage.ledger.stages import stage_of
from cuzk.storage.ledger.totals import record_totals
from cuzk.timings import covered
from cuzk.trace import Phase


class UnknownJobError(InputError):
    """No job has that id."""


class Backlog(NamedTuple):
    counts: dict[tuple[str, str], int]
    """The number of unfinished jobs of each kind and status."""
    includes: set[str]
    """Of the jobs that were asked about, these are unfinished."""


def missing_input(job_id: str) -> InputError:
    return InputError(
        f"the input of job {job_id} is not stored: it was pruned, or proved on the direct path. "
        "Submit it again"
    )


class Ledger:
    def __init__(self, database: Database) -> None:
        self.database = database

    def find(self, job_id: str) -> JobState | None:
        query = rows.select_states().where(JobRow.id == job_id)
        row = self.database.read(lambda session: session.execute(query).first())
        return None if row is None else rows.job_state(*row)

    def state(self, job: str) -> JobState:
        """Find a job by its id, or by a start of the id that no other job shares."""
        start = job.lower() if re.fullmatch("[0-9a-fA-F]{1,32}", job) else None
        query = rows.select_states().where(JobRow.id.between(start, f"{start}g")).limit(2)
        found = self.database.read(lambda session: session.execute(query).all()) if start else []
        if not found:
            raise UnknownJobError(f"there is no job {job!r}; `cuzk history` lists them")
        if len(found) > 1:
            raise InputError(f"several jobs start with {job!r}; give more of the id")
        return rows.job_state(*found[0])

    def last_proved(self, job_id: str) -> JobState | None:
        """Return the job as it was when it was last proved, whatever has become of it since."""
        return self.database.read(lambda session: rows.last_proved(session, job_id))

    def last_queued(self, job_id: str) -> JobState:
        """Return the job as its last queued run left it, even if an earlier proof is the job's."""
        query = select(JobRow, Run, ProofRow).join_from(Run, JobRow).outerjoin(ProofRow)
        query = query.where(Run.job_id == job_id, ~Run.direct).order_by(Run.id.desc()).limit(1)
        return rows.job_state(*self.database.read(lambda session: session.execute(query).one()))

    def job_with_proof(self, proof: bytes) -> str | None:
        """Return the id of the job that made these bytes. The search is quick for recent jobs."""
        query = select(ProofRow.run_id).filter_by(data=proof).order_by(ProofRow.run_id.desc())
        job = select(Run.job_id).where(Run.id == query.limit(1).scalar_subquery())
        return self.database.read(lambda session: session.scalar(job))

    def unfinished(self) -> list[JobState]:
        """Return the queued and running jobs, oldest first."""
        query = rows.select_states().where(Run.status.in_(UNFINISHED)).order_by(Run.id)
        found = self.database.read(lambda session: session.execute(query).all())
        return [rows.job_state(*row) for row in found]

    def queue(self) -> list[JobState]:
        """Return the unfinished jobs in the order in which they should end."""
        priority, *rest = rows.QUEUE_ORDER
        order = priority, Run.status != Status.RUNNING, *rest
        query = rows.select_states().where(Run.status.in_(UNFINISHED)).order_by(*order)
        found = self.database.read(lambda session: session.execute(query).all())
        return [rows.job_state(*row) for row in found]

    def failed(self) -> list[JobState]:
        """Return the failed jobs, oldest first, except requests that were refused."""
        chosen = Run.status == Status.FAILED, JobRow.circuit.is_not(None)
        query = rows.select_states().where(*chosen).order_by(Run.id)
        found = self.database.read(lambda session: session.execute(query).all())
        return [rows.job_state(*row) for row in found]

    def statuses(self, job_ids: Sequence[str]) -> dict[str, str]:
        """Return the status of each job that exists, without reading or checking its proof."""
        query = select(JobRow.id, Run.status).join(Run, Run.id == JobRow.run_id)
        pages = [job_ids[at : at + 500] for at in range(0, len(job_ids), 500)]
        return self.database.read(
            lambda session: {
                job_id: status
                for page in pages
                for job_id, status in session.execute(query.where(JobRow.id.in_(page)))
            }
        )

    def has_deadlines(self) -> bool:
        query = select(Run.id).where(Run.status.in_(UNFINISHED), Run.deadline > 0).limit(1)
        return self.database.read(lambda session: session.scalar(query)) is not None

    def hurry(self, job_id: str, deadline: float) -> JobState:
        """Give an unfinished job a deadline, unless it already has an earlier one."""

        def change(session: Session) -> JobState:
            _, run = rows.lock_job(session, job_id)
            if run.status in UNFINISHED:
                run.deadline = min(deadline, run.deadline or deadline)
            return rows.read_state(session, job_id)

        return self.database.write(change)

    def unfinished_among(self, job_ids: Collection[str]) -> set[str]:
        """Return those of the jobs that are unfinished. The cost does not grow with the backlog."""
        return self.database.read(lambda session: _unfinished_among(session, job_ids))

    def backlog(self, asked: Collection[str] = ()) -> Backlog:
        """Count the unfinished jobs in the database, without loading any of them."""
        query = (
            select(JobRow.kind, Run.status, func.count())
            .join_from(Run, JobRow, JobRow.run_id == Run.id)
            .where(Run.status.in_(UNFINISHED))
            .group_by(JobRow.kind, Run.status)
        )

        def read(session: Session) -> Backlog:
            counts = {(kind, status): count for kind, status, count in session.execute(query)}
            return Backlog(counts, _unfinished_among(session, asked))

        return self.database.read(read)

    def tasks_finished(self, job_id: str) -> int:
        query = select(func.count()).where(PartialResult.job_id == job_id)
        return self.database.read(lambda session: session.scalar(query)) or 0

    def request(self, job_id: str) -> str | None:
        query = select(JobRow.request).where(JobRow.id == job_id)
        return self.database.read(lambda session: session.scalar(query))

    def enqueue(
        self,
        facts: JobFacts,
        request: tuple[str, int],
        *,
        label: str | None = None,
        priority: int | None = None,
        received_at: float | None = None,
        deadline: float | None = None,
        fresh: bool = False,
        interest: Interest | None = None,
    ) -> JobState:
        """Queue the job, unless it is under way or proved. `request` is a reference and a size."""

        def change(session: Session) -> JobState:
            job, run = _upsert(session, facts, request)
            if run is None or run.status not in UNFINISHED:
                if fresh:
                    rows.discard_results(session, job.id)
                if fresh or run is None or rows.read_state(session, job.id).proof is None:
                    rows.queue_run(
                        session,
                        job,
                        run,
                        label=label,
                        priority=priority,
                        received_at=received_at,
                        deadline=deadline,
                    )
            return _want(session, job.id, interest)

        return self.database.write(change)

    def join(
        self, facts: JobFacts, fresh: bool = False, interest: Interest | None = None
    ) -> JobState | None:
        """Join a job that is under way or proved. Return None if it has to be queued instead."""

        def can_join(state: JobState | None) -> bool:
            return state is not None and (not state.finished or bool(state.proof and not fresh))

        def change(session: Session) -> JobState | None:
            job, _ = _upsert(session, facts, None)  # This request may be the first to name a miner.
            if not can_join(rows.read_state(session, job.id)):
                return None
            return _want(session, job.id, interest)

        return self.database.write(change) if can_join(self.find(facts.job_id)) else None

    def retry(self, job_id: str, partition: int | None = None) -> JobState:
        """Queue the job's unfinished tasks again, and with them every task of `partition`."""

        def change(session: Session) -> JobState:
            job, run = rows.lock_job(session, job_id)
            if is_paused(run):
                set_paused(run, False)
                run.dispatched_at = None  # This makes the dispatcher schedule its flow run again.
            state = rows.read_state(session, job_id)
            if partition is None and state.status in (*UNFINISHED, Status.COMPLETED):
                return _want(session, job_id)
            if job.circuit is None:
                raise InputError(f"job {job_id} was refused, and would be again: {run.error}")
            if job.request is None:
                raise missing_input(job_id)
            if partition is not None:
                if not 0 <= partition < job.partitions:
                    last = job.partitions - 1
                    raise InputError(f"job {job_id} has partitions 0 to {last}, not {partition}")
                if run.status == Status.RUNNING:
                    raise InputError(f"job {job_id} is running; cancel it or let it finish first")
                rows.discard_results(session, job_id, Attempt.partition == partition)
            if run.status != Status.QUEUED:
                rows.queue_run(session, job, run, label=run.label, priority=run.priority)
            return _want(session, job_id)

        return self.database.write(change)

    def cancel(self, job_id: str) -> JobState:
        """Cancel the job, or give it up if it has failed. A running job takes a moment to stop."""

        def change(session: Session) -> JobState:
            job, run = rows.lock_job(session, job_id)
            interests.give_up(session, job_id, interests.Party.LOTUS)
            if run.status == Status.FAILED and job.circuit is not None:
                run = rows.queue_run(session, job, run)
            if run.status in UNFINISHED:
                interests.cancel(session, job, run)
            return rows.read_state(session, job_id)

        return self.database.write(change)

    def record_direct(
        self, facts: JobFacts, direct: DirectRun, request: tuple[str, int] | None = None
    ) -> None:
        """Enter a direct run as the job's current one, unless one is under way or did better."""
        added: dict[str, object] | None = None

        def change(session: Session) -> None:
            nonlocal added
            if added and session.scalar(select(Run.id).filter_by(**added)):
                return  # An earlier try at this transaction went through.
            job, current = _upsert(session, facts, request)
            run = rows.queue_run(session, job, None, direct=True, label=direct.label)
            added = {"id": run.id, "job_id": job.id, "received_at": direct.received_at}
            run.received_at = run.queued_at = run.started_at = direct.received_at
            run.provenance, run.host = direct.provenance, direct.provenance.get("host")
            rows.set_redone(session, run, direct.redone)
            _add_attempts(session, run, direct)
            if direct.error is None:
                assert direct.proof is not None
                run.status = Status.COMPLETED
                rows.add_proof(session, job, run, direct.proof, direct.partition_proofs)
            else:
                rows.end_run(session, run, direct.error, handed_over=direct.handed_over)
            run.finished_at = direct.finished_at
            rows.set_timings(run, direct.state(facts).timings_ms)
            rows.set_card_usage(run, direct.phases)
            if run.status == Status.COMPLETED:
                record_totals(session, run, direct.phases)
            keep = (*UNFINISHED, Status.COMPLETED) if direct.error else UNFINISHED
            if current is not None and current.status in keep:
                job.run_id = current.id

        self.database.write(change)


def _want(session: Session, job_id: str, interest: Interest | None = None) -> JobState:
    """Record an interest in a locked job, by default a client's, and return the job's state."""
    state = rows.read_state(session, job_id)
    if interest is not None:
        interests.add(session, interest, job_id)
    elif not state.finished:
        interests.add(session, interests.of_client(job_id), job_id)
    return state


def _unfinished_among(session: Session, job_ids: Collection[str]) -> set[str]:
    query = select(JobRow.id, Run.status).join(Run, Run.id == JobRow.run_id)
    found = session.execute(query.where(JobRow.id.in_(job_ids)))
    return {job_id for job_id, status in found if status in UNFINISHED}


def _upsert(
    session: Session, facts: JobFacts, request: tuple[str, int] | None
) -> tuple[JobRow, Run | None]:
    run = None
    if session.get(JobRow, facts.job_id) is None:
        values = facts.columns()
        for name in ("miner_id", "sector_number"):
            # gRPC allows 64 bits for these numbers, but the network and SQL only 63.
            if (values[name] or 0) >> 63:
                values[name] = None
        job = JobRow(id=facts.job_id, created_at=time.time(), stored_bytes=0, **values)
        session.add(job)
        session.flush()
    else:
        job, run = rows.lock_job(session, facts.job_id)
    owner = facts.miner_id or 0, facts.sector_number or 0
    if facts.seal and not max(owner) >> 63 and session.get(SectorRow, job.id) is None:
        job.miner_id, job.sector_number = owner
        session.add(SectorRow(job_id=job.id, **facts.seal))
        # The job's title has changed, so its flow run needs a new name.
        session.execute(update(Alias).filter_by(job_id=job.id).values(shown=False))
    if request is not None and request[0] != job.request:
        job.request = request[0]
        job.stored_bytes += request[1]
    return job, run


def _add_attempts(session: Session, run: Run, direct: DirectRun) -> None:
    by_task: dict[Task, list[Phase]] = defaultdict(list)
    for phase in sorted(direct.phases, key=lambda phase: phase.started):
        stage = stage_of(phase)
        whole = stage in (Stage.LOAD, Stage.ASSEMBLE)
        by_task[Task(stage, None if whole else phase.partition)].append(phase)
    for task, phases in by_task.items():
        attempt = rows.add_attempt(session, run, task, phases[0].started)
        attempt.status = status_after(direct.error)
        attempt.cause = None if direct.error is None else type(direct.error).__name__
        attempt.seconds = covered(phases)
        rows.add_phases(session, attempt, phases)
