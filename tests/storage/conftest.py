import pytest

from cuzk.storage.ledger.database import Database


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request):
    return None if request.param == "sqlite" else request.getfixturevalue("postgres").new_database()


@pytest.fixture
def database(tmp_path, database_url):
    database = Database(tmp_path, database_url)
    yield database
    database.close()
