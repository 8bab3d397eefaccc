"""Connections to the ledger, on SQLite or PostgreSQL, with its schema brought up to date."""

import json
import logging
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock
from sqlalchemy import Connection, create_engine, event, exc, inspect, make_url, text
from sqlalchemy.orm import Session
from tenacity import (
    RetryCallState,
    Retrying,
    retry_if_exception,
    stop_after_delay,
    wait_exponential,
)

from cuzk import migrations
from cuzk.errors import InputError
from cuzk.files import why_unwritable
from cuzk.incidents import Trouble, report
from cuzk.storage.errors import StorageError
from cuzk.storage.home import make_home
from cuzk.storage.ledger.locks import writer_of

T = TypeVar("T")

PATIENCE_SECONDS = 60.0
"""A transaction is retried for this long, which is enough for a database to restart."""
BUSY_SECONDS = 5
"""A wait for a lock ends after this long. None of cuzk's own writes holds one for longer."""
_MIGRATION_LOCK = 0x63757A6B
_SYNC_NOW, _SYNC_LATER = "PRAGMA synchronous = FULL", "PRAGMA synchronous = NORMAL"
_DISK_FAULTS = ("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_CANTOPEN", "SQLITE_READONLY")
_LOCK_NOT_AVAILABLE = "55P03"

log = logging.getLogger("cuzk.ledger")


