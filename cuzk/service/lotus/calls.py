"""A miner's calls. Each gets its id at once, and is an interest until the miner has its result.

The miner waits for that result for ever, even across its own restarts. After three errors it seals
the sector again, which takes hours. So a call is held through every fault that is not bad input.
"""

import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from cuzk.errors import CuzkError, InputError, KeyFileError
from cuzk.filecoin.registry import Kind
from cuzk.filecoin.request import Request
from cuzk.incidents import DAY, Trouble, report
from cuzk.jobs.courier import Courier, Reply
from cuzk.jobs.submission import Submission
from cuzk.jobs.worker import Worker
from cuzk.provenance import provenance
from cuzk.service.lotus.health import is_caller, is_our_fault, kills_its_worker
from cuzk.service.lotus.miner import Miner, RefusalError
from cuzk.storage.errors import DamagedError
from cuzk.storage.ledger import interests
from cuzk.storage.ledger.interests import Interest, Party
from cuzk.storage.ledger.records import JobState, explain

RETRY_SECONDS = 1.0
"""The time between tries at a result that the miner has not acknowledged."""
HOLD_SECONDS = 30.0
"""A held call is tried again after this long, and then after twice as long each time."""
_LONGEST_HOLD_SECONDS = 900.0
_RETURNS = {Kind.POREP: "ReturnSealCommit2", Kind.SNAP: "ReturnProveReplicaUpdate2"}
_UNKNOWN_ERROR, _WORKER_RESTARTED = 0, 101
_HAS_IT_ALREADY = ("already reported", "already has a response")
"""What the miner says to a result whose acknowledgement was lost."""
_ERROR_CHARACTERS = 2000
"""The miner keeps an error in the sector's log, whose entries it limits to 8 kB."""

log = logging.getLogger("cuzk.lotus")


def new_call(kind: Kind, miner_id: int | None, sector_number: int | None) -> Interest:
    """The detail `error` gets the reason if the call's input is refused."""
    details = {"kind": kind.value, "miner_id": miner_id, "sector_number": sector_number}
    return Interest(Party.LOTUS, details=details | {"error": None})


@dataclass
class _Progress:
    """What this process knows of a call, beyond the ledger."""

    unstored: Request | None = None
    """The input, until the store has it."""
    busy: bool = False
    holds: int = 0
    retry_at: float | None = None


