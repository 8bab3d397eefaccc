"""The inbox's files as interests in their jobs: taking each in, and delivering its proof.

OUTBOX/NAME.proof belongs to the file called NAME that left the inbox last. The proof of an earlier
file with that name is NAME.JOB.proof, whether it was written before the later file came or after.
"""

import hashlib
import logging
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote, unquote_to_bytes

from cuzk.errors import CuzkError
from cuzk.incidents import DAY, Incident, Trouble
from cuzk.jobs.courier import Courier, Reply
from cuzk.jobs.inbox import Inbox, proof_path, shortened, write_proof
from cuzk.jobs.jobs import Jobs
from cuzk.storage.ledger import incidents, interests
from cuzk.storage.ledger.interests import Interest, Party
from cuzk.storage.ledger.records import JobState

RETRY_SECONDS = 10.0
"""The time between tries at a proof that cannot be written."""
_OWNS_NAME = "owns_name"
"""In an interest's details: no later file has taken NAME.proof from it."""

log = logging.getLogger("cuzk.inbox")


class Delivery:
    """It keeps no state of its own, so the sweeps and the courier may each have one."""

    def __init__(self, jobs: Jobs, inbox: Inbox) -> None:
        self._jobs, self._database, self._inbox = jobs, jobs.database, inbox
        self._owner = _spelled(str(inbox.folder.resolve()))

    def courier(self) -> Courier:
        return Courier(
            self._jobs,
            Party.INBOX,
            self._tell,
            owner=self._owner,
            retry_after=RETRY_SECONDS,
            prepare=self._adopt_files,
        )

    def take(self, path: Path, job_id: str) -> None:
        """Move a file out of the inbox, to wait for the job that it was submitted as."""
        name = shortened(path.name)
        with self._inbox.lock:
            # The file moves last. After a crash before that, the next sweep takes it again.
            self._give_name(name, job_id)
            self._record(name, job_id, owns_name=True)
            self._inbox.start(path, job_id, name)

    def refuse(self, path: Path, reason: str, record: Callable[[], None]) -> None:
        """Set aside a file that made no job. An earlier proof must not pass for this file's."""
        with self._inbox.lock:
            self._give_name(shortened(path.name), None)
            self._inbox.reject(path, reason, record)

    def _record(self, name: str, job_id: str, owns_name: bool) -> None:
        spelled, details = _spelled(name), {_OWNS_NAME: owns_name}
        interest = Interest(Party.INBOX, f"inbox {job_id} {spelled}", self._owner, spelled, details)
        interests.record(self._database, interest, job_id)

    def _namesakes(self, name: str) -> list[tuple[Interest, str | None]]:
        return interests.read(self._database, Party.INBOX, owner=self._owner, name=_spelled(name))

    def _give_name(self, name: str, job_id: str | None) -> None:
        """Take NAME.proof away from every job but this one."""
        for earlier, its_job in self._namesakes(name):
            if its_job != job_id and earlier.details[_OWNS_NAME]:
                interests.amend(self._database, replace(earlier, details={_OWNS_NAME: False}))
        proof, holder = proof_path(self._inbox.outbox, name), None
        if proof.is_file():
            data = proof.read_bytes()
            holder = self._jobs.ledger.job_with_proof(data) or hashlib.sha256(data).hexdigest()
        if holder is None or holder != job_id:
            self._inbox.make_way(name, holder)

    def _tell(self, interest: Interest, job: JobState | None) -> Reply:
        name = os.fsdecode(unquote_to_bytes(interest.name))
        assert job is not None
        try:
            with self._inbox.lock:
                return self._move_on(name, job)
        except OSError as error:
            where = error.filename2 or error.filename or self._inbox.outbox
            reason = f"cannot write {where}: {error.strerror}. It is tried again until it can be"
            incident = Incident(Trouble.UNDELIVERED, name, reason, job.job_id, lasts=DAY / 4)
            incidents.record(self._database, incident)
            raise CuzkError(f"{name}: {reason}") from None

    def _move_on(self, name: str, job: JobState) -> Reply:
        inbox, path = self._inbox, self._inbox.proving / job.job_id / name
        if not (os.path.lexists(path) or inbox.take_back(job.job_id, name)):
            return Reply.DONE  # The file has been delivered already, or somebody has removed it.
        if not job.finished:
            return Reply.STAYS
        if job.proof is None:  # If it failed, that is already an incident.
            inbox.reject(path, reason := f"job {job.job_id} {job.status}: {job.error}")
            inbox.forget(job.job_id)
            log.warning("Set %s aside: %s", name, reason)
            return Reply.STAYS
        # This is read under the lock, since a later file may have come since the round began.
        owners = [its_job for each, its_job in self._namesakes(name) if each.details[_OWNS_NAME]]
        target = proof_path(inbox.outbox, name, None if job.job_id in owners else job.job_id)
        write_proof(target, job.proof)
        log.info("Wrote %s", target)
        inbox.move(path, inbox.done, target.stem)
        inbox.forget(job.job_id)
        return Reply.DONE

    def _adopt_files(self) -> None:
        """Record an interest for each file that waits for a job and has none.

        Such files are left by a ledger that was restored, replaced or upgraded.
        """
        inbox = self._inbox
        with inbox.lock:
            found = interests.read(self._database, Party.INBOX, owner=self._owner)
            known = {(job_id, interest.name) for interest, job_id in found}
            rejected, proving = (
                [(job_id, name) for job_id, name in files if (job_id, _spelled(name)) not in known]
                for files in (inbox.rejected_files(), inbox.proving_files())
            )
            in_ledger = self._jobs.ledger.statuses([job_id for job_id, _ in rejected + proving])
            for job_id, name in (each for each in rejected if each[0] in in_ledger):
                taken = proof_path(inbox.outbox, name).exists() or self._namesakes(name)
                self._record(name, job_id, owns_name=not taken)
            for job_id, name in proving:
                if job_id in in_ledger:
                    self._give_name(name, job_id)
                    self._record(name, job_id, owns_name=True)
                else:
                    inbox.move(inbox.proving / job_id / name, inbox.folder)
                    inbox.forget(job_id)


def _spelled(name: str) -> str:
    """A file's name may hold bytes that a database refuses."""
    return quote(os.fsencode(name))
