"""A released ledger, brought up to date on both databases."""

import tarfile
from contextlib import closing

import pytest
import sqlalchemy as sa
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from cuzk.errors import DeviceError
from cuzk.storage.arrays import ArrayStore
from cuzk.storage.errors import StorageError
from cuzk.storage.ledger import incidents, interests
from cuzk.storage.ledger.database import Database
from cuzk.storage.ledger.interests import Party
from cuzk.storage.ledger.ledger import Ledger
from cuzk.storage.ledger.models import Base
from cuzk.storage.ledger.runs import claim_run
from cuzk.storage.pruning import prune
from tests.release.releases import RELEASES


def contents(engine, tables):
    with engine.connect() as connection:
        return {
            table.name: connection.execute(table.select().order_by(*table.primary_key)).all()
            for table in tables
        }


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def released(request, tmp_path, database_url, monkeypatch):
    """An engine on the release's ledger, and its tables. PostgreSQL gets a copy of the rows."""
    with tarfile.open(request.param / "home.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    engine, schema = sa.create_engine(f"sqlite:///{tmp_path}/ledger.db"), sa.MetaData()
    schema.reflect(engine)
    [[revision]] = contents(engine, [versions := schema.tables["alembic_version"]])[versions.name]
    tables = [table for table in schema.sorted_tables if table is not versions]
    if database_url:
        rows, upgrade = contents(engine, tables), command.upgrade
        engine.dispose()
        with monkeypatch.context() as patch:
            patch.setattr(command, "upgrade", lambda config, _: upgrade(config, revision))
            engine = Database(tmp_path, database_url).engine
        (schema := sa.MetaData()).reflect(engine, only=list(rows))  # Its types are not SQLite's.
        tables = schema.sorted_tables
        with engine.begin() as connection:
            for table in (each for each in tables if rows[each.name]):
                connection.execute(table.insert(), [row._asdict() for row in rows[table.name]])
                if (serial := table.autoincrement_column) is not None:
                    sequence = sa.func.pg_get_serial_sequence(table.name, serial.name)
                    connection.execute(sa.select(sa.func.setval(sequence, sa.func.max(serial))))
    yield engine, tables
    engine.dispose()


def test_every_row_is_kept_and_its_jobs_go_on(released, tmp_path, database_url):
    engine, tables = released
    before = contents(engine, tables)
    calls = [(call.id, call.sector_number, call.job_id) for call in before.pop("lotus_calls", [])]
    for row in before.get("interests", []):  # These took that table's place.
        if row.party == Party.LOTUS:
            calls.append((row.id, row.details["sector_number"], row.job_id))
    with closing(Database(tmp_path, database_url)) as database:
        kept = [table for table in tables if table.name in before]
        assert before["proofs"] and contents(engine, kept) == before
        assert [
            (call.id, call.details["sector_number"], job_id)
            for call, job_id in interests.read(database, Party.LOTUS)
        ] == calls
        with database.engine.connect() as connection:
            assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []
        earlier = len(before.get("incidents", ()))
        unsent = sum(map(len, incidents.unsent(database).values()))
        assert unsent == earlier  # Failures from before there were incidents raise no alert.

        ledger = Ledger(database)
        wanted = {job_id for _, job_id in interests.read(database, Party.CLIENT)}
        assert wanted == {job.job_id for job in ledger.unfinished()}
        queued, failed = ledger.queue()[0], ledger.failed()[0]
        ledger.retry(failed.job_id)
        for first, deadline in ((queued, 9e9), (failed, 8e9)):
            ledger.hurry(first.job_id, deadline)
            assert ledger.queue()[0].job_id == first.job_id
        claim_run(database, failed.job_id, "worker", None, {}).stop(DeviceError("Xid 79"))
        assert incidents.count(database) == {"post_failed": earlier + 1}
        newest = sa.text("SELECT job_id FROM cuzk_incidents ORDER BY incident_id DESC")
        assert database.read(lambda s: s.scalar(newest)) == failed.job_id


@pytest.mark.parametrize("released", RELEASES[:2], ids=lambda folder: folder.name, indirect=True)
def test_rows_that_a_release_left_in_a_wrong_state_are_put_right(released, tmp_path, database_url):
    engine, tables = released
    jobs, runs, attempts = ({t.name: t for t in tables}[n] for n in ("jobs", "runs", "attempts"))
    with engine.begin() as connection:
        proved = connection.execute(runs.select().filter_by(status="completed")).first()._asdict()
        fresh = runs.insert().values(proved | {"id": 1000, "status": "cancelled"})
        connection.execute(fresh)
        connection.execute(jobs.update().filter_by(id=proved["job_id"]).values(run_id=1000))
        connection.execute(attempts.update().values(status="failed", cause="CancelledError"))
    with closing(Database(tmp_path, database_url)) as database:
        assert Ledger(database).state(proved["job_id"]).proof
        statuses = sa.select(attempts.c.status).filter_by(cause="CancelledError")
        assert database.read(lambda session: set(session.scalars(statuses))) == {"cancelled"}


def test_a_released_jobs_checkpoint_is_pruned_apart_from_its_input(
    released, tmp_path, database_url
):
    with closing(Database(tmp_path, database_url)) as database:
        ledger, store = Ledger(database), ArrayStore(tmp_path)
        job_id = ledger.cancel(ledger.failed()[0].job_id).job_id
        assert len(store.names(job_id)) == 2
        prune(database, store, max_age=3600, budget=0)
        assert len(store.names(job_id)) == 1
        size = sa.text("SELECT stored_bytes FROM jobs WHERE id = :id").params(id=job_id)
        assert database.read(lambda s: s.scalar(size)) == len(store.request(ledger.request(job_id)))


@pytest.mark.parametrize("released", RELEASES[:1], ids=["first"], indirect=True)
def test_one_that_fails_halfway_changes_nothing(released, tmp_path, database_url):
    engine, tables = released
    with engine.begin() as connection:
        connection.execute(sa.text("CREATE TABLE members (in_the_way TEXT)"))
    before = sa.inspect(engine).get_table_names(), contents(engine, tables)
    with pytest.raises(StorageError, match="members"):
        Database(tmp_path, database_url)
    assert (sa.inspect(engine).get_table_names(), contents(engine, tables)) == before
    with engine.begin() as connection:
        connection.execute(sa.text("DROP TABLE members"))
    Database(tmp_path, database_url).close()