class Calls:
    def __init__(self, worker: Worker, miner: Miner) -> None:
        self._worker, self._miner, self._database = worker, miner, worker.jobs.database
        self._readers = ThreadPoolExecutor(2, "lotus-calls")
        self._room = threading.BoundedSemaphore(worker.settings.max_queued_jobs)
        self._progress: dict[str, _Progress] = {}
        """A call that is not in here and has no job has lost its input."""
        self._closed = threading.Event()
        self._courier = Courier(
            worker.jobs, Party.LOTUS, self._tell, pause=RETRY_SECONDS, retry_after=RETRY_SECONDS
        )
        self._courier.start()

    @property
    def cannot_store(self) -> bool:
        return any(each.unstored and each.holds for each in self._progress.copy().values())

    def close(self) -> None:
        """The inputs that still wait to be read are stored first."""
        self._closed.set()
        self._readers.shutdown()
        self._courier.close()

    def accept(self, request: Request) -> dict[str, Any]:
        """Record the call and return its id. Its input is checked and queued afterwards.

        While there is no room or no ledger this waits, since the miner would count an error.
        """
        call = new_call(request.kind, request.miner_id, request.sector_number)
        details = call.details | {"actor": self._miner.actor}
        call = replace(call, name=str(self._miner.url), details=details)
        while not self._room.acquire(timeout=RETRY_SECONDS):
            self._require_open()
        self._progress[call.id] = _Progress(request, busy=True)
        while not self._record(call):
            self._closed.wait(RETRY_SECONDS)
            self._require_open()
        self._readers.submit(self._queue, call, None)
        return _call_id(call)

    def _require_open(self) -> None:
        if self._closed.is_set():
            raise CuzkError("cuzk stopped before it could record the call")

    def _record(self, call: Interest) -> bool:
        try:
            interests.record(self._database, call, None)
        except CuzkError as error:
            _report_held(call, explain(error))
            return False
        return True

    def _queue(self, call: Interest, job_id: str | None) -> None:
        """Make one try at queueing the call's input, which is in memory or else the job's."""
        progress = self._progress[call.id]
        try:
            try:
                request = progress.unstored or self._worker.jobs.request(str(job_id))
            except (InputError, DamagedError) as error:
                return self._refuse(call, f"its input is lost: {error}")
            self._submit(call, Submission(self._worker, request, None, False), job_id)
            if progress.unstored:
                progress.unstored = None
                self._room.release()
        except Exception as error:
            log.error("Call %s is held: %s", call.id, explain(error))
            _report_held(call, explain(error))
        finally:
            progress.busy = False

    def _submit(self, call: Interest, submission: Submission, job_id: str | None) -> None:
        """Leave the call with a job that has its input, or with the reason why that is refused."""
        submission.load()
        if submission.error is None and (queued := submission.enqueue(call)):
            log.info("Call %s is job %s (%s)", call.id, queued.job_id, queued.title)
            return
        error, jobs = submission.error, self._worker.jobs
        run = submission.run(provenance(self._worker.engine, self._worker.settings))
        reason, sector = str(run.state(submission.facts).error), submission.request.sector_number
        if isinstance(error, InputError) and not isinstance(error, KeyFileError):
            log.error("Call %s for sector %s is refused: %.2000s", call.id, sector, reason)
            with suppress(CuzkError):  # The miner must hear of it in any case.
                jobs.record_direct(submission.request, submission.facts, run)
            return self._refuse(call, reason)
        log.error("Call %s for sector %s is held: %.2000s", call.id, sector, reason)
        if job_id is None:
            jobs.record_direct(submission.request, submission.facts, run)
            interests.record(self._database, call, submission.facts.job_id)

    def _refuse(self, call: Interest, reason: str) -> None:
        interests.amend(self._database, replace(call, details=call.details | {"error": reason}))

    def _hold(self, call: Interest, job: JobState | None) -> Reply:
        progress, now = self._progress.setdefault(call.id, _Progress()), time.monotonic()
        if progress.busy or self._closed.is_set():
            return Reply.NOT_YET
        if progress.retry_at is None:
            pause = HOLD_SECONDS * 2 ** min(progress.holds, 20)
            progress.retry_at = now + min(pause, _LONGEST_HOLD_SECONDS)
            progress.holds += 1
            if job is not None:
                _report_held(call, f"job {job.job_id}: {job.error or 'its proof is damaged'}")
        elif now >= progress.retry_at and not (self._worker.fatal or kills_its_worker(job)):
            progress.busy, progress.retry_at = True, None
            self._readers.submit(self._queue, call, job.job_id if job else None)
        return Reply.NOT_YET

    def _tell(self, call: Interest, job: JobState | None) -> Reply:
        miner, proof, error = self._miner, None, None
        if not (miner.identified and is_caller(call, str(miner.url), miner.actor)):
            return Reply.NOT_YET
        if job is not None and job.proof is not None:
            proof = job.proof
        elif call.details["error"] is not None:
            error = _call_error(_UNKNOWN_ERROR, call.details["error"])
        elif job is not None:
            if is_our_fault(job) and interests.still_wants(self._database, call):
                return self._hold(call, job)
            error = _call_error(_UNKNOWN_ERROR, f"job {job.job_id} {job.status}: {job.error}")
        elif progress := self._progress.get(call.id):
            return self._hold(call, None) if progress.unstored else Reply.NOT_YET
        else:
            error = _call_error(_WORKER_RESTARTED, "it stopped before it had stored the input")
        try:
            miner.call(_RETURNS[Kind(call.details["kind"])], _call_id(call), proof, error)
        except RefusalError as refusal:
            if not any(words in str(refusal) for words in _HAS_IT_ALREADY):
                raise
        self._progress.pop(call.id, None)
        log.info("The miner has the result of call %s, job %s", call.id, job and job.job_id)
        return Reply.DONE


def _report_held(call: Interest, reason: str) -> None:
    subject = (
        f"Lotus's call for f0{call.details['miner_id']} sector {call.details['sector_number']}"
    )
    report(Trouble.UNDELIVERED, subject, f"it is held: {reason}", lasts=DAY / 4)


def _call_id(call: Interest) -> dict[str, Any]:
    sector = {"Miner": call.details["miner_id"], "Number": call.details["sector_number"]}
    return {"Sector": sector, "ID": call.id}


def _call_error(code: int, message: str) -> dict[str, Any]:
    return {"Code": code, "Message": f"cuzk: {message[:_ERROR_CHARACTERS]}"}
