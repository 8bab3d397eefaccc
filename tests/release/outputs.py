"""The keys of each command's JSON, as lines of text, from running it in a release's home."""

import io
import json
from contextlib import redirect_stdout

from cuzk.flows import cli

_FREE_FORM = ("provenance", "conditions", "changes", ".*.value")
_SUMMARIES = ("stage", "phase", "day", "label", "partition", "cause", "hour")


def run_json(home, *words):
    with redirect_stdout(io.StringIO()) as shown:
        cli.run([*map(str, words), "--json", "--home", str(home)])
    return json.loads(shown.getvalue())


def _paths(path, value):
    if isinstance(value, list):
        for item in value:
            yield from _paths(f"{path}[]", item)
    elif isinstance(value, dict) and not path.endswith(_FREE_FORM):
        for key, item in value.items():
            inner = f"{path}.{'*' if path.endswith('.settings') else key}"
            yield inner
            yield from _paths(inner, item)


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
        "status": [],
        "status JOB": [jobs["completed"]],
        "cancel": [jobs["queued"]],
        "retry": [jobs["queued"]],
        "prove": [sample, "--direct", "-o", proof],
        "verify": [sample, "--proof", proof],
        "history": [],
        "history JOB": [jobs["completed"]],
        **{f"history --by {summary}": [] for summary in _SUMMARIES},
        "bench": ["wpost-2k", "--direct", "--count", 1],
        "bench --only synthesis": ["wpost-2k", "--count", 1],
        "bench msm": ["--size", 4],
        "ab": ["wpost-2k", "overlap=false", "--count", 1],
        "compare": ["stored", "bench"],
        "report": ["-o", home / "report.html"],
        "a-failure": [],
    }
    lines = set()
    for name, rest in commands.items():
        printed = run_json(home, *name.removesuffix("JOB").split(), *rest)
        assert (sorted(map(str, printed)) == ["error", "status"]) == (name == "a-failure"), printed
        lines.update(_paths(f"{name}: ", printed))
    return sorted(lines)
