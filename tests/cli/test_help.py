"""What --help shows, and what it and `status` leave unimported so as to be quick."""

import re
import subprocess
import sys

import pytest

from cuzk import cli

HEAVY = {"prefect", "numpy", "zarr", "grpc", "httpx", "alembic", "cupy", "matplotlib"}


@pytest.mark.parametrize(
    ("command", "titles"),
    [
        ("prove", ["Arguments", "Options", "Request", "Keys", "Engine", "General"]),
        ("params generate", ["Arguments", "Options", "Keys", "Engine", "General"]),
        ("worker", ["Service", "Keys", "Engine", "General"]),
    ],
)
def test_a_commands_own_options_come_first(capsys, command, titles):
    assert cli.run([*command.split(), "--help"]) == 0
    assert re.findall(r"^(\w+):$", capsys.readouterr().out, re.MULTILINE) == titles


@pytest.mark.parametrize(
    ("word", "also"), [("--help", {"rich", "sqlalchemy", "pydantic"}), ("status", set())]
)
def test_quick_commands_import_nothing_heavy(make_home, word, also):
    home = make_home()
    home.run("status")  # The ledger is made.
    command = [sys.executable, "-X", "importtime", "-m", "cuzk", word]
    ended = subprocess.run(command, env=home.environment, capture_output=True, text=True)
    imported = set(re.findall(r"\| +(\w+)$", ended.stderr, re.MULTILINE))
    assert ended.returncode == 0 and "typer" in imported and not imported & (HEAVY | also)
