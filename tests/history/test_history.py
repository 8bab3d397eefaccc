import csv
import io
import math

import pytest

from cuzk.errors import DeviceError, InputError
from cuzk.pipeline import Stage, Task
from cuzk.storage.ledger.ledger import Ledger
from cuzk.storage.ledger.records import JobFacts
from cuzk.storage.ledger.runs import claim_run
from tests.history.documented import QUERIES, ask
from tests.history.simulation import PROVENANCE, SECONDS, START, record, sector, seeded

DAY = 86400
AWKWARD = [
    '=HYPERLINK("x","y")',
    "+1",
    "-1",
    " @SUM(A1)",
    "a;=1+1",
    "'; DROP TABLE runs; --",
    "100% _ \\ [bold]x[/] :smile: Ünï",
    "two\nlines\r\x1b[2J\t=1",
]


@pytest.fixture
def jobs(either_ledger):
    """Job ids, newest first, by what sets them apart. START is 02:40 on 2 February 2026, UTC."""
    rng, database = seeded(0), either_ledger
    snap = {"kind": "snap", "circuit": "snap-32g", "miner_id": 2000, "sector_number": 77}
    found = {
        "old": record(database, rng, 22, label="old"),
        "new": record(
            database, rng, 4, START + DAY, "new", provenance={"host": "beta"}, slow={"ntt": 2}
        ),
        "snap": record(database, rng, 1, START + 2 * DAY, facts=snap),
        "failed": record(database, rng, 2, START + 3 * DAY, error=DeviceError("a fault")),
        "refused": record(database, rng, 1, START + 4 * DAY, error=InputError("a bad input")),
    }
    return {name: ids[::-1] for name, ids in found.items()}


def test_filters(jobs, cuzk):
    def listed(*filters):
        return [job["job_id"] for job in cuzk("history", *filters, "--json")]

    assert listed() == [job for ids in reversed(jobs.values()) for job in ids]
    assert listed("--label", "new") == listed("--host", "beta") == jobs["new"]
    for only_snap in (
        ("--kind", "snap"),
        ("--miner", "f02000"),
        ("--sector", 77),
        ("--circuit", "snap-32g"),
    ):
        assert listed(*only_snap) == jobs["snap"]
    assert listed("--status", "failed") == jobs["refused"] + jobs["failed"]
    assert listed("--since", "2026-02-03T02:40Z", "--until", "2026-02-04T02:40Z") == jobs["new"]
    assert listed("--label", "old", "--sector", 0) == jobs["old"][-1:]
    assert listed("--limit", 1) == jobs["refused"]
    assert listed("--label", "o%") == listed("--until", "36500d") == []


def test_summaries_agree_with_the_views(jobs, cuzk, either_ledger):
    def by(what, *more):
        return cuzk("history", "--by", what, *more, "--json")

    def view(query):
        return ask(either_ledger, query)

    for part in "phase", "stage":
        rows = by(part, "--circuit", "porep-32g")
        expected = set(SECONDS) if part == "phase" else set(Stage) - {Stage.AGGREGATE}
        assert {row[part] for row in rows} >= expected
        for row in (row for row in rows if row[part] != "other"):
            where = f"circuit = 'porep-32g' AND {part} = '{row[part]}'"
            times = sorted(r["seconds"] for r in view(f"SELECT * FROM cuzk_{part}s WHERE {where}"))
            assert row["proofs"] == len(times) == 26
            expected = [times[math.ceil(p * 26) - 1] for p in (0.5, 0.9, 0.99)]
            assert [row["p50"], row["p90"], row["p99"]] == pytest.approx(expected, abs=2e-6)

    days = by("day")
    assert [(d["day"], d["proofs"]) for d in days] == [
        ("2026-02-02", 22),
        ("2026-02-03", 4),
        ("2026-02-04", 1),
    ]
    for day, seen in zip(days, view("SELECT * FROM cuzk_days ORDER BY day"), strict=True):
        for name in "p50", "p90", "p99", "longest":
            assert day[name] == pytest.approx(seen[name])

    hours = [(row["hour"][8:13], row["proofs"]) for row in by("hour")]
    assert hours == [("02T02", 20), ("02T03", 2), ("03T02", 4), ("04T02", 1)]
    assert [row["sectors"] for row in view(QUERIES["Sectors an hour"])] == [20, 2, 4, 1]

    slowest = [(row["job_id"], row["partition"]) for row in by("partition")]
    assert slowest == [
        (r["job_id"], r["partition_index"]) for r in view(QUERIES["Slowest partitions"])
    ]
    assert {row["job_id"] for row in by("partition", "--label", "new", "--limit", 99)} == set(
        jobs["new"]
    )

    assert [(row["label"], row["proofs"]) for row in by("label")] == [
        (None, 1),
        ("new", 4),
        ("old", 22),
    ]
    causes = [(row["cause"], row["runs"], row["last_error"]) for row in by("cause")]
    assert causes == [("DeviceError", 2, "a fault"), ("InputError", 1, "a bad input")]
    assert all(view(query) for query in QUERIES.values())


def test_a_job_is_found_under_each_label_that_it_had(ledger, cuzk):
    same = {"content_digest": "same"}
    for label in "first", "first", "second":
        [job] = record(ledger, seeded(0), label=label, facts=same)
    assert [row["job_id"] for row in cuzk("history", "--label", "first", "--json")] == [job]
    assert len(cuzk("history", "--json")) == 1
    assert len(cuzk("history", "--runs", "--json")) == 3


