"""Steps that the ledger's transactions share."""

import time
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import fields, replace
from typing import Any

from sqlalchemy import ColumnElement, Select, case, delete, func, insert, select, update
from sqlalchemy.orm import Session

from cuzk.card_health.monitor import card_usage
from cuzk.filecoin.registry import Kind
from cuzk.incidents import Incident, Trouble
from cuzk.pipeline import Task
from cuzk.storage.errors import DamagedError
from cuzk.storage.ledger import incidents
from cuzk.storage.ledger.models import (
    Attempt,
    JobRow,
    PartialResult,
    PhaseRow,
    ProofRow,
    Run,
    SectorRow,
    Status,
)
from cuzk.storage.ledger.records import DERIVED_KEY, JobState, explain, status_after
from cuzk.timings import HEADLINES
from cuzk.trace import Phase

_PHASE_FIELDS = [field.name for field in fields(Phase)]

# These are cuzk.engine.Priority's values. Importing that would load the whole engine.
_OF_KIND = case({Kind.WINNING.value: 4, Kind.WPOST.value: 3}, value=JobRow.kind, else_=2)
PRIORITY = func.coalesce(func.nullif(Run.priority, 0), _OF_KIND)
QUEUE_ORDER = (PRIORITY.desc(), Run.deadline.asc().nulls_last(), JobRow.created_at, Run.id)
"""The order goes by the job's age, not the run's, so a retried job keeps its place."""


def lock_job(session: Session, job_id: str) -> tuple[JobRow, Run]:
    """Every change to a job starts here, so that changes to one job take turns."""
    job = session.get_one(JobRow, job_id, with_for_update=True, populate_existing=True)
    return job, session.get_one(Run, job.run_id, populate_existing=True)


def select_states() -> Select[Any, Any, Any]:
    return (
        select(JobRow, Run, ProofRow)
        .join(Run, Run.id == JobRow.run_id)
        .outerjoin(ProofRow, ProofRow.run_id == Run.id)
    )


def job_state(job: JobRow, run: Run, proof: ProofRow | None) -> JobState:
    """Describe a job. One whose proof is damaged counts as failed, so it can be proved again."""
    state = JobState(
        job_id=job.id,
        status=Status(run.status),
        kind=job.kind,
        circuit=job.circuit,
        miner_id=job.miner_id,
        sector_number=job.sector_number,
        partitions=job.partitions,
        key_digest=job.key_digest,
        test_key=job.test_key,
        derived_key=DERIVED_KEY in (run.provenance or {}),
        proof=None if proof is None else proof.data,
        partition_proofs=None if proof is None else proof.partition_proofs,
        run_id=run.id,
        direct=run.direct,
        label=run.label,
        priority=run.priority,
        deadline=run.deadline,
        host=run.host,
        flow_run_id=run.flow_run_id,
        received_at=run.received_at,
        finished_at=run.finished_at,
        timings_ms=run.job_timings or timings_of(run),
        redone=run.redone,
        cause=run.cause,
        error=run.error,
    )
    if run.status == Status.COMPLETED and not _is_sound(proof):
        cause, error = DamagedError.__name__, "its stored proof is damaged; prove it again"
        state = replace(state, proof=None, partition_proofs=None)
        return replace(state, status=Status.FAILED, cause=cause, error=error)
    return state


def _is_sound(proof: ProofRow | None) -> bool:
    # SQLite keeps a value of any type in any column.
    return (
        proof is not None
        and isinstance(proof.data, bytes)
        and isinstance(proof.partition_proofs, bytes | None)
        and zlib.crc32(proof.data + (proof.partition_proofs or b"")) == proof.crc32
    )


def add_proof(
    session: Session, job: JobRow, run: Run, proof: bytes, partition_proofs: bytes | None
) -> None:
    stored = {"data": proof, "partition_proofs": partition_proofs}
    crc32 = zlib.crc32(proof + (partition_proofs or b""))
    session.add(ProofRow(run_id=run.id, crc32=crc32, test_key=job.test_key, **stored))
    # A sector that the aggregate flow passed over gets another chance with its new proof.
    passed_over = update(SectorRow).filter_by(job_id=job.id, aggregate_id=None)
    session.execute(passed_over.values(settled=False))


def read_state(session: Session, job_id: str) -> JobState:
    return job_state(*session.execute(select_states().where(JobRow.id == job_id)).one())


def last_proved(session: Session, job_id: str) -> JobState | None:
    """Return the job as its latest run with a sound proof left it, if it has such a run."""
    query = select(JobRow, Run, ProofRow).join_from(Run, JobRow).join(ProofRow)
    found = session.execute(query.where(Run.job_id == job_id).order_by(Run.id.desc())).all()
    return next((state for row in found if (state := job_state(*row)).proof), None)


