import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

from cuzk.errors import InputError
from cuzk.storage.errors import StorageError
from cuzk.storage.ledger.database import Database
from cuzk.storage.ledger.ledger import Ledger
from cuzk.storage.ledger.models import Base
from tests.servers import free_ports


def test_the_migrations_give_the_models(database):
    with database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []


def test_many_may_open_a_new_ledger_at_once(tmp_path, database_url):
    def open_and_read(_):
        with closing(Database(tmp_path, database_url)) as database:
            return Ledger(database).unfinished()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(open_and_read, range(4))) == [[]] * 4


@pytest.mark.parametrize(
    ("schema", "whose"), [("9999", "newer cuzk"), ("a1b2c3", "another program")]
)
def test_a_newer_ledger_or_a_foreign_database_is_refused_untouched(tmp_path, schema, whose):
    with closing(sqlite3.connect(tmp_path / "ledger.db")) as connection:
        connection.executescript(
            "CREATE TABLE alembic_version (version_num TEXT);"
            f"INSERT INTO alembic_version VALUES ('{schema}');"
        )
    before = (tmp_path / "ledger.db").read_bytes()
    with pytest.raises(InputError, match=whose):
        Database(tmp_path)
    assert (tmp_path / "ledger.db").read_bytes() == before


def test_a_file_that_is_no_ledger_is_named(tmp_path):
    (tmp_path / "ledger.db").write_text("<html>" * 100)
    with pytest.raises(StorageError, match=r"ledger\.db.*not a database"):
        Database(tmp_path)


def test_the_check_finds_a_damaged_page_that_opening_does_not_read(tmp_path):
    with closing(Database(tmp_path)) as database:
        database.check()
        proofs = text("SELECT rootpage FROM sqlite_master WHERE name = 'proofs'")
        page = database.read(lambda session: session.scalar(proofs))
    with (tmp_path / "ledger.db").open("r+b") as file:
        file.seek(4096 * (page - 1))
        file.write(b"\xff" * 4096)
    with closing(Database(tmp_path)) as database, pytest.raises(StorageError, match="is damaged"):
        database.check()


@pytest.mark.parametrize(
    "url", ["mysql://user:hunter2@127.0.0.1/x", "hunter2", "sqlite:///:memory:"]
)
def test_a_bad_url_is_refused_without_quoting_it(tmp_path, url):
    with pytest.raises(InputError) as caught:
        Database(tmp_path, url)
    assert "hunter2" not in str(caught.value)


def test_an_unreachable_server_is_named_without_its_password(tmp_path):
    pytest.importorskip("psycopg")
    [port] = free_ports(1)
    with pytest.raises(StorageError, match=str(port)) as caught:
        Database(tmp_path, f"postgresql://cuzk:hunter2@127.0.0.1:{port}/x?password=hunter2")
    assert "hunter2" not in str(caught.value)


def test_a_restart_of_the_database_is_waited_out(tmp_path, postgres):
    with closing(Database(tmp_path, postgres.new_database())) as database:
        postgres.control("stop")
        restart = threading.Timer(0.3, postgres.control, ["start"])
        restart.start()
        assert database.write(lambda session: session.scalar(text("SELECT 7"))) == 7
        restart.join()


def test_a_write_is_synced_unless_it_says_otherwise(tmp_path):
    def mode(session):
        return {1: "NORMAL", 2: "FULL"}[session.scalar(text("PRAGMA synchronous"))]

    with closing(Database(tmp_path)) as database:
        modes = [database.write(mode), database.write(mode, synced=False), database.write(mode)]
    assert modes == ["FULL", "NORMAL", "FULL"]


def test_writers_wait_for_a_locked_ledger_side_by_side(tmp_path, monkeypatch):
    monkeypatch.setattr("cuzk.storage.ledger.database.PATIENCE_SECONDS", 0.5)
    monkeypatch.setattr("cuzk.storage.ledger.database.BUSY_SECONDS", 0.01)
    with (
        closing(Database(tmp_path)) as database,
        closing(sqlite3.connect(tmp_path / "ledger.db")) as other,
        ThreadPoolExecutor(40) as pool,
    ):
        other.execute("BEGIN IMMEDIATE")
        writes = [pool.submit(database.write, database.now) for _ in range(40)]
        assert not wait(writes, 15).not_done  # One after another, they would take 20 seconds.
        assert all("is locked by" in str(each.exception()) for each in writes)
        other.rollback()
        database.write(database.now)
