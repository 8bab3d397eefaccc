"""A miner's calls. Each gets its id at once, and is an interest until the miner has its result.

The miner waits for that result for ever, even across its own restarts.
"""

import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from typing import Any

from cuzk.errors import CuzkError
from cuzk.filecoin.registry import Kind
from cuzk.filecoin.request import Request
from cuzk.incidents import Trouble, report
from cuzk.jobs.courier import Courier, Reply
from cuzk.jobs.submission import Submission
from cuzk.jobs.worker import Worker
from cuzk.provenance import provenance
from cuzk.service.lotus.miner import Miner, MinerError
from cuzk.storage.ledger import interests
from cuzk.storage.ledger.interests import Interest, Party
from cuzk.storage.ledger.records import JobState, explain

RETRY_SECONDS = 1.0
"""The time between tries at a result that the miner has not acknowledged."""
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


class Calls:
    def __init__(self, worker: Worker, miner: Miner) -> None:
        self._worker, self._miner, self._database = worker, miner, worker.jobs.database
        self._readers = ThreadPoolExecutor(2, "lotus-calls")
        self._room = threading.BoundedSemaphore(worker.settings.max_queued_jobs)
        self._ours: set[str] = set()
        """The calls whose input this process has. Any other call with no job has lost its input."""
        self._courier = Courier(
            worker.jobs, Party.LOTUS, self._tell, pause=RETRY_SECONDS, retry_after=RETRY_SECONDS
        )
        self._courier.start()

    def close(self) -> None:
        self._readers.shutdown(cancel_futures=True)
        self._courier.close()

    def accept(self, request: Request) -> dict[str, Any]:
        """Record the call and return its id. Its input is checked and queued afterwards."""
        call = new_call(request.kind, request.miner_id, request.sector_number)
        if not self._room.acquire(blocking=False):
            raise CuzkError("too many calls wait to be read (max_queued_jobs)")
        try:
            self._ours.add(call.id)
            interests.record(self._database, call, None)
            self._readers.submit(self._queue, call, Submission(self._worker, request, None, False))
        except Exception:
            self._ours.discard(call.id)
            self._room.release()
            raise
        return _call_id(call)

    def _queue(self, call: Interest, submission: Submission) -> None:
        sector = submission.request.sector_number
        try:
            submission.load()
            if submission.error is None and (queued := submission.enqueue(call)):
                log.info("Call %s is job %s (%s)", call.id, queued.job_id, queued.title)
                return
            run = submission.run(provenance(self._worker.engine, self._worker.settings))
            reason = run.state(submission.facts).error
            log.error("Call %s for sector %s failed: %.2000s", call.id, sector, reason)
            with suppress(CuzkError):  # The miner must hear of it in any case.
                self._worker.jobs.record_direct(submission.request, submission.facts, run)
            interests.amend(self._database, replace(call, details=call.details | {"error": reason}))
        except Exception as error:
            log.error("Call %s is lost, and the miner will be told: %s", call.id, explain(error))
            report(Trouble.JOB_FAILED, f"Lotus's sector {sector}", explain(error))
            self._ours.discard(call.id)
        finally:
            self._room.release()

    def _tell(self, call: Interest, job: JobState | None) -> Reply:
        proof, error = None, None
        if job is not None and job.proof is not None:
            proof = job.proof
        elif job is not None:
            error = _call_error(_UNKNOWN_ERROR, f"job {job.job_id} {job.status}: {job.error}")
        elif call.details["error"] is not None:
            error = _call_error(_UNKNOWN_ERROR, call.details["error"])
        elif call.id in self._ours:
            return Reply.NOT_YET
        else:
            error = _call_error(_WORKER_RESTARTED, "it stopped before it had stored the input")
        try:
            self._miner.call(_RETURNS[Kind(call.details["kind"])], _call_id(call), proof, error)
        except MinerError as refusal:
            if not any(words in str(refusal) for words in _HAS_IT_ALREADY):
                raise
        self._ours.discard(call.id)
        log.info("The miner has the result of call %s, job %s", call.id, job and job.job_id)
        return Reply.DONE


def _call_id(call: Interest) -> dict[str, Any]:
    sector = {"Miner": call.details["miner_id"], "Number": call.details["sector_number"]}
    return {"Sector": sector, "ID": call.id}


def _call_error(code: int, message: str) -> dict[str, Any]:
    return {"Code": code, "Message": f"cuzk: {message[:_ERROR_CHARACTERS]}"}
