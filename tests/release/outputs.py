"""The keys of each command's JSON, as lines of text, from running it in a release's home."""

import csv
import io
import json
import os
from contextlib import redirect_stdout
from unittest.mock import patch

from cuzk import cli
from cuzk.engine.measuring import tuning
from cuzk.notifier import Notifier

_FREE_FORM = ("provenance", "conditions", "changes", ".*.value", "steps", "tuning")
_SUMMARIES = ("stage", "phase", "day", "label", "partition", "cause", "hour", "miner")


def _printed(home, *words):
    with redirect_stdout(io.StringIO()) as shown:
        cli.run([*map(str, words), "--home", str(home)])
    return shown.getvalue()


def run_json(home, *words):
    return json.loads(_printed(home, *words, "--json"))


def tiny_tuning():
    choices = tuning.CHOICES | {"window_bits": range(4, 6)}
    return patch.multiple(tuning, SMALL_ROOM=tuning.SMALL_ROOM._replace(bits=6), CHOICES=choices)


def _paths(path, value):
    if isinstance(value, list):
        for item in value:
            yield from _paths(f"{path}[]", item)
    elif isinstance(value, dict) and not path.endswith(_FREE_FORM):
        for key, item in value.items():
            inner = f"{path}.{'*' if path.endswith('.settings') else key}"
            yield inner
            yield from _paths(inner, item)


def _keys(home, commands):
    lines = set()
    for name, rest in commands.items():
        printed = run_json(home, *name.removesuffix("JOB").split(), *rest)
        assert (sorted(map(str, printed)) == ["error", "status"]) == (name == "a-failure"), printed
        lines.update(_paths(f"{name}: ", printed))
    return lines


def _columns(home, job):
    for name in "history", "history JOB", *(f"history --by {each}" for each in _SUMMARIES):
        table = _printed(home, *name.replace("JOB", job).split(), "--csv")
        heading = next(csv.reader(io.StringIO(table)))
        yield from (f"{name} --csv: {place} {column}" for place, column in enumerate(heading))


def outputs(home):
    """The home must have its key. This adds jobs to it."""
    jobs = {job["status"]: job["job_id"] for job in run_json(home, "history")}
    sample, proof = home / "sample.json", home / "proof"
    commands = {
        "config": [],
        "doctor": ["--no-forecast"],
        "circuit": ["wpost-2k"],
        "params list": [],
        "sample": ["wpost-2k", "--seed", 99, "-o", sample],
        "synth": [sample],
        "submit": [sample],
        "submit --each": [sample, home / "missing.json", "--label", "batch"],
        "status": [],
        "status JOB": [jobs["completed"]],
        "status --label": ["batch"],
        "cancel --label": ["batch"],
        "retry --label": ["batch"],
        "cancel": [jobs["queued"]],
        "retry": [jobs["queued"]],
        "prove": [sample, "--direct", "-o", proof],
        "verify": [sample, "--proof", proof],
        "history": [],
        "history JOB": [jobs["completed"]],
        **{f"history --by {summary}": [] for summary in _SUMMARIES},
        "incidents": [],
        "shadow": [],
        "summary": ["--since", "2020-01-01"],
        "bench": ["wpost-2k", "--direct", "--count", 1],
        "bench --only synthesis": ["wpost-2k", "--count", 1],
        "bench msm": ["--size", 4],
        "ab": ["wpost-2k", "overlap=false", "--count", 1],
        "compare": ["stored", "bench"],
        "report": ["-o", home / "report.html"],
        "doctor --bundle": [home / "bundle.tar.gz", "--no-forecast"],
        "backup": [home / "saved"],
        "restore": [home / "saved", "--replace"],
        "a-failure": [],
    }
    return sorted({*_keys(home, commands), *_columns(home, jobs["completed"])})


def slow_outputs(home):
    """The home must have its keys. This replaces one of them."""
    (empty := home / "empty").touch()
    commands = {
        "aggregate": ["--label", "sealed"],
        "synth --type wpost": [empty, empty],
        "params generate": ["wpost-2k", "--derived"],
        "params derive": ["wpost-2k"],
        "params check": ["wpost-2k", "srs"],
        "tune": [],
        "notify": [],
        "doctor": [],
        "setup": ["--sector-size", "2KiB", "--kinds", "wpost", "--yes"],
    }
    with (
        tiny_tuning(),
        patch.dict(os.environ, CUZK_NOTIFY="json://alerts.example"),
        patch.object(Notifier, "send", return_value={}),
    ):
        return sorted(_keys(home, commands))