def test_a_resumed_run_is_counted_but_not_timed(ledger, cuzk):
    facts = JobFacts(content_digest="x", kind="porep", circuit="porep-32g", partitions=10)
    phases, _ = sector(seeded(0))
    Ledger(ledger).enqueue(facts, ("input", 1), label="resumed")
    for last in False, True:
        run = claim_run(ledger, facts.job_id, "worker", "flow", PROVENANCE)
        run.succeed(run.start(Task(Stage.SYNTHESIS, int(last)), START), 1.0, phases, b"result")
        if last:
            run.complete(run.start(Task(Stage.ASSEMBLE), START), 1.0, [], bytes(1920))
        else:
            run.stop(DeviceError("a fault"))
    assert cuzk("history", "--by", "phase", "--json") == []
    assert ask(ledger, "SELECT * FROM cuzk_phases") == []
    assert [row["proofs"] for row in cuzk("history", "--by", "hour", "--json")] == [1]


def test_text_stays_text(either_ledger, cuzk):
    for n, text in enumerate(AWKWARD):
        record(either_ledger, seeded(n), label=text, error=DeviceError(text), partitions=1)
    for text in AWKWARD:
        [job] = cuzk("history", f"--label={text}", "--json")
        assert job["label"] == job["error"] == text
    rows = list(csv.DictReader(io.StringIO(cuzk("history", "--csv"))))[::-1]
    assert (
        [row["error"] for row in rows]
        == [row["label"] for row in rows]
        == [
            '\'=HYPERLINK("x","y")',
            "'+1",
            "'-1",
            "' @SUM(A1)",
            "a;'=1+1",
            *AWKWARD[5:7],
            "two\nlines\\r\\x1b[2J\\t=1",
        ]
    )
    shown = cuzk("history")
    assert AWKWARD[6] in shown and "\x1b" not in shown
    assert len(shown.splitlines()) == 1 + len(AWKWARD)


@pytest.mark.parametrize("by", ["stage", "phase", "day", "label", "partition", "cause", "hour"])
def test_every_summary_has_every_form(ledger, cuzk, by):
    heading = cuzk("history", "--by", by, "--csv")
    assert cuzk("history", "--by", by, "--json") == []
    record(ledger, seeded(0))
    record(ledger, seeded(0), error=DeviceError("a fault"))
    rows, text = cuzk("history", "--by", by, "--json"), cuzk("history", "--by", by, "--csv")
    assert text.startswith(heading)
    assert [set(row) for row in csv.DictReader(io.StringIO(text))] == [set(row) for row in rows]
    assert len(cuzk("history", "--by", by).splitlines()) == 1 + len(rows) > 1


@pytest.mark.parametrize(
    "line, complaint",
    [
        ("history --since yesterday", "is no time"),
        ("history --since 2026", "is no time"),
        ("history --status done", "is no status"),
        ("history --kind seal2", "seal2"),
        ("history --miner 18446744073709551615", "as large as"),
        ("history --by colour", "colour"),
        ("history --csv --json", "one of"),
        ("history abc --label x", "leave out"),
        ("compare old none", "label 'none'"),
        ("compare old snap", "share no circuit"),
        ("compare old old --threshold nan", "percentage"),
        ("compare old old --threshold=-1", "percentage"),
        ("report -o /no/such/folder/page.html", "cannot write"),
        ("report ffff", "no job"),
    ],
)
def test_bad_questions_are_named(ledger, cuzk, line, complaint):
    record(ledger, seeded(0), label="old", partitions=1)
    record(ledger, seeded(0), label="snap", partitions=1, facts={"circuit": "snap-32g"})
    assert complaint in cuzk(*line.split(), code=2)


def test_compare_names_the_phase_and_the_setting(either_ledger, cuzk):
    rng, changed = seeded(1), {"kernels": "bbbb", "settings": {"threads": 1}}
    record(either_ledger, rng, 5, label="before")
    record(either_ledger, rng, 5, label="after", provenance=changed, slow={"msm_h": 1.5})
    record(either_ledger, rng, 2, label="brief", slow={"msm_h": 5})
    record(either_ledger, rng, 3, label="before", error=DeviceError("a fault"), slow={"msm_h": 9})

    result = cuzk("compare", "before", "after", "--json", code=1)
    [found] = result["circuits"]
    assert (result["verdict"], found["causes"], found["runs"]) == (
        "slower",
        ["msm_h"],
        {"a": 5, "b": 5},
    )
    assert found["change"]["low"] < 10 * SECONDS["msm_h"] / 2 < found["change"]["high"]
    assert found["provenance"] == {
        "kernels": {"a": ["aaaa"], "b": ["bbbb"]},
        "settings.threads": {"a": [2], "b": [1]},
    }
    text = cuzk("compare", "before", "after", code=1)
    assert "On the critical path: msm_h" in text and "settings.threads: 2 -> 1" in text
    assert "B is faster" in cuzk("compare", "after", "before")
    assert "No change beyond" in cuzk("compare", "before", "after", "--threshold", "50%")
    assert "Too few runs" in cuzk("compare", "before", "brief")