class Database:
    def __init__(self, home: Path, url: str | None = None, lazy: bool = False) -> None:
        """A `lazy` ledger is opened by its first use, and by each later one until that succeeds."""
        make_home(home)
        try:
            address = make_url(url or "sqlite://")
        except (exc.ArgumentError, ValueError):
            raise InputError("database_url is not a URL such as postgresql://host/name") from None
        self.sqlite = address.get_backend_name() == "sqlite"
        if self.sqlite:
            if address.database == ":memory:":
                raise InputError("the ledger must be a file, since several connections share it")
            path = address.database or str(home / "ledger.db")
            address = address.set(drivername="sqlite", database=path)
            options: dict[str, Any] = {
                "connect_args": {"timeout": BUSY_SECONDS, "isolation_level": None}
            }
        elif address.get_backend_name() in ("postgresql", "postgres"):
            address = address.set(drivername="postgresql+psycopg")
            options = {"connect_args": {"connect_timeout": 10}, "pool_pre_ping": True}
        else:
            raise InputError(f"the ledger needs SQLite or PostgreSQL, not {address.drivername}")
        self.name = address.set(query={}).render_as_string(hide_password=True)
        try:
            self.engine = create_engine(address, hide_parameters=True, **options)
        except ImportError:
            raise InputError(
                "PostgreSQL needs cuzk's fleet extra: pip install '.[fleet]'"
            ) from None
        # SQLite's writers poll for their turn, which is slow, so our own threads queue on this
        # lock.
        self._writer = threading.Lock()
        self._failing = False
        if self.sqlite:
            event.listen(self.engine, "connect", _configure_sqlite)
            event.listen(self.engine, "checkin", _sync_again)
        self._home, self._is_open, self._opening = home, False, threading.Lock()
        if not lazy:
            self._open()

    @property
    def file(self) -> Path | None:
        """The ledger's file, or None on PostgreSQL."""
        return Path(self.engine.url.database or "") if self.sqlite else None

    def close(self) -> None:
        self.engine.dispose()

    def read(self, query: Callable[[Session], T]) -> T:
        return self._transact(query, ["BEGIN"], PATIENCE_SECONDS)

    def write(self, change: Callable[[Session], T], synced: bool = True) -> T:
        """Apply `change` in one transaction, again if the database was away or busy.

        A commit may go through and its reply be lost, so `change` must bear being applied twice.
        Unless it is `synced`, a power cut before the next synced write may undo it. That is for
        progress of which nobody has been told, and spares the device a wait for the disk.
        """
        begin = ["BEGIN IMMEDIATE"] if synced else [_SYNC_LATER, "BEGIN IMMEDIATE"]
        end = time.monotonic() + PATIENCE_SECONDS
        try:
            with self._turn_to_write():
                result = self._transact(change, begin, end - time.monotonic())
        except StorageError as error:
            if not self._failing:
                report(Trouble.LEDGER_FAILED, "the ledger", error, lasts=3600)
            self._failing = True
            raise
        self._failing = False
        return result

    def now(self, session: Session) -> float:
        """Return the database's time, so that all the hosts that share the ledger use one clock."""
        if self.sqlite:
            return time.time()
        return float(session.scalar(text("SELECT extract(epoch FROM clock_timestamp())")))

    def check(self) -> None:
        """Check that the ledger can be written and, on SQLite, that its pages are sound."""
        if self.sqlite:
            verdict = self.read(lambda session: session.scalar(text("PRAGMA quick_check(1)")))
            if verdict != "ok":
                raise self._damaged(" ".join(verdict.split()))
        self.write(self.now)

    def obstacle(self) -> str | None:
        """Say what keeps writers waiting, or return None if nothing does."""
        try:
            with self.engine.connect() as connection:
                if self.sqlite:
                    connection.exec_driver_sql("BEGIN IMMEDIATE")
                else:
                    connection.exec_driver_sql(f"SET LOCAL lock_timeout = '{BUSY_SECONDS}s'")
                    connection.exec_driver_sql("LOCK jobs, runs, workers IN ROW EXCLUSIVE MODE")
        except exc.DBAPIError as error:
            return str(self._unusable(error))
        return None

    def _open(self) -> None:
        with self._opening:
            try:
                if not self._is_open:
                    self._upgrade(self._home)
                    self._is_open = True
            except exc.DBAPIError as error:
                raise self._unusable(error) from None
            finally:
                if not self._is_open:
                    self.engine.dispose()  # The file may be another by the next try.

    @contextmanager
    def _turn_to_write(self) -> Iterator[None]:
        """Queue behind this process's other writers. The wait is part of the writer's patience."""
        if not self.sqlite:
            yield
            return
        if not self._writer.acquire(timeout=PATIENCE_SECONDS):
            holder = writer_of(Path(self.engine.url.database or "")) or "another writer"
            raise StorageError(f"cannot use the ledger at {self.name}: it is locked by {holder}")
        try:
            yield
        finally:
            self._writer.release()

    def _transact(self, body: Callable[[Session], T], sqlite_begin: list[str], seconds: float) -> T:
        try:
            self._open()
        except InputError as error:  # The ledger is at fault, and not the request that met it.
            raise StorageError(str(error)) from None

        def attempt() -> T:
            with Session(self.engine, expire_on_commit=False) as session, session.begin():
                for statement in sqlite_begin if self.sqlite else ():
                    session.connection().exec_driver_sql(statement)
                return body(session)

        def warn_once(state: RetryCallState) -> None:
            error = state.outcome and state.outcome.exception()
            if state.attempt_number == 1 and isinstance(error, exc.OperationalError):
                log.warning("waiting: %s", self._unusable(error))

        try:
            return Retrying(
                before_sleep=warn_once,
                retry=retry_if_exception(self._is_transient),
                wait=wait_exponential(0.05, max=2),
                stop=stop_after_delay(seconds),
                reraise=True,
            )(attempt)
        except exc.DBAPIError as error:
            raise self._unusable(error) from None
        except json.JSONDecodeError:
            raise self._damaged("a value that should be JSON is not") from None

    def _is_transient(self, error: BaseException) -> bool:
        if not isinstance(error, exc.DBAPIError):
            return False
        if self.sqlite:
            return "locked" in str(error.orig)
        # When two hosts insert the same job at once, the second one finds it on its next try.
        state = getattr(error.orig, "sqlstate", None)
        return isinstance(error, exc.OperationalError) or state == "23505"

    def _unusable(self, error: exc.DBAPIError) -> StorageError:
        reason = str(error.orig).strip().partition("\n")[0]
        code = getattr(error.orig, "sqlite_errorname", "")
        if code in ("SQLITE_CORRUPT", "SQLITE_NOTADB"):
            return self._damaged(reason)
        file = Path(self.engine.url.database or "")
        if code.startswith("SQLITE_BUSY"):
            reason = f"it is locked by {writer_of(file) or 'another process'}"
        elif code.startswith(_DISK_FAULTS):  # SQLite says only "disk I/O error".
            largest = max(map(_size, (file, Path(f"{file}-wal"))))
            reason = why_unwritable(file.parent, largest) or reason
        elif getattr(error.orig, "sqlstate", None) == _LOCK_NOT_AVAILABLE:
            reason = "it is locked by another session, which pg_locks names"
        return StorageError(f"cannot use the ledger at {self.name}: {reason}")

    def _damaged(self, reason: str) -> StorageError:
        return StorageError(
            f"the ledger at {self.name} is damaged: {reason}. Restore a backup, or move it aside "
            "to start an empty one; `cuzk prove --direct` works without it"
        )

    def _upgrade(self, home: Path) -> None:
        known = migrations.revisions()
        with self.engine.connect() as connection:
            found = _revision(connection)
        if found == known[-1]:
            return
        if found is not None and not re.fullmatch("[0-9]{4}", found):
            raise InputError(
                f"the database at {self.name} belongs to another program, whose schema is "
                f"{found!r:.80}. It was left untouched; give the ledger a database of its own."
            )
        if found is not None and found not in known:
            raise InputError(
                f"the ledger at {self.name} is from a newer cuzk: its schema is {found}, and this "
                f"release knows up to {known[-1]}. It was left untouched; upgrade cuzk."
            )
        with FileLock(home / "ledger.lock"), self.engine.connect() as connection:
            if self.sqlite:
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")
            migrations.upgrade(connection)
            connection.commit()


def _size(path: Path) -> int:
    with suppress(OSError):
        return path.stat().st_size
    return 0


def _configure_sqlite(connection: Any, _: object) -> None:
    connection.execute("PRAGMA foreign_keys = ON")
    connection.execute(_SYNC_NOW)


def _sync_again(connection: Any, _: object) -> None:
    if connection is not None:  # It is None if it was found broken.
        connection.execute(_SYNC_NOW)


def _revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table(migrations.VERSION_TABLE):
        return None
    found = connection.scalar(text(f"SELECT version_num FROM {migrations.VERSION_TABLE}"))
    return None if found is None else str(found)
