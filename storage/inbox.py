"""A folder of inputs. Where a file lies is its state, so a sweep can be cut short anywhere.

INBOX/NAME → INBOX/proving/JOB/NAME → INBOX/done/NAME, and OUTBOX/NAME.proof
           ↘ INBOX/rejected/NAME, and NAME.reason.txt beside it
"""

import itertools
import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from cuzk.errors import InputError, KeyFileError, ResourceError
from cuzk.files import write_atomically
from cuzk.settings import Settings
from cuzk.storage.ledger.ledger import Ledger
from cuzk.storage.ledger.models import Status
from cuzk.storage.ledger.records import JobState, explain

SETTLE_SECONDS = 2.0
_PARTIAL_SUFFIXES = (".part", ".partial", ".tmp", ".crdownload", ".filepart")
_LONGEST_NAME = 200

Log = logging.Logger | logging.LoggerAdapter[logging.Logger]


def outbox_of(settings: Settings) -> Path:
    return settings.outbox or settings.engine.home / "outbox"


def open_inbox(settings: Settings, log: Log) -> "Inbox | None":
    if settings.inbox is None:
        return None
    return Inbox(settings.inbox, outbox_of(settings), settings.inbox_patience, log)


class Inbox:
    def __init__(self, folder: Path, outbox: Path, patience: float, log: Log) -> None:
        self._folder, self._outbox, self._patience, self._log = folder, outbox, patience, log

    def accept(self, submit: Callable[[Path], JobState], stop: Callable[[], bool]) -> None:
        """Submit each file that has finished arriving, oldest first."""
        for path, seen in self._arrivals():
            if stop():
                return
            try:
                job = submit(path)
                if _unchanged(path, seen):
                    _move(path, self._folder / "proving" / job.job_id)
                    self._log.info("%s is job %s", path.name, job.job_id)
            except KeyFileError as error:
                self._log.warning("%s waits for its key: %s", path.name, error)
            except (InputError, ResourceError) as error:
                # A copy that has stalled looks like a file that was cut short.
                quiet = time.time() - seen.st_ctime >= self._patience
                if quiet and _unchanged(path, seen) and not _open_for_writing(path):
                    self._reject(path, str(error))
            except Exception as error:
                self._log.warning("%s is left for the next sweep: %s", path.name, explain(error))

    def deliver(self, ledger: Ledger) -> None:
        """Write the proofs of the jobs that have finished."""
        for folder in sorted(self._folder.glob("proving/*/")):
            job = ledger.find(folder.name)
            if job is not None and not job.finished:
                continue
            for path in sorted(folder.iterdir()):
                if job is None:
                    _move(path, self._folder)
                elif job.status == Status.COMPLETED and job.proof:
                    self._write_proof(path, job.job_id, job.proof)
                    _move(path, self._folder / "done")
                else:
                    self._reject(path, f"job {job.job_id} {job.status}: {job.error}")
            folder.rmdir()

    def prune(self, max_age: float, budget: int) -> int:
        """Delete proved inputs, oldest first, as the store does. Returns how many."""
        files = sorted(_files(self._folder / "done"), key=lambda file: -file[1].st_ctime)
        sizes = itertools.accumulate(status.st_size for _, status in files)
        old = [
            path
            for (path, status), used in zip(files, sizes, strict=True)
            if used > budget or time.time() - status.st_ctime > max_age
        ]
        for path in old:
            path.unlink(missing_ok=True)
        return len(old)

    def _arrivals(self) -> list[tuple[Path, os.stat_result]]:
        # The change time, unlike the modification time, cannot be preserved by a copy.
        settled = [
            (path, status)
            for path, status in _files(self._folder)
            if not path.name.startswith(".")
            and not path.name.endswith(_PARTIAL_SUFFIXES)
            and abs(time.time() - status.st_ctime) >= SETTLE_SECONDS
        ]
        return sorted(settled, key=lambda file: file[1].st_ctime)

    def _write_proof(self, source: Path, job_id: str, proof: bytes) -> None:
        self._outbox.mkdir(parents=True, exist_ok=True)
        stem = _shortened(source.name)
        target = self._outbox / f"{stem}.proof"
        if target.exists() and target.read_bytes() != proof:
            target = self._outbox / f"{stem}.{job_id[:8]}.proof"
        write_atomically(target, proof)
        self._log.info("Wrote %s", target)

    def _reject(self, path: Path, reason: str) -> None:
        try:
            target = _free_name(self._folder / "rejected", path.name)
            note = f"{reason}\n".encode(errors="backslashreplace")
            write_atomically(target.with_name(f"{target.name}.reason.txt"), note)
            path.rename(target)
            self._log.warning("Set %s aside: %s", path.name, reason)
        except OSError as error:
            self._log.warning("Cannot set %s aside (%s): %s", path.name, reason, error)


def _files(folder: Path) -> Iterator[tuple[Path, os.stat_result]]:
    for path in folder.glob("*"):
        with suppress(OSError):
            if path.is_file():
                yield path, path.stat()


def _unchanged(path: Path, seen: os.stat_result) -> bool:
    try:
        now = path.stat()
    except OSError:
        return False
    return (now.st_ino, now.st_size, now.st_ctime_ns) == (
        seen.st_ino,
        seen.st_size,
        seen.st_ctime_ns,
    )


def _open_for_writing(path: Path) -> bool:
    """By a process on this host that we may look at."""
    name = str(path.resolve())
    return any(
        file.path == name and getattr(file, "mode", "w") != "r"
        for process in psutil.process_iter(["open_files"])
        for file in process.info["open_files"] or ()
    )


def _shortened(name: str) -> str:
    """Leaves room for our suffixes."""
    return os.fsdecode(os.fsencode(name)[:_LONGEST_NAME])


def _free_name(folder: Path, name: str) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    name = _shortened(name)
    names = itertools.chain([name], (f"{name}.{count}" for count in itertools.count(1)))
    return next(folder / name for name in names if not os.path.lexists(folder / name))


def _move(path: Path, folder: Path) -> None:
    path.rename(_free_name(folder, path.name))
