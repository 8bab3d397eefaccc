"""The public way to a service's proofs from Python. It needs no Prefect and no device."""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Self

from cuzk import errors
from cuzk.api import Location, Proof, Request, read_request
from cuzk.deadlines import Deadline, parse_deadline
from cuzk.errors import CuzkError, InputError
from cuzk.jobs.forecast import forecast
from cuzk.jobs.jobs import Jobs
from cuzk.jobs.queueing import queue_request
from cuzk.settings import load_settings
from cuzk.storage.ledger.records import JobState
from cuzk.storage.ledger.sectors import named_sectors


class StillUnfinishedError(CuzkError, TimeoutError):
    """The wait has timed out. The job itself goes on."""


class JobHandle:
    """A job in the ledger. The job outlives this handle, and the process that submitted it."""

    def __init__(self, jobs: Jobs, job_id: str) -> None:
        self._jobs, self._job_id = jobs, job_id

    def __repr__(self) -> str:
        return f"<cuzk job {self._job_id}>"

    @property
    def job_id(self) -> str:
        return self._job_id

    def status(self) -> str:
        """Return one of queued, running, completed, failed and cancelled."""
        self._jobs.recover()
        return self._jobs.ledger.state(self._job_id).status.value

    def eta_seconds(self) -> float | None:
        """Return the forecast, or None if the job has ended, is paused or lacks a history."""
        return forecast(self._jobs).of(self._jobs.ledger.state(self._job_id)).eta_seconds

    def result(self, timeout: float | None = None) -> Proof:
        """Waits for the proof, or raises what ended the job.

        After `timeout` seconds it raises TimeoutError, and the job goes on. With no timeout it
        gives up only once no service has been running for two minutes.
        """
        if timeout is None:
            return proof_of(self._jobs, self._jobs.follow(self._job_id))
        if not isinstance(timeout, int | float) or not timeout >= 0:
            raise InputError(f"a timeout must be None or a number of seconds, not {timeout!r}")
        if not (job := self._jobs.wait(self._job_id, timeout)).finished:
            why = "" if self._jobs.services() else ", and no service is running"
            raise StillUnfinishedError(f"job {job.job_id} is still {job.status}{why}")
        return proof_of(self._jobs, job)

    def cancel(self) -> bool:
        """Stop the job, and return whether it was unfinished. Stopping may take a moment."""
        if (before := self._jobs.ledger.state(self._job_id)).finished:
            return False
        after = self._jobs.ledger.cancel(self._job_id)
        was_proved_meanwhile = after.proof is not None and after.run_id == before.run_id
        return not was_proved_meanwhile


class Client:
    """Submits to the service of a home, or of a fleet's ledger. Threads may share one.

    It reads variables and the configuration file as the commands do. The arguments are the
    settings of the same names, and override those.
    """

    def __init__(
        self,
        home: Location | None = None,
        *,
        config: Location | None = None,
        database_url: str | None = None,
        store_url: str | None = None,
        params: Location | None = None,
        test_params: bool | None = None,
    ) -> None:
        flags = {
            "home": home and Path(home),
            "params": params and Path(params),
            "database_url": database_url,
            "store_url": store_url,
            "test_params": test_params,
        }
        self._jobs = Jobs(load_settings(flags, Path(config).expanduser() if config else None))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the ledger. The jobs that were submitted go on."""
        self._jobs.close()

    def submit(
        self,
        request: Request | Location,
        *,
        label: str | None = None,
        deadline: Deadline | None = None,
        fresh: bool = False,
    ) -> JobHandle:
        """Checks a request, or a file that is one, and queues it. The same request twice is one
        job, and a stored proof is not made again unless `fresh`."""
        received_at, by = time.time(), parse_deadline(deadline)
        if isinstance(request, str | os.PathLike):
            request = read_request(request)
        if not isinstance(request, Request):
            raise InputError(f"expected a Request or a file's name, not {type(request).__name__}")
        if not isinstance(label, str | None):
            raise InputError(f"a label must be text, not {type(label).__name__}")
        job = queue_request(
            self._jobs, request, label=label, deadline=by, fresh=fresh, received_at=received_at
        )
        return JobHandle(self._jobs, job.job_id)

    def job(self, job_id: str) -> JobHandle:
        """Return a handle on a job that was submitted earlier, by whatever means."""
        return JobHandle(self._jobs, self._jobs.ledger.state(str(job_id)).job_id)


def proof_of(jobs: Jobs, job: JobState) -> Proof:
    """Return the proof of a job that has ended, or raise the error that it ended with."""
    if job.proof is None:
        cause = getattr(errors, job.cause or "", None)
        known = cause if isinstance(cause, type) and issubclass(cause, CuzkError) else CuzkError
        raise known(f"job {job.job_id} {job.status}: {job.error}")
    sector = None
    with suppress(InputError):
        [sector] = named_sectors(jobs.ledger, [job.job_id], [])
    return Proof(
        sector=sector,
        data=job.proof,
        partition_proofs=job.partition_proofs,
        circuit=str(job.circuit),
        test_key=job.test_key,
        derived_key=job.derived_key,
        redone=job.redone,
        timings_ms=job.timings_ms,
    )
