"""A worker's hold on one run: the only way in which attempts and results enter the ledger."""

import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from cuzk.deadlines import show_span
from cuzk.errors import CancelledError
from cuzk.incidents import Trouble
from cuzk.pipeline import Stage, Task
from cuzk.storage.ledger import interests, resumed, rows
from cuzk.storage.ledger.database import Database
from cuzk.storage.ledger.models import Attempt, JobRow, PartialResult, Run, Status
from cuzk.storage.ledger.pauses import set_paused
from cuzk.storage.ledger.records import JobState, noting_key, status_after
from cuzk.storage.ledger.totals import record_totals
from cuzk.trace import Phase

T = TypeVar("T")


class LeaseLostError(CancelledError):
    """The run was given to another worker. Nothing more from this one is accepted."""


def claim_run(
    database: Database,
    job_id: str,
    worker_id: str,
    flow_run_id: str | None,
    provenance: dict[str, Any],
) -> "HeldRun | None":
    """Take the job, or return None if there is nothing for this flow run to do.

    A job that has stopped is taken too: that is what Retry in Prefect's UI comes to.
    """
    claimed_at: float | None = None

    def hold(session: Session, job: JobRow, run: Run) -> HeldRun:
        earlier = select(Run.status).where(Run.job_id == job_id, Run.id < run.id)
        crashed = session.scalar(earlier.order_by(Run.id.desc()).limit(1)) == Status.CRASHED
        return HeldRun(database, rows.job_state(job, run, None), crashed)

    def change(session: Session) -> HeldRun | None:
        nonlocal claimed_at
        job, run = rows.lock_job(session, job_id)
        if (run.status, run.worker_id, run.started_at) == (Status.RUNNING, worker_id, claimed_at):
            return hold(session, job, run)  # An earlier try at this transaction went through.
        if run.status in (Status.RUNNING, Status.COMPLETED):
            return None
        if run.status != Status.QUEUED:
            if run.started_at is None and (run.dispatched_at is not None or not flow_run_id):
                # The job was cancelled in the queue, and this flow run has not heard of that yet.
                return None
            run = rows.queue_run(session, job, run)
            interests.add(session, interests.of_client(job_id), job_id)
        set_paused(run, False)
        run.status = Status.RUNNING
        run.started_at = run.dispatched_at = claimed_at = time.time()
        run.worker_id, run.flow_run_id = worker_id, flow_run_id or run.flow_run_id
        run.provenance, run.host = provenance, provenance.get("host")
        run.resumed = bool(
            session.scalar(select(func.count()).where(PartialResult.job_id == job_id))
        )
        return hold(session, job, run)

    return database.write(change)


