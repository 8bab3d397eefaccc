"""Makes a backup. It only reads the ledger and the store, so a service may go on using them."""

import shutil
import socket
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import msgspec

from cuzk.errors import InputError
from cuzk.files import sync, write_atomically
from cuzk.settings import Settings
from cuzk.storage.arrays import ArrayStore
from cuzk.storage.backup import contents
from cuzk.storage.backup.contents import LEDGER, MANIFEST, Copied, Manifest
from cuzk.storage.backup.tables import copy_tables
from cuzk.storage.errors import StorageError
from cuzk.storage.ledger.database import PATIENCE_SECONDS, Database
from cuzk.version import version

_MOST_SNAPSHOTS = 5
_OF_AN_EMPTY_DISK = "lost+found"


def back_up(settings: Settings, folder: Path) -> Copied:
    """Fill `folder`, which must be new or empty. If that fails, it is left empty."""
    home = settings.engine.home
    # The ledger is not opened in the usual way, which would upgrade an earlier release's.
    with closing(Database(home, settings.database_url, lazy=True)) as ledger:
        if ledger.file and not ledger.file.exists():
            raise InputError(f"there is no ledger to back up at {ledger.file}; is --home right?")
        _claim(folder)
        try:
            with contents.naming_errors(f"back up to {folder}"):
                copied = _copy_ledger_and_inputs(
                    ledger, ArrayStore(home, settings.store_url), folder
                )
                _copy_files_and_finish(home, folder)
        except BaseException:
            _empty(folder)
            raise
    return copied


def _claim(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if _entries(folder):
            raise InputError(f"{folder} is not empty; give each backup a new folder")
        (folder / "store").mkdir(mode=0o700)  # Of two backups at once, one fails here.
    except OSError as error:
        reason = "it is not a folder" if folder.is_file() else error.strerror
        raise InputError(f"cannot back up to {folder}: {reason}") from None


def _copy_ledger_and_inputs(ledger: Database, store: ArrayStore, folder: Path) -> Copied:
    """A job may end, and its input be pruned, after the snapshot. A later one has its proof."""
    copy, earlier = ArrayStore(folder), None
    for _ in range(_MOST_SNAPSHOTS):
        _snapshot(ledger, folder)
        copied = contents.copy_inputs(folder / LEDGER, store, copy)
        if not copied.faults or copied.faults == earlier:
            break
        earlier = copied.faults
    return copied


def _snapshot(ledger: Database, folder: Path) -> None:
    path = folder / LEDGER
    path.unlink(missing_ok=True)
    path.touch(0o600)
    if ledger.file is None:
        with closing(Database(folder)) as copy:
            copy_tables(ledger, copy)
        (folder / "ledger.lock").unlink(missing_ok=True)
    else:
        with (
            closing(sqlite3.connect(ledger.file, PATIENCE_SECONDS)) as live,
            closing(sqlite3.connect(path)) as file,
        ):
            live.backup(file)
            [[verdict]] = file.execute("PRAGMA quick_check(1)")
        if verdict != "ok":
            raise StorageError(f"the ledger at {ledger.name} is damaged: {verdict}")
    sync(path)


def _copy_files_and_finish(home: Path, folder: Path) -> None:
    found = (path for pattern in contents.OWN_FILES for path in sorted(home.glob(pattern)))
    # A hidden file is a draft that some other command is still writing.
    names = [str(p.relative_to(home)) for p in found if p.is_file() and not p.name.startswith(".")]
    for name in names:
        contents.copy_file(home / name, folder / name)
    digests = {name: contents.digest(folder / name) for name in (LEDGER, *names)}
    manifest = Manifest(contents.VERSION, version(), socket.gethostname(), time.time(), digests)
    write_atomically(folder / MANIFEST, msgspec.json.format(msgspec.json.encode(manifest)))


def _entries(folder: Path) -> list[Path]:
    return [path for path in folder.iterdir() if path.name != _OF_AN_EMPTY_DISK]


def _empty(folder: Path) -> None:
    for path in _entries(folder):
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink()
