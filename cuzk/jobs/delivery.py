"""Takes the inbox's files onward as their jobs end."""

import logging
import math
import os
import time
from contextlib import suppress
from pathlib import Path

from cuzk.incidents import DAY, Incident, Trouble
from cuzk.jobs.inbox import REASON, Inbox, write_proof
from cuzk.storage.ledger import incidents
from cuzk.storage.ledger.ledger import Ledger
from cuzk.storage.ledger.models import UNFINISHED, Status
from cuzk.storage.ledger.records import JobState

RETRY_SECONDS = 10.0
"""Between looks when nothing has happened, and between tries at a name that cannot be written."""

log = logging.getLogger("cuzk.inbox")


class Delivery:
    def __init__(self, inbox: Inbox, ledger: Ledger) -> None:
        self._inbox, self._ledger = inbox, ledger
        self._seen: object = None
        self._retry_at = -math.inf
        self._stuck: set[Path] = set()
        self._notes: dict[tuple[str, int], tuple[str, str] | None] = {}

    def deliver(self) -> None:
        """Costs next to nothing unless a run has begun or ended, or a file has come."""
        state = self._ledger.last_change(), self._inbox.started
        if retrying := time.monotonic() >= self._retry_at:
            self._retry_at = time.monotonic() + RETRY_SECONDS
        elif state == self._seen:
            return
        self._take_back_retried()
        job_ids = _names(self._inbox.proving)
        statuses = self._ledger.statuses(job_ids)
        for job_id in job_ids:
            if statuses.get(job_id) not in UNFINISHED:
                self._settle(job_id, retrying)
        self._seen = state

    def _settle(self, job_id: str, retrying: bool) -> None:
        folder = self._inbox.proving / job_id
        paths = [folder / name for name in _names(folder)]
        for path in (each for each in paths if retrying or each not in self._stuck):
            job = self._ledger.find(job_id)
            try:
                self._move_on(path, job)
                self._stuck.discard(path)
            except OSError as error:
                self._hold(path, job_id, error)
        self._inbox.forget(job_id)

    def _move_on(self, path: Path, job: JobState | None) -> None:
        inbox = self._inbox
        if job is None:
            inbox.move(path, inbox.folder)
        elif job.proof:
            log.info("Wrote %s", write_proof(inbox.outbox, path.name, job.job_id, job.proof))
            inbox.move(path, inbox.done)
        elif job.finished:  # If it failed, that is already an incident.
            inbox.reject(path, reason := f"job {job.job_id} {job.status}: {job.error}")
            log.warning("Set %s aside: %s", path.name, reason)

    def _hold(self, path: Path, job_id: str, error: OSError) -> None:
        if path not in self._stuck:
            where = error.filename2 or error.filename or self._inbox.outbox
            reason = f"cannot write {where}: {error.strerror}. It is tried again until it can be"
            log.warning("%s is held up: %s", path.name, reason)
            incident = Incident(Trouble.UNDELIVERED, path.name, reason, job_id, lasts=DAY / 4)
            incidents.record(self._ledger.database, incident)
            self._stuck.add(path)

    def _take_back_retried(self) -> None:
        """A file that was set aside for its job's sake goes on if that job does."""
        rejected, earlier, self._notes = self._inbox.rejected, self._notes, {}
        with suppress(OSError), os.scandir(rejected) as entries:
            for entry in (each for each in entries if each.name.endswith(REASON)):
                key = entry.name, entry.stat().st_ctime_ns
                with suppress(OSError):
                    known = key in earlier or not entry.is_file()
                    self._notes[key] = (
                        earlier.get(key) if known else self._inbox.rejected_job(Path(entry))
                    )
        jobs = {rejected / note: job for (note, _), job in self._notes.items() if job}
        statuses = self._ledger.statuses([job_id for job_id, _ in jobs.values()])
        for note, (job_id, name) in jobs.items():
            status = statuses.get(job_id)
            # One whose stored proof is damaged is completed only in name.
            if status in UNFINISHED or (
                status == Status.COMPLETED and self._ledger.state(job_id).proof
            ):
                with suppress(OSError):
                    self._inbox.start(rejected / note.name.removesuffix(REASON), job_id, name)
                    note.unlink()


def _names(folder: Path) -> list[str]:
    try:
        return sorted(os.listdir(folder))  # noqa: PTH208
    except OSError:
        return []
