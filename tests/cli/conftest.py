import json

import pytest

from cuzk import cli
from tests.service.conftest import _browser, _running_service, make_home, served, ui  # noqa: F401


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUZK_HOME", str(tmp_path / "home"))

    def run_command(*words):
        code = cli.run([*map(str, words), "--json"])
        printed = capsys.readouterr()
        run_command.notes = printed.err
        return code, json.loads(printed.out)

    return run_command
