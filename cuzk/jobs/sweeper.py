"""Takes in the inbox's files, the most urgent first. No file is parsed again without a reason."""

import logging
import math
import os
import stat
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from functools import cache, lru_cache, partial
from pathlib import Path

import psutil

from cuzk.deadlines import parse_deadline
from cuzk.engine import Priority
from cuzk.errors import CuzkError, InputError, KeyFileError, ResourceError
from cuzk.filecoin.registry import CircuitSpec
from cuzk.filecoin.request import read_request
from cuzk.incidents import DAY, Incident, Trouble
from cuzk.jobs.delivery import Delivery
from cuzk.jobs.inbox import Inbox
from cuzk.jobs.intake import load_provable
from cuzk.jobs.worker import Worker
from cuzk.storage.ledger import incidents
from cuzk.storage.ledger.records import explain
from cuzk.trace import Trace

SETTLE_SECONDS = 2.0
ROUND_SECONDS = 1.0
"""A sweep ranks files for this long, submits them for this long, and then looks for new ones."""

Log = logging.Logger | logging.LoggerAdapter[logging.Logger]


@dataclass
class _Arrival:
    """What is known of a file, for as long as it does not change."""

    path: Path
    identity: tuple[int, ...]
    changed_at: float
    """This is the file's ctime. A copy can preserve the modification time, but not this."""
    seen_at: float
    """When the sweeper first saw the file, on the monotonic clock."""
    ranked: bool = False
    priority: int = Priority.NORMAL
    deadline: float = math.inf
    fault: str | None = None
    needs_key_of: CircuitSpec | None = None
    was_left: bool = False
    """Whether a sweep has failed for it. Later ones try it again, but do not fail."""

    @property
    def age(self) -> float:
        """Return the seconds since the file changed, even if a file server's clock is ahead."""
        return max(time.time() - self.changed_at, time.monotonic() - self.seen_at)

    @property
    def unchanged(self) -> bool:
        with suppress(OSError):
            return _identity(self.path.stat()) == self.identity
        return False


class Outcome(StrEnum):
    """What a sweep did with a file. The most serious outcomes come first."""

    REJECTED = "rejected"
    LEFT = "could not take"
    TAKEN = "took"