class HeldRun:
    def __init__(self, database: Database, job: JobState, follows_a_crash: bool) -> None:
        self.job, self.follows_a_crash = job, follows_a_crash
        self._database = database
        self._redone = 0

    def results(self) -> dict[Task, bytes]:
        query = (
            select(Attempt.stage, Attempt.partition, PartialResult.data)
            .join(PartialResult)
            .where(PartialResult.job_id == self.job.job_id)
        )
        found = self._database.read(lambda session: session.execute(query).all())
        return {Task(Stage(stage), partition): data for stage, partition, data in found}

    def should_stop(self) -> bool:
        run = self._database.read(lambda session: session.get_one(Run, self.job.run_id))
        return run.cancelling or run.status != Status.RUNNING

    def start(self, task: Task, started: float) -> int:
        """Record the start of an attempt at the task, and return the attempt's id."""
        replayed = select(Attempt.id).filter_by(
            run_id=self.job.run_id, started_at=started, **task._asdict()
        )

        def change(session: Session, job: JobRow, run: Run) -> int:
            return session.scalar(replayed) or rows.add_attempt(session, run, task, started).id

        return self._write(change)

    def succeed(
        self,
        attempt_id: int,
        seconds: float,
        phases: Sequence[Phase],
        result: bytes | None,
        stored_bytes: int = 0,
    ) -> None:
        """End an attempt as completed. Without a `result`, a later run has to do the task again."""

        def change(session: Session, job: JobRow, run: Run) -> None:
            if (
                _close(session, attempt_id, Status.COMPLETED, seconds, phases)
                and result is not None
            ):
                session.add(PartialResult(attempt_id=attempt_id, job_id=job.id, data=result))
                job.stored_bytes += stored_bytes
                job.checkpoint_bytes += stored_bytes

        self._write(change)

    def fail(
        self, attempt_id: int, seconds: float, phases: Sequence[Phase], error: BaseException
    ) -> None:
        def change(session: Session, job: JobRow, run: Run) -> None:
            if attempt := _close(session, attempt_id, status_after(error), seconds, phases):
                rows.blame(attempt, error)

        self._write(change)

    def discard(self, task: Task) -> None:
        which = (Attempt.partition == task.partition, Attempt.stage == task.stage)
        self._write(lambda session, job, _: rows.discard_results(session, job.id, *which))

    def redo(self, partitions: Sequence[int]) -> None:
        self._redone += len(partitions)

        def change(session: Session, job: JobRow, run: Run) -> None:
            rows.discard_results(session, job.id, Attempt.partition.in_(partitions))
            rows.set_redone(session, run, self._redone)

        self._write(change)

    def complete(
        self,
        attempt_id: int,
        seconds: float,
        phases: Sequence[Phase],
        proof: bytes,
        derived_key: bool = False,
        partition_proofs: bytes | None = None,
    ) -> None:
        """End the last task and the run together, so that no crash comes between them."""

        def change(session: Session, job: JobRow, run: Run) -> None:
            _close(session, attempt_id, Status.COMPLETED, seconds, phases)
            rows.add_proof(session, job, run, proof, partition_proofs)
            run.provenance = noting_key(run.provenance, derived_key)
            run.status, run.finished_at = Status.COMPLETED, time.time()
            if run.deadline is not None and (late := run.finished_at - run.deadline) > 0:
                message = f"it was proved {show_span(late)} after its deadline"
                rows.add_incident(session, run, Trouble.DEADLINE_MISSED, message)

        self._end(change)

    def stop(self, error: BaseException) -> None:
        """End the run as failed or cancelled."""
        self._end(lambda session, _, run: rows.end_run(session, run, error))

    def suspend(self) -> None:
        """End the run, and queue the job for when Prefect resumes its flow run."""

        def change(session: Session, job: JobRow, run: Run) -> None:
            rows.end_run(session, run, CancelledError("its flow run was paused"))
            if not run.cancelling:
                set_paused(rows.queue_run(session, job, run, dispatched_at=time.time()), True)

        self._end(change)

    def _end(self, change: Callable[[Session, JobRow, Run], None]) -> None:
        ended_at: float | None = None

        def end(session: Session) -> None:
            nonlocal ended_at
            if ended_at and session.get_one(Run, self.job.run_id).finished_at == ended_at:
                return  # An earlier try at this transaction went through.
            job, run = self._lock(session)
            change(session, job, run)
            _set_timings(session, run)
            interests.conclude(session, job, run)
            ended_at = run.finished_at

        self._database.write(end)

    def _write(self, change: Callable[[Session, JobRow, Run], T]) -> T:
        """Record a task's progress. It is not synced, since a task that is forgotten is redone."""
        return self._database.write(
            lambda session: change(session, *self._lock(session)), synced=False
        )

    def _lock(self, session: Session) -> tuple[JobRow, Run]:
        job, run = rows.lock_job(session, self.job.job_id)
        if run.id != self.job.run_id or run.status != Status.RUNNING:
            raise LeaseLostError("this worker's lease on the job has run out")
        return job, run


def _close(
    session: Session, attempt_id: int, status: Status, seconds: float, phases: Sequence[Phase]
) -> Attempt | None:
    attempt = session.get_one(Attempt, attempt_id)
    if attempt.status != Status.RUNNING:
        return None  # The commit went through, though the connection broke before saying so.
    attempt.status, attempt.seconds = status, seconds
    rows.add_phases(session, attempt, phases)
    return attempt


def _set_timings(session: Session, run: Run) -> None:
    phases = resumed.phases_of(session, [run])
    rows.set_timings(run, resumed.timings_of([run], phases))
    rows.set_card_usage(run, phases)
    if run.status == Status.COMPLETED:
        record_totals(session, run, phases)
    if run.resumed:
        runs = resumed.runs_behind(session, run)
        run.job_timings = resumed.timings_of(runs, resumed.phases_of(session, runs))
