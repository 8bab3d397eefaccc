import json
from contextlib import closing

import pytest

from cuzk.cli import run
from cuzk.storage.ledger.database import Database


@pytest.fixture
def ledger(tmp_path, monkeypatch):
    """An empty SQLite ledger, which commands use too."""
    monkeypatch.setenv("CUZK_HOME", str(tmp_path))
    monkeypatch.delenv("CUZK_DATABASE_URL", raising=False)
    with closing(Database(tmp_path)) as database:
        yield database


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def either_ledger(request, ledger, tmp_path, monkeypatch):
    if request.param == "sqlite":
        yield ledger
        return
    url = request.getfixturevalue("postgres").new_database()
    monkeypatch.setenv("CUZK_DATABASE_URL", url)
    with closing(Database(tmp_path, url)) as database:
        yield database


@pytest.fixture
def cuzk(capsys):
    """Runs a command. Returns its JSON or its text, or its complaint if it exits 2."""

    def invoke(*words, code=0):
        capsys.readouterr()
        found = run([str(word) for word in words])
        out, err = capsys.readouterr()
        assert found == code, out + err
        return err if code == 2 else json.loads(out) if "--json" in words else out

    return invoke
