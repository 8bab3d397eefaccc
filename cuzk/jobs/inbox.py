"""A folder of inputs. Where a file lies is its state, so the work can be cut short anywhere.

INBOX/NAME → INBOX/proving/JOB/NAME → INBOX/done/NAME, and OUTBOX/NAME.proof
           ↘ INBOX/rejected/NAME, and NAME.reason.txt beside it
"""

import errno
import itertools
import json
import os
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from cuzk.files import write_atomically
from cuzk.settings import Settings

REASON = ".reason.txt"
_PARTIAL_SUFFIXES = (".part", ".partial", ".tmp", ".crdownload", ".filepart")
_LONGEST_NAME = 200
_ARRIVED_AS = "It arrived as "


def outbox_of(settings: Settings) -> Path:
    return settings.outbox or settings.engine.home / "outbox"


class Inbox:
    """The moves between its folders. One thread takes files in while another delivers."""

    def __init__(self, folder: Path, outbox: Path) -> None:
        self.folder, self.outbox = folder, outbox
        self.proving, self.done, self.rejected = (
            folder / n for n in ("proving", "done", "rejected")
        )
        self.started = 0
        """How many files this process has moved to `proving`."""
        self._moving = threading.RLock()

    def entries(self) -> Iterator[Path]:
        """All that somebody has put here and is no longer writing under another name."""
        ours = (self.proving, self.done, self.rejected, self.folder / "lost+found")
        outbox = self.outbox.resolve()
        around_outbox = {
            each.name for each in (outbox, *outbox.parents) if each.parent == self.folder.resolve()
        }
        for path in self.folder.glob("*"):
            unfinished = path.name.startswith(".") or path.name.endswith(_PARTIAL_SUFFIXES)
            if not (unfinished or path.name in around_outbox or (path in ours and path.is_dir())):
                yield path

    def start(self, path: Path, job_id: str, name: str | None = None) -> None:
        with self._moving:
            self.move(path, self.proving / job_id, name)
            self.started += 1

    def move(self, path: Path, folder: Path, name: str | None = None) -> None:
        with self._moving:
            path.rename(_free_name(folder, name or path.name))

    def forget(self, job_id: str) -> None:
        """Unless a file has joined the job meanwhile."""
        with self._moving, suppress(OSError):
            (self.proving / job_id).rmdir()

    def reject(self, path: Path, reason: str, record: Callable[[], None] = lambda: None) -> None:
        """`record` is called before the file goes, so that a crash cannot lose both."""
        with self._moving:
            target = _free_name(self.rejected, path.name)
            renamed = f"{_ARRIVED_AS}{json.dumps(path.name)}\n" * (target.name != path.name)
            note = f"{reason}\n{renamed}".encode(errors="backslashreplace")
            write_atomically(target.with_name(target.name + REASON), note)
            record()
            path.rename(target)

    def rejected_job(self, note: Path) -> tuple[str, str] | None:
        """The job whose end a note tells of, if any, and the name under which its file came."""
        text = note.read_text(errors="replace")
        if not (job := re.match(r"job ([0-9a-f]{32}) ", text)):
            return None
        name = note.name.removesuffix(REASON)
        if first := re.search(rf'^{_ARRIVED_AS}(".*")\n\Z', text, re.MULTILINE):
            with suppress(ValueError):
                name = Path(json.loads(first[1])).name or name
        return job[1], name

    def prune(self, max_age: float, budget: int) -> int:
        """Delete proved inputs, oldest first, as the store does. Returns how many."""
        files = sorted(_files(self.done), key=lambda file: -file[1].st_ctime)
        sizes = itertools.accumulate(status.st_size for _, status in files)
        old = [
            path
            for (path, status), used in zip(files, sizes, strict=True)
            if used > budget or time.time() - status.st_ctime > max_age
        ]
        for path in old:
            path.unlink(missing_ok=True)
        return len(old)


def write_proof(folder: Path, input_name: str, job_id: str, proof: bytes) -> Path:
    """As NAME.proof, or NAME.JOB.proof if another proof has that name."""
    folder.mkdir(parents=True, exist_ok=True)
    target = folder / f"{_shortened(input_name)}.proof"
    if target.is_file() and target.read_bytes() != proof:
        target = target.with_suffix(f".{job_id[:8]}.proof")
    if target.exists() and not (target.is_file() or target.is_dir()):  # A pipe would block.
        raise FileExistsError(errno.EEXIST, "it is no ordinary file", str(target))
    write_atomically(target, proof)
    return target


def _files(folder: Path) -> Iterator[tuple[Path, os.stat_result]]:
    for path in folder.glob("*"):
        with suppress(OSError):
            if path.is_file():
                yield path, path.stat()


def _shortened(name: str) -> str:
    """Leaves room for our suffixes."""
    return os.fsdecode(os.fsencode(name)[:_LONGEST_NAME])


def _free_name(folder: Path, name: str) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    name = _shortened(name)
    names = itertools.chain([name], (f"{name}.{count}" for count in itertools.count(1)))
    return next(folder / name for name in names if not os.path.lexists(folder / name))
