"""Which workers are alive, and what becomes of the runs of those that are not."""

import fcntl
import math
import os
import socket
import struct
import time
import uuid
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from sqlalchemy import delete, func, select
from sqlalchemy.orm import Session

from cuzk.errors import CancelledError, CuzkError
from cuzk.incidents import DAY, Incident, Trouble
from cuzk.storage.ledger import incidents, interests, rows
from cuzk.storage.ledger.database import Database
from cuzk.storage.ledger.models import Attempt, PartialResult, Run, Status, WorkerRow

MAX_CRASHES = 25
"""A job is given up once its worker has died this often in a row without finishing a task."""
_DEADLINE = struct.Struct("d")


class CrashError(CuzkError):
    """The worker died while it held the run."""


class Lease:
    """This process's claim on its runs.

    It also locks a file in its home, so that its neighbours see its death at once. That file has
    the lease's end by the host's monotonic clock, so that they do not take it for dead when the
    ledger is locked or the wall clock jumps.
    """

    def __init__(self, database: Database, home: Path, seconds: float) -> None:
        self.worker_id = uuid.uuid4().hex
        self.seconds = seconds
        self.offer: dict[str, Any] | None = None
        self._database = database
        self._path = _lock_path(home, self.worker_id)
        self._path.parent.mkdir(exist_ok=True)
        self._file = self._path.open("w")
        fcntl.flock(self._file, fcntl.LOCK_EX)

    def renew(self) -> None:
        if self._file.closed:
            return  # A lease that was released is never taken up again.

        def change(session: Session) -> None:
            session.merge(
                WorkerRow(
                    id=self.worker_id,
                    host=socket.gethostname(),
                    pid=os.getpid(),
                    lease_expires=self._database.now(session) + self.seconds,
                    offer=self.offer,
                )
            )

        # Our neighbours must not take us for dead, however long the ledger keeps us waiting.
        self._tell_neighbours(math.inf)
        try:
            self._database.write(change)
        finally:
            self._tell_neighbours(time.monotonic() + self.seconds)

    def _tell_neighbours(self, deadline: float) -> None:
        with suppress(OSError):  # If the disk is full, they go by the lease in the ledger.
            os.pwrite(self._file.fileno(), _DEADLINE.pack(deadline), 0)

    def release(self) -> None:
        self._file.close()
        gone = delete(WorkerRow).where(WorkerRow.id == self.worker_id)
        self._database.write(lambda session: session.execute(gone))
        self._path.unlink(missing_ok=True)


def live_workers(database: Database, home: Path) -> list[WorkerRow]:
    workers, now = database.read(
        lambda session: (session.scalars(select(WorkerRow)).all(), database.now(session))
    )

    def is_alive(worker: WorkerRow) -> bool:
        try:
            [deadline] = _DEADLINE.unpack(_lock_path(home, worker.id).read_bytes())
        except (OSError, struct.error):
            return worker.lease_expires > now
        return bool(deadline > time.monotonic())

    return [worker for worker in workers if is_alive(worker) and not _died_here(home, worker.id)]


def is_neighbour(home: Path, worker: WorkerRow) -> bool:
    return _lock_path(home, worker.id).exists()


def recover_orphans(database: Database, home: Path) -> list[str]:
    """Mark dead workers' runs crashed, queue their jobs again, and return those jobs' ids."""
    # The runs are read before the workers. A worker takes its lease before any run, so the owner of
    # each of these runs is already listed.
    running = select(Run.id, Run.job_id, Run.worker_id).where(Run.status == Status.RUNNING)
    runs, known = database.read(
        lambda session: (session.execute(running).all(), set(session.scalars(select(WorkerRow.id))))
    )
    alive = {worker.id for worker in live_workers(database, home)}
    orphans = sorted((run_id, job, str(owner)) for run_id, job, owner in runs if owner not in alive)
    dead = known - alive
    if not orphans and not dead:
        return []

    def change(session: Session) -> list[str]:
        resumed = [(job, owner) for run_id, job, owner in orphans if _crash(session, job, run_id)]
        held = Counter(owner for _, owner in resumed)
        for worker_id in dead | held.keys():
            _note_death(session, worker_id, held[worker_id])
        session.execute(delete(WorkerRow).where(WorkerRow.id.in_(dead)))
        return [job_id for job_id, _ in resumed]

    recovered = database.write(change)
    for worker_id in dead:
        if _died_here(home, worker_id):
            _lock_path(home, worker_id).unlink(missing_ok=True)
    return recovered


def _note_death(session: Session, worker_id: str, jobs: int) -> None:
    """Record a crash, unless the worker was a mere command that held no run."""
    worker = session.get(WorkerRow, worker_id)
    if jobs or (worker and worker.offer is not None):
        what = "it stopped proving"
        if worker:
            what = f"process {worker.pid} on {worker.host} died or stopped answering"
        message = f"{what}. Jobs that resume: {jobs}"
        subject = f"worker {worker_id[:8]}"
        incidents.add(session, Incident(Trouble.CRASH, subject, message, lasts=DAY))


def _crash(session: Session, job_id: str, run_id: int) -> bool:
    job, run = rows.lock_job(session, job_id)
    if run.id != run_id or run.status != Status.RUNNING:
        return False
    if run.cancelling:
        rows.end_run(session, run, CancelledError("the job was cancelled"))
        interests.conclude(session, job, run)
        return False
    # A task that left no result, such as a synthesis with no checkpoint, has to be done again.
    results = select(func.count()).join_from(Attempt, PartialResult).where(Attempt.run_id == run.id)
    crashes = 0 if session.scalar(results) else run.crashes + 1
    if crashes >= MAX_CRASHES:
        reason = f"its worker died {crashes} times in a row without finishing a task"
        rows.end_run(session, run, CrashError(reason))
        interests.conclude(session, job, run)
        return False
    rows.end_run(session, run, CrashError(f"the worker on {run.host} died"), crashed=True)
    rows.queue_run(session, job, run, crashes=crashes)
    return True


def _lock_path(home: Path, worker_id: str) -> Path:
    return home / "workers" / worker_id


def _died_here(home: Path, worker_id: str) -> bool:
    try:
        with _lock_path(home, worker_id).open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError:
        return False  # The worker still holds the lock, or it lives in another home.
    return True
