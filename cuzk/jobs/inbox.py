"""The inbox's folders, and the moves between them. Each move is one rename.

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

_REASON = ".reason.txt"
_PARTIAL_SUFFIXES = (".part", ".partial", ".tmp", ".crdownload", ".filepart")
_LONGEST_NAME = 200
_ARRIVED_AS = "It arrived as "


def outbox_of(settings: Settings) -> Path:
    return settings.outbox or settings.engine.home / "outbox"


class Inbox:
    def __init__(self, folder: Path, outbox: Path) -> None:
        self.folder, self.outbox = folder, outbox
        self.proving, self.done, self.rejected = (
            folder / n for n in ("proving", "done", "rejected")
        )
        self.lock = threading.Lock()
        """Hold this while moving files: one thread takes them in while another delivers."""

    def entries(self) -> Iterator[Path]:
        """Yield what people have put in the inbox, except files that are still being copied."""
        ours = (self.proving, self.done, self.rejected, self.folder / "lost+found")
        outbox = self.outbox.resolve()
        around_outbox = {
            each.name for each in (outbox, *outbox.parents) if each.parent == self.folder.resolve()
        }
        for path in self.folder.glob("*"):
            unfinished = path.name.startswith(".") or path.name.endswith(_PARTIAL_SUFFIXES)
            if not (unfinished or path.name in around_outbox or (path in ours and path.is_dir())):
                yield path

    def proving_files(self) -> list[tuple[str, str]]:
        """Return the job and the name of each file in `proving`, in the order of their arrival."""
        files = sorted(_files(self.proving, "*/*"), key=lambda file: file[1].st_ctime_ns)
        return [(path.parent.name, path.name) for path, _ in files]

    def rejected_files(self) -> list[tuple[str, str]]:
        """Return the job and the first name of each file that was set aside as its job ended."""
        return list(filter(None, map(_job_and_name, self.rejected.glob(f"*{_REASON}"))))

    def start(self, path: Path, job_id: str, name: str) -> None:
        """A file that is already there has the same name and the same job, so it is replaced."""
        (self.proving / job_id).mkdir(parents=True, exist_ok=True)
        path.rename(self.proving / job_id / name)

    def move(self, path: Path, folder: Path, name: str | None = None) -> None:
        path.rename(_free_name(folder, name or path.name))

    def forget(self, job_id: str) -> None:
        """Remove a job's folder in `proving`, unless other files still wait in it."""
        with suppress(OSError):
            (self.proving / job_id).rmdir()

    def make_way(self, name: str, job_id: str | None) -> None:
        """Rename an earlier file in `done`, and its proof if that is there and is `job_id`'s."""
        renamed = name
        if job_id is not None:
            target = proof_path(self.outbox, name, job_id)
            proof_path(self.outbox, name).rename(target)
            renamed = target.stem
        if os.path.lexists(self.done / name):
            self.move(self.done / name, self.done, renamed)

    def reject(self, path: Path, reason: str, record: Callable[[], None] = lambda: None) -> None:
        """`record` is called before the file goes, so that a crash cannot lose both."""
        target = _free_name(self.rejected, shortened(path.name))
        renamed = f"{_ARRIVED_AS}{json.dumps(path.name)}\n" if target.name != path.name else ""
        note = f"{reason}\n{renamed}".encode(errors="backslashreplace")
        write_atomically(target.with_name(target.name + _REASON), note)
        record()
        path.rename(target)

    def take_back(self, job_id: str, name: str) -> bool:
        """Move a file that was set aside back to `proving`. Return whether it was found."""
        for note in self.rejected.glob(f"*{_REASON}"):
            if note.name.startswith(name) and _job_and_name(note) == (job_id, name):
                self.start(_file_of(note), job_id, name)
                note.unlink()
                return True
        return False

    def prune(self, max_age: float, budget: int) -> int:
        """Delete proved inputs, oldest first, as the store does. Return how many."""
        files = sorted(_files(self.done, "*"), key=lambda file: -file[1].st_ctime)
        sizes = itertools.accumulate(status.st_size for _, status in files)
        old = [
            path
            for (path, status), used in zip(files, sizes, strict=True)
            if used > budget or time.time() - status.st_ctime > max_age
        ]
        for path in old:
            path.unlink(missing_ok=True)
        return len(old)


def proof_path(folder: Path, input_name: str, job_id: str | None = None) -> Path:
    """Return NAME.proof, or NAME.JOB.proof if a job is given."""
    job = f".{job_id[:8]}" if job_id else ""
    return folder / f"{shortened(input_name)}{job}.proof"


def write_proof(target: Path, proof: bytes) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if target.exists() and not (target.is_file() or target.is_dir()):  # A pipe would block.
        raise FileExistsError(errno.EEXIST, "it is no ordinary file", str(target))
    write_atomically(target, proof)


def shortened(name: str) -> str:
    """Cut a file's name to leave room for our suffixes."""
    return os.fsdecode(os.fsencode(name)[:_LONGEST_NAME])


def _file_of(note: Path) -> Path:
    return note.with_name(note.name.removesuffix(_REASON))


def _job_and_name(note: Path) -> tuple[str, str] | None:
    """Read which job a note tells of, and the name under which its file arrived.

    Return None if the file made no job, or is no longer beside its note.
    """
    try:
        text = note.read_text(errors="replace") if note.is_file() else ""
    except OSError:
        return None
    if not (job := re.match(r"job ([0-9a-f]{32}) ", text)) or not os.path.lexists(_file_of(note)):
        return None
    name = _file_of(note).name
    if first := re.search(rf'^{_ARRIVED_AS}(".*")\n\Z', text, re.MULTILINE):
        with suppress(ValueError):
            name = Path(json.loads(first[1])).name or name
    return job[1], shortened(name)


def _files(folder: Path, pattern: str) -> Iterator[tuple[Path, os.stat_result]]:
    for path in folder.glob(pattern):
        with suppress(OSError):
            if path.is_file():
                yield path, path.stat()


def _free_name(folder: Path, name: str) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    names = itertools.chain([name], (f"{name}.{count}" for count in itertools.count(1)))
    return next(folder / name for name in names if not os.path.lexists(folder / name))
