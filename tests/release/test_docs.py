"""The manual's examples: run where that is cheap, and otherwise parsed."""

import re
import shlex
import textwrap
from pathlib import Path

import pytest

from cuzk import cli
from cuzk.settings import load_settings
from tests.release.surface import programs

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, *languages):
    found = re.findall(r"^ *```(\w*)\n(.*?)^ *```$", page.read_text(), re.DOTALL | re.MULTILINE)
    return [textwrap.dedent(text) for language, text in found if language in languages]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text().lower(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings}


def commands(page):
    """The words of each command, without variables before it or a pipe after it."""
    for block in blocks(page, "sh", "bash", "console"):
        for line in re.split(r"\n|&&", block.replace("\\\n", " ")):
            bare = re.sub(r"^\s*(\$ )?(\w+=\S*\s+)*(\S*\.venv/bin/)?|\s[|>&](\s.*)?$", "", line)
            if re.match(r"(cuzk|cuzk-bench|make)\s", bare):
                yield shlex.split(bare, comments=True)


def parse(command, words):
    """Raises a usage error as the command would, and runs nothing."""
    if inner := getattr(command, "commands", {}).get(words[0] if words else None):
        parse(inner, words[1:])
    elif not {"--help", "-h"} & set(words):
        assert not getattr(command, "commands", None) or words[0].startswith("-"), words
        command.make_context("cuzk", words)


@each_page
def test_commands_and_their_options_exist(page):
    known, makefile = programs(), (ROOT / "Makefile").read_text()
    for program, *words in commands(page):
        if program == "make":
            targets = [word for word in words if re.fullmatch("[a-z][a-z-]*", word)]
            assert all(f"\n{target}:" in makefile for target in targets), words
        elif program == "cuzk":
            parse(known[program], cli.command_words(words, known[program]))
        else:
            parse(known[program], words)


@each_page
def test_configuration_files_load(page, tmp_path):
    for block in blocks(page, "toml"):
        if not block.startswith("[Cuzk]"):  # That one is Curio's.
            (tmp_path / "cuzk.toml").write_text(block)
            assert not load_settings({}, tmp_path / "cuzk.toml").ignored


@each_page
def test_links_and_named_files_lead_somewhere(page):
    text = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    for target, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)", text):
        linked = page.parent / (target or page.name)
        assert linked.exists() and (not anchor or anchor in anchors(linked)), (target, anchor)
    for path in re.findall(r"`((?:tests|cuzk|flows|tasks|storage)/[\w/]+\.py)", text):
        assert (ROOT / path).exists(), path


def test_the_readme_leads_to_every_page():
    assert [p for p in PAGES[1:] if f"({p.relative_to(ROOT)})" not in PAGES[0].read_text()] == []


def test_the_circuits_page_runs():
    names = {}
    for block in blocks(ROOT / "docs/contribute/circuits.md", "python"):
        exec(block, names)
    assert names["synthesizer"].circuit.constraints == 3000


@pytest.mark.slow
def test_the_python_page_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in blocks(ROOT / "docs/start/python.md", "python"):
        exec(block, names)
    assert names["proof"].circuit == "wpost-2k" and names["proof"].timings_ms["gpu"] > 0


@pytest.mark.slow
def test_the_page_of_a_first_proof_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUZK_HOME", str(tmp_path / "home"))
    for _, *words in commands(ROOT / "docs/start/first-proof.md"):
        assert cli.run(words) == 0, words
    assert "The proof is valid." in capsys.readouterr().out