def queue_run(session: Session, job: JobRow, after: Run | None, **values: Any) -> Run:
    """Give the job a new run. One that follows an unsuccessful run carries on from it."""
    now = time.time()
    run = Run(job_id=job.id, status=Status.QUEUED, received_at=now, queued_at=now)
    if after is not None and after.status != Status.COMPLETED:
        run.label, run.priority, run.flow_run_id = after.label, after.priority, after.flow_run_id
        run.deadline = after.deadline
    for name, value in values.items():
        if value is not None:
            setattr(run, name, value)
    if after is not None:
        after.dispatched_at = None
    session.add(run)
    session.flush()
    job.run_id = run.id
    return run


def timings_of(run: Run) -> dict[str, float]:
    return {name: ms for name in HEADLINES if (ms := getattr(run, f"{name}_ms")) is not None}


def set_timings(run: Run, timings_ms: dict[str, float]) -> None:
    for name, ms in timings_ms.items():
        setattr(run, f"{name}_ms", ms)


def set_card_usage(run: Run, phases: Sequence[Phase]) -> None:
    """Only the process that made the run has the readings for this."""
    if usage := card_usage(phases):
        run.joules, run.throttled_share, run.clock_mhz, run.neighbours = usage


def blame(row: Run | Attempt, error: BaseException) -> None:
    row.cause, row.error = type(error).__name__, explain(error)


def end_run(
    session: Session,
    run: Run,
    error: BaseException,
    crashed: bool = False,
    handed_over: bool = False,
) -> None:
    run.status = Status.CRASHED if crashed else status_after(error)
    run.finished_at = time.time()
    blame(run, error)
    if run.status == Status.FAILED and not handed_over:
        is_post = session.get_one(JobRow, run.job_id).kind in (Kind.WPOST, Kind.WINNING)
        add_incident(
            session, run, Trouble.POST_FAILED if is_post else Trouble.JOB_FAILED, explain(error)
        )
    elapsed = run.finished_at - Attempt.started_at
    session.execute(
        update(Attempt)
        .where(Attempt.run_id == run.id, Attempt.status == Status.RUNNING)
        .values(
            status=run.status,
            seconds=case((elapsed > 0, elapsed), else_=0),  # The clock may have stepped back.
            cause=run.cause,
            error=run.error,
        )
    )


def add_incident(session: Session, run: Run, kind: Trouble, message: str) -> None:
    job = job_state(session.get_one(JobRow, run.job_id), run, None)
    incidents.add(session, Incident(kind, job.subject, message, job.job_id))


def set_redone(session: Session, run: Run, redone: int) -> None:
    if more := redone - (run.redone or 0):
        run.redone = redone
        message = (
            f"{more} of its partitions did not verify, which points to the hardware or the key"
        )
        add_incident(session, run, Trouble.PARTITION_REDONE, message)


def add_attempt(session: Session, run: Run, task: Task, started: float) -> Attempt:
    earlier = session.scalar(
        select(func.count())
        .select_from(Attempt)
        .join(Run)
        .where(Run.job_id == run.job_id)
        .where(Attempt.stage == task.stage, Attempt.partition == task.partition)
    )
    attempt = Attempt(
        run_id=run.id,
        stage=task.stage,
        partition=task.partition,
        attempt=(earlier or 0) + 1,
        status=Status.RUNNING,
        started_at=started,
    )
    session.add(attempt)
    session.flush()
    return attempt


def add_phases(session: Session, attempt: Attempt, phases: Iterable[Phase]) -> None:
    if values := [vars(phase) | {"attempt_id": attempt.id} for phase in phases]:
        session.connection().execute(insert(PhaseRow), values)


def read_phases(session: Session, *where: ColumnElement[bool]) -> list[tuple[int, Phase]]:
    """Return the matching phases in order of time, each with its attempt's id."""
    columns = [getattr(PhaseRow, name) for name in _PHASE_FIELDS]
    query = select(PhaseRow.attempt_id, *columns).join(Attempt).join(Run).where(*where)
    return [(row[0], Phase(*row[1:])) for row in session.execute(query.order_by(PhaseRow.started))]


def discard_results(session: Session, job_id: str, *where: ColumnElement[bool]) -> None:
    """Make the job's matching tasks unfinished again."""
    attempts = select(Attempt.id).join(Run).where(Run.job_id == job_id, *where)
    session.execute(delete(PartialResult).where(PartialResult.attempt_id.in_(attempts)))
