"""A benchmark: pytest -m long -s tests/history/test_scale.py

It fills each database with 31,488 simulated sectors, a million tasks, and times the queries over
all of it. These are seconds, the best of three on two idle AMD EPYC cores:

                                                 SQLite 3.40   PostgreSQL 15
    The slowest of the manual's queries          0.47          0.30
    cuzk history, after start-up                 0.24          0.39
    cuzk history --by stage                      0.40          0.54
    cuzk history --by phase                      0.74          0.96
    cuzk compare, with 15,616 proofs a side      0.80          1.08
"""

import time
from functools import partial

import pytest
from sqlalchemy import text

from cuzk.errors import DeviceError
from cuzk.storage.history.regressions import recent_regressions
from cuzk.storage.ledger.models import Base
from tests.history.documented import QUERIES, ask
from tests.history.simulation import START, record, seeded

SEED_RUNS, DOUBLINGS = 246, 7
"""31,488 sectors of 32 tasks."""
TABLES = {
    "jobs": {"id": "job", "run_id": "runs", "created_at": "time"},
    "runs": {"id": "runs", "job_id": "job", "received_at": "time", "finished_at": "time"},
    "attempts": {"id": "attempts", "run_id": "runs", "started_at": "time"},
    "phases": {"id": "phases", "attempt_id": "attempts", "started": "time"},
    "totals": {"run_id": "runs"},
    "proofs": {"run_id": "runs"},
}


def double(session, turn):
    """Appends a copy of the whole history, later in time and a little different in its times."""
    shifts = {
        name: session.scalar(text(f"SELECT MAX(id) FROM {name}"))
        for name in ("runs", "attempts", "phases")
    } | {"time": 60 * SEED_RUNS << turn}
    for table, moved in TABLES.items():

        def value(name, moved=moved):
            if moved.get(name) == "job":
                return f"'{turn}' || {name}"
            if name in ("seconds", "total_ms"):
                return f"{name} * {1 + 1e-5 * 2**turn}"
            return f'"{name}" + {shifts[moved[name]]}' if name in moved else f'"{name}"'

        names = [column.name for column in Base.metadata.tables[table].columns]
        quoted, values = ", ".join(f'"{name}"' for name in names), ", ".join(map(value, names))
        session.execute(text(f"INSERT INTO {table} ({quoted}) SELECT {values} FROM {table}"))


def best_of_three(action):
    times = []
    for _ in range(3):
        clock, cpu = time.perf_counter(), time.process_time()
        assert len(action())
        times.append((time.perf_counter() - clock, time.process_time() - cpu))
    return tuple(map(min, zip(*times, strict=True)))


def fill(database):
    rng = seeded(0)
    record(database, rng, 122, label="old")
    record(database, rng, 122, START + 60 * 122, label="new", provenance={"host": "beta"})
    record(database, rng, 2, START + 60 * 244, error=DeviceError("a fault"))
    for turn in range(DOUBLINGS):
        database.write(partial(double, turn=turn))
    if not database.sqlite:  # As autovacuum would have, over the weeks.
        with database.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as link:
            link.execute(text("VACUUM ANALYZE"))


@pytest.mark.long
def test_queries_over_a_million_tasks(either_ledger, cuzk, capsys, tmp_path):
    database = either_ledger
    fill(database)
    assert ask(database, "SELECT COUNT(*) AS n FROM cuzk_tasks")[0]["n"] >= 1_000_000

    actions = {title: partial(ask, database, query) for title, query in QUERIES.items()}
    commands = [
        "history",
        "history --miner 1000 --sector 1",
        "history --label old --status completed",
        *(
            f"history --by {by}"
            for by in ("stage", "phase", "day", "label", "partition", "cause", "hour")
        ),
        "compare old new",
        "summary",
        f"report -o {tmp_path / 'report.html'}",
    ]
    actions |= {line: partial(cuzk, *line.split(), "--json") for line in commands}
    end = START + (60 * SEED_RUNS << DOUBLINGS)
    actions["check-regressions"] = lambda: [recent_regressions(database, end, 3600, 0.1)]
    for title, action in actions.items():
        seconds, cpu_seconds = best_of_three(action)
        with capsys.disabled():
            print(f"\n{title:42} {seconds:6.3f} s, {cpu_seconds:6.3f} CPU-s here", end="")