class Sweeper:
    def __init__(self, worker: Worker, inbox: Inbox) -> None:
        self._worker, self._inbox, self._delivery = worker, inbox, Delivery(worker.jobs, inbox)
        self._known: dict[Path, _Arrival] = {}
        self._strangers: set[Path] = set()
        self._keys: dict[CircuitSpec, bool] = {}
        """Whether each circuit has a usable key, as far as this sweep has found out."""
        self.outcomes: dict[str, Outcome] = {}
        """What the latest sweep did with each file, by the file's name."""

    def sweep(self, log: Log, stop: Callable[[], bool] = lambda: False) -> None:
        """Submit each file that has finished arriving."""
        tried: set[Path] = set()
        self.outcomes = {}
        self._keys, being_written = {}, cache(_open_for_writing)
        while not stop():
            untried = (each for each in self._scan(log) if each.path not in tried)
            waiting = [each for each in untried if not self._lacks_key(each)]
            if not waiting:
                return
            _rank(waiting)
            being_written.cache_clear()
            end = time.monotonic() + ROUND_SECONDS
            for arrival in sorted(waiting, key=lambda a: (-a.priority, a.deadline, a.changed_at)):
                tried.add(arrival.path)
                if not self._lacks_key(arrival):
                    self._take(arrival, log, being_written)
                if time.monotonic() > end or stop():
                    break

    def _scan(self, log: Log) -> list[_Arrival]:
        earlier, self._known, strangers = self._known, {}, set()
        for path in self._inbox.entries():
            try:
                status = path.stat()
            except OSError:
                if path.is_symlink():
                    strangers.add(path)
                continue
            if not stat.S_ISREG(status.st_mode):
                strangers.add(path)
            elif (known := earlier.get(path)) and known.identity == _identity(status):
                self._known[path] = known
            else:
                self._known[path] = _Arrival(
                    path, _identity(status), status.st_ctime, time.monotonic()
                )
        for path in sorted(strangers - self._strangers):
            what = "a folder" if path.is_dir() else "no ordinary file"
            reason = f"it is {what}, and is left alone. Put each input in the inbox itself"
            log.warning("%s: %s", path.name, reason)
            self._record(Trouble.FILE_REJECTED, path, reason, DAY)
        self._strangers = strangers
        return [each for each in self._known.values() if each.age >= SETTLE_SECONDS]

    def _take(self, arrival: _Arrival, log: Log, being_written: Callable[[], set[str]]) -> None:
        path = arrival.path
        try:
            if arrival.fault is None:
                self._submit(arrival, log)
            # A copy that has stalled looks like a file that was cut short.
            quiet = arrival.age >= self._worker.settings.inbox_patience
            if (
                arrival.fault
                and quiet
                and str(path.resolve()) not in being_written()
                and arrival.unchanged
            ):
                record = partial(self._record, Trouble.FILE_REJECTED, path, arrival.fault)
                self._delivery.refuse(path, arrival.fault, record)
                log.warning("Set %s aside: %s", path.name, arrival.fault)
                self.outcomes[path.name] = Outcome.REJECTED
        except Exception as error:
            if arrival.was_left:
                return
            arrival.was_left = True
            reason = f"it is left for the next sweep: {explain(error)}"
            log.warning("%s: %s", path.name, reason)
            self._record(Trouble.FILE_REJECTED, path, reason, DAY)

    def _submit(self, arrival: _Arrival, log: Log) -> None:
        path, worker, received_at, trace = arrival.path, self._worker, time.time(), Trace()
        statement = None
        try:
            with trace.phase("load"):
                request = read_request([path])
            deadline = parse_deadline(request.deadline, min(arrival.changed_at, received_at))
            statement = load_provable(request, worker.engine.settings.threads, trace)
            job = worker.submit(
                request, statement, trace.phases, received_at=received_at, deadline=deadline
            )
        except KeyFileError as error:
            log.warning("%s waits for its key: %s", path.name, error)
            self._record(Trouble.KEY_MISSING, path, str(error), DAY)
            assert statement is not None
            arrival.needs_key_of, self._keys[statement.spec] = statement.spec, False
        except (InputError, ResourceError) as error:
            arrival.fault = str(error)
        except Exception as error:
            # Storage and memory may be back by the next sweep, but a parser would only fail again.
            if statement is not None or isinstance(error, CuzkError | OSError | MemoryError):
                raise
            arrival.fault = f"cuzk cannot read it: {explain(error)}"
        else:
            if arrival.unchanged:
                self._delivery.take(path, job.job_id)
                log.info("%s is job %s", path.name, job.job_id)
                self.outcomes[path.name] = Outcome.TAKEN

    def _lacks_key(self, arrival: _Arrival) -> bool:
        if (spec := arrival.needs_key_of) and spec not in self._keys:
            self._keys[spec] = False
            with suppress(KeyFileError):
                self._keys[spec] = bool(self._worker.engine.find_key(spec))
        return spec is not None and not self._keys[spec]

    def _record(self, kind: Trouble, path: Path, reason: str, lasts: float = 0) -> None:
        self.outcomes[path.name] = Outcome.LEFT
        incidents.record(self._worker.jobs.database, Incident(kind, path.name, reason, lasts=lasts))


@lru_cache(1)
def sweeper_of(worker: Worker) -> Sweeper | None:
    """Return the worker's one sweeper, which remembers between sweeps what it has parsed."""
    return Sweeper(worker, worker.jobs.inbox) if worker.jobs.inbox else None


def _rank(arrivals: list[_Arrival]) -> None:
    """Read each file's priority and deadline, which costs far less than checking the file.

    The newest files go first, since they are the ones that a backlog would hold up.
    """
    end = time.monotonic() + ROUND_SECONDS
    for arrival in sorted(arrivals, key=lambda each: -each.changed_at):
        if not arrival.ranked and time.monotonic() < end:
            arrival.ranked = True
            with suppress(Exception):  # Whatever is wrong with it is told when it is taken.
                request = read_request([arrival.path])
                arrival.priority = Priority.of(request.kind)
                arrival.deadline = parse_deadline(request.deadline, arrival.changed_at) or math.inf


def _identity(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_ctime_ns


def _open_for_writing() -> set[str]:
    """Return the files that are open for writing, in those local processes that we may inspect."""
    return {
        file.path
        for process in psutil.process_iter(["open_files"])
        for file in process.info["open_files"] or ()
        if getattr(file, "mode", "w") != "r"
    }
