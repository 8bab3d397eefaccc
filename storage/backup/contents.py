"""What a backup holds. It is laid out as a home is, and its manifest is written last."""

import hashlib
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec

from cuzk.errors import InputError
from cuzk.files import replacing
from cuzk.storage.arrays import ArrayStore
from cuzk.storage.errors import DamagedError, StorageError

VERSION = 1
MANIFEST, LEDGER, CONFIG = "backup.json", "ledger.db", "config.toml"
OWN_FILES = (CONFIG, "ui-password", "tuning/*/*", "test-params/*")
"""The home's files that cannot be downloaded or derived again."""

# Every release's schema has these columns, so a ledger need not be upgraded to be backed up.
_INPUTS = """
    SELECT jobs.id, jobs.request, runs.status IN ('queued', 'running', 'failed') AS is_needed
    FROM jobs JOIN runs ON runs.id = jobs.run_id
    WHERE jobs.request IS NOT NULL ORDER BY is_needed DESC
"""


class Manifest(msgspec.Struct):
    cuzk_backup: int
    release: str
    host: str
    made_at: float
    sha256: dict[str, str]
    """The digest of each file outside the store. The ledger has those of the inputs."""


class _Version(msgspec.Struct):
    cuzk_backup: int


@dataclass(frozen=True)
class Copied:
    jobs: int
    unfinished: int
    inputs: int
    missing: dict[str, str]
    """The reason why an input could not be read, by its job."""
    needed: frozenset[str]
    """The jobs that are unfinished or failed, and so cannot do without their inputs."""

    @property
    def faults(self) -> list[str]:
        return [
            f"job {job_id} lacks its input, and must be submitted again: {reason}"
            for job_id, reason in self.missing.items()
            if job_id in self.needed
        ]


def read_manifest(folder: Path) -> Manifest:
    try:
        text = (folder / MANIFEST).read_bytes()
        if (version := msgspec.json.decode(text, type=_Version).cuzk_backup) > VERSION:
            raise InputError(
                f"the backup in {folder} is from a newer cuzk: its version is {version}, and this "
                f"release knows {VERSION}. Upgrade cuzk."
            )
        return msgspec.json.decode(text, type=Manifest)
    except OSError as error:
        raise InputError(
            f"{folder} is no backup, or one that was cut short: {MANIFEST}: {error.strerror}"
        ) from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise InputError(f"{folder / MANIFEST} is damaged: {error}") from None


def copy_inputs(ledger: Path, source: ArrayStore, target: ArrayStore) -> Copied:
    """Copy the inputs that a SQLite ledger names, first those that are still needed."""
    with closing(sqlite3.connect(ledger)) as database:
        inputs = database.execute(_INPUTS).fetchall()
        [[jobs]] = database.execute("SELECT count(*) FROM jobs")
        [[unfinished]] = database.execute(
            "SELECT count(*) FROM runs WHERE status IN ('queued', 'running')"
        )
    missing = {}
    for job_id, reference, _ in inputs:
        try:
            target.copy_request(reference, source)
        except DamagedError as error:
            missing[job_id] = str(error)
    needed = frozenset(job_id for job_id, _, is_needed in inputs if is_needed)
    return Copied(jobs, unfinished, len(inputs) - len(missing), missing, needed)


def copy_file(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with replacing(target) as draft:
        draft.touch(0o600)  # The settings and the password are secret.
        shutil.copyfile(source, draft)


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def naming_errors(task: str) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        raise StorageError(f"cannot {task}: {error}") from None
