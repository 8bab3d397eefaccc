"""A miner's calls. Each gets its id at once, and is in the ledger until the miner has its result.

The miner waits for that result for ever, even across its own restarts.
"""

import logging
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from cuzk.errors import CuzkError
from cuzk.filecoin.registry import Kind
from cuzk.filecoin.request import Request
from cuzk.incidents import Trouble, report
from cuzk.jobs.submission import Submission
from cuzk.jobs.worker import Worker
from cuzk.provenance import provenance
from cuzk.service.lotus.miner import Miner, MinerError
from cuzk.storage.ledger import lotus_calls
from cuzk.storage.ledger.models import LotusCall
from cuzk.storage.ledger.records import explain

_RETURNS = {Kind.POREP: "ReturnSealCommit2", Kind.SNAP: "ReturnProveReplicaUpdate2"}
_UNKNOWN_ERROR, _WORKER_RESTARTED = 0, 101
_HAS_IT_ALREADY = ("already reported", "already has a response")
"""What the miner says to a result whose acknowledgement was lost."""
_ERROR_CHARACTERS = 2000
"""The miner keeps an error in the sector's log, whose entries it limits to 8 kB."""

log = logging.getLogger("cuzk.lotus")


class Calls:
    def __init__(self, worker: Worker, miner: Miner) -> None:
        self._worker, self._miner, self._database = worker, miner, worker.jobs.database
        self._readers = ThreadPoolExecutor(2, "lotus-calls")
        self._room = threading.BoundedSemaphore(worker.settings.max_queued_jobs)
        self._ours: set[str] = set()
        """Calls whose input this process has. Any other that has no job has lost its input."""

    def close(self) -> None:
        self._readers.shutdown(cancel_futures=True)

    def accept(self, request: Request) -> dict[str, Any]:
        call = LotusCall(
            id=str(uuid.uuid4()),
            kind=request.kind.value,
            miner_id=request.miner_id,
            sector_number=request.sector_number,
            received_at=time.time(),
        )
        if not self._room.acquire(blocking=False):
            raise CuzkError("too many calls wait to be read (max_queued_jobs)")
        try:
            self._ours.add(call.id)
            lotus_calls.save(self._database, call)
            self._readers.submit(self._queue, call, Submission(self._worker, request, None, False))
        except Exception:
            self._ours.discard(call.id)
            self._room.release()
            raise
        return _call_id(call)

    def return_results(self) -> None:
        """One that the miner refuses does not hold up the others."""
        refusal = None
        for call in lotus_calls.unreturned(self._database):
            if (result := self._result(call)) is None:
                continue
            try:
                self._miner.call(_RETURNS[Kind(call.kind)], _call_id(call), *result)
            except MinerError as error:
                if not any(words in str(error) for words in _HAS_IT_ALREADY):
                    refusal = error
                    continue
            lotus_calls.forget(self._database, call.id)
            self._ours.discard(call.id)
            log.info("The miner has the result of call %s, job %s", call.id, call.job_id)
        if refusal:
            raise refusal

    def _queue(self, call: LotusCall, submission: Submission) -> None:
        try:
            submission.load()
            if submission.error is None and (queued := submission.enqueue()):
                call.job_id = queued.job_id
                log.info("Call %s is job %s (%s)", call.id, queued.job_id, queued.title)
            else:
                run = submission.run(provenance(self._worker.engine, self._worker.settings))
                call.error = run.state(submission.facts).error
                log.error(
                    "Call %s for sector %s failed: %.2000s", call.id, call.sector_number, call.error
                )
                with suppress(CuzkError):  # The miner must hear of it in any case.
                    self._worker.jobs.record_direct(submission.request, submission.facts, run)
            lotus_calls.save(self._database, call)
        except Exception as error:
            log.error("Call %s is lost, and the miner will be told: %s", call.id, explain(error))
            report(Trouble.JOB_FAILED, f"Lotus's sector {call.sector_number}", explain(error))
            self._ours.discard(call.id)
        finally:
            self._room.release()

    def _result(self, call: LotusCall) -> tuple[bytes | None, dict[str, Any] | None] | None:
        """A proof or a CallError, once there is one."""
        if call.error is not None:
            return None, _call_error(_UNKNOWN_ERROR, call.error)
        if call.job_id is None:
            lost = _call_error(_WORKER_RESTARTED, "it stopped before it had stored the input")
            return None if call.id in self._ours else (None, lost)
        state = self._worker.jobs.ledger.state(call.job_id)
        if not state.finished:
            return None
        if state.proof is None:
            return None, _call_error(
                _UNKNOWN_ERROR, f"job {state.job_id} {state.status}: {state.error}"
            )
        return state.proof, None


def _call_id(call: LotusCall) -> dict[str, Any]:
    return {"Sector": {"Miner": call.miner_id, "Number": call.sector_number}, "ID": call.id}


def _call_error(code: int, message: str) -> dict[str, Any]:
    return {"Code": code, "Message": f"cuzk: {message[:_ERROR_CHARACTERS]}"}
