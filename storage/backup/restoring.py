"""Restores a backup. The ledger goes in last, and the one that it replaces is kept."""

import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout
from sqlalchemy import delete, func, select, update
from sqlalchemy.orm import Session

from cuzk.errors import InputError
from cuzk.files import replacing
from cuzk.pipeline import Stage
from cuzk.settings import Settings
from cuzk.storage.arrays import ArrayStore, is_checkpoint
from cuzk.storage.backup import contents
from cuzk.storage.backup.contents import LEDGER, Copied, Manifest
from cuzk.storage.backup.tables import copy_tables
from cuzk.storage.errors import StorageError
from cuzk.storage.ledger import leases, rows
from cuzk.storage.ledger.database import Database
from cuzk.storage.ledger.models import Attempt, IncidentRow, JobRow, Run, WorkerRow


@dataclass(frozen=True)
class Restored:
    copied: Copied
    kept: list[str]
    """The home's files that differ from the backup's, and were left as they are."""
    damaged: list[str]
    """The backup's files that were left out, since they are not what was written."""
    set_aside: Path | None
    """Where the ledger that was replaced now is."""


def is_sound(folder: Path, manifest: Manifest, name: str) -> bool:
    """Return whether a file of the backup is there, and is what was written."""
    with contents.naming_errors(f"read the backup in {folder}"):
        path = folder / name
        return path.is_file() and contents.digest(path) == manifest.sha256.get(name)


def restore(settings: Settings, folder: Path, manifest: Manifest, replace: bool) -> Restored:
    home = settings.engine.home
    if home.resolve().is_relative_to(folder.resolve()):
        raise InputError(f"the home {home} is in the backup itself; name another with --home")
    if not is_sound(folder, manifest, LEDGER):
        raise InputError(f"{folder / LEDGER} is missing, or has changed since it was backed up")
    with ExitStack() as stack:
        stack.enter_context(contents.naming_errors(f"restore to {home}"))
        target = stack.enter_context(closing(Database(home, settings.database_url, lazy=True)))
        stack.enter_context(_no_service(home))
        is_occupied = _check_target(target, home, replace)
        staging = Path(stack.enter_context(tempfile.TemporaryDirectory(None, ".restore-", home)))
        shutil.copyfile(folder / LEDGER, staging / LEDGER)
        store = ArrayStore(home, settings.store_url)
        with closing(Database(staging)) as ledger:  # This upgrades it, or refuses a newer one.
            copied = contents.copy_inputs(staging / LEDGER, ArrayStore(folder), store)
            _make_ready(ledger, staging, copied)
            kept, damaged = _restore_files(folder, manifest, home)
            if target.file is None:
                copy_tables(ledger, target)
                return Restored(copied, kept, damaged, None)
        target.close()
        set_aside = _install(staging / LEDGER, target.file, is_occupied)
        if is_occupied:
            _delete_checkpoints(store)
        return Restored(copied, kept, damaged, set_aside)


@contextmanager
def _no_service(home: Path) -> Iterator[None]:
    """Hold the lock that a service takes, so that none starts meanwhile."""
    try:
        held = FileLock(home / "serve.lock").acquire(0)
    except Timeout:
        raise InputError(
            f"cuzk is serving from {home}, so nothing was restored. Stop it, or name another --home"
        ) from None
    with held:
        yield


def _check_target(target: Database, home: Path, replace: bool) -> bool:
    """Refuse a ledger that is in use or has jobs. Return whether there is one to set aside."""
    if target.file and not target.file.exists():
        return False
    try:
        jobs = target.read(lambda session: session.scalar(select(func.count(JobRow.id))))
        workers = leases.live_workers(target, home)
    except (StorageError, InputError) as error:
        if target.file and replace:
            return True
        advice = ". To set it aside and restore, add --replace" if target.file else ""
        raise type(error)(f"{str(error).rstrip('.')}{advice}") from None
    if workers:
        user = f"process {workers[0].pid} on {workers[0].host}"
        raise InputError(f"{user} is using {target.name}, so nothing was restored. Stop it first")
    if jobs and not (replace and target.file):
        advice = "To set it aside, add --replace" if target.file else "Name an empty database"
        raise InputError(f"the ledger at {target.name} already has jobs: {jobs}. {advice}")
    return target.file is not None


def _make_ready(ledger: Database, home: Path, copied: Copied) -> None:
    """Make the ledger forget what a backup does not hold: workers, checkpoints and flow runs."""

    def forget(session: Session) -> int:
        session.execute(delete(WorkerRow))
        session.execute(update(Run).where(Run.dispatched_at > 0).values(dispatched_at=None))
        for job in session.scalars(select(JobRow).where(JobRow.stored_bytes > 0)):
            rows.discard_results(session, job.id, Attempt.stage == Stage.SYNTHESIS)
            job.stored_bytes, job.checkpoint_bytes = job.stored_bytes - job.checkpoint_bytes, 0
            if job.id in copied.missing:
                job.request, job.stored_bytes = None, 0
        return session.scalar(select(func.max(IncidentRow.id))) or 0

    last_incident = ledger.write(forget)
    leases.recover_orphans(ledger, home)
    # The jobs that were running are queued again, but nothing has crashed that needs an alert.
    false_alarms = delete(IncidentRow).where(IncidentRow.id > last_incident)
    ledger.write(lambda session: session.execute(false_alarms))


def _restore_files(folder: Path, manifest: Manifest, home: Path) -> tuple[list[str], list[str]]:
    kept, damaged = [], []
    for name, digest in manifest.sha256.items():
        if not _is_own_file(name):
            continue
        if (home / name).exists():
            if contents.digest(home / name) != digest:
                kept.append(name)
        elif is_sound(folder, manifest, name):
            contents.copy_file(folder / name, home / name)
        else:
            damaged.append(name)
    return kept, damaged


def _is_own_file(name: str) -> bool:
    """Return whether a backup would hold such a file. No other name may be written to."""
    return any(Path("/", name).match(f"/{pattern}") for pattern in contents.OWN_FILES) and not (
        Path(name).is_absolute() or ".." in Path(name).parts
    )


def _install(ledger: Path, path: Path, keep_the_old: bool) -> Path | None:
    old = path.with_stem(f"{path.stem}.replaced-{time.strftime('%Y%m%d-%H%M%S')}")
    with replacing(path) as draft:
        shutil.move(ledger, draft)
        # A log that outlived its ledger would be played into the new one, so it goes too.
        for suffix in "", "-wal", "-shm":
            if (file := Path(f"{path}{suffix}")).exists():
                file.rename(f"{old}{suffix}")
    return old if keep_the_old else None


def _delete_checkpoints(store: ArrayStore) -> None:
    """Only the replaced ledger named these, so no pruning would ever find them."""
    for job_id in store.names():
        if names := set(filter(is_checkpoint, store.names(job_id))):
            store.delete(job_id, names)
