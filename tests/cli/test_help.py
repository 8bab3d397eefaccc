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


def test_commands_are_grouped_by_who_needs_them(capsys):
    assert cli.run(["--help"]) == 0
    shown = capsys.readouterr().out
    assert re.search(r"To get started:\n  setup ", shown)
    assert "Commands:" not in shown  # That group has any command that was given no other.
    listed = re.findall(r"^  ([a-z]+)  ", shown, re.MULTILINE)
    assert sorted(listed) == sorted(cli.root_command().commands)


def test_the_defaults_of_settings_are_shown(capsys):
    assert cli.run(["serve", "--help"]) == 0
    shown = " ".join(capsys.readouterr().out.split())
    assert (
        "unix:///PATH. [default: 127.0.0.1:9820]" in shown
        and "threads to use. [default: all]" in shown
    )


@pytest.mark.parametrize("command", ["prove", "history", "bench", "aggregate"])
def test_no_python_types_are_shown(capsys, command):
    assert cli.run([command, "--help"]) == 0
    assert not re.findall(r"<(?:str|path|int|list).*|x>=|<=x|\{[A-Z]", capsys.readouterr().out)
