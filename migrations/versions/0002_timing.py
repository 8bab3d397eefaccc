"""Totals of runs, trials of settings, and the views that docs/sql.md describes."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

INTEGER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")

_RUN = """runs.id AS run_id, runs.job_id, jobs.kind, jobs.circuit, jobs.miner_id,
    jobs.sector_number, runs.label, runs.host, runs.received_at"""
_TOTAL = """totals.seconds, totals.critical_seconds, totals.device_seconds, totals.bytes_moved,
    totals.peak_bytes"""
_JOBS = "JOIN jobs ON jobs.id = runs.job_id"
_TOTALS = f"runs {_JOBS} JOIN totals ON totals.run_id = runs.id WHERE NOT runs.resumed"


def _views(sqlite: bool) -> dict[str, str]:
    def floor(moment: str, unit: int) -> str:
        if sqlite:
            return f"CAST({moment} / {unit} AS INTEGER) * {unit}"
        return f"CAST(floor({moment} / {unit}) AS BIGINT) * {unit}"

    def percentile(p: int) -> str:
        return f"MIN(CASE WHEN 100 * place >= {p} * among THEN seconds END) AS p{p}"

    day = floor("runs.received_at", 86400)
    return {
        "runs": f"""
            SELECT {_RUN}, runs.finished_at, runs.status, runs.direct, runs.resumed, jobs.test_key,
                runs.total_ms / 1000 AS seconds, runs.queue_ms / 1000 AS queue_seconds,
                runs.srs_ms / 1000 AS srs_seconds, runs.synth_ms / 1000 AS synth_seconds,
                runs.gpu_ms / 1000 AS gpu_seconds, runs.cause, runs.error, runs.provenance
            FROM runs {_JOBS}""",
        "tasks": f"""
            SELECT {_RUN}, attempts.stage, attempts.partition AS partition_index, attempts.attempt,
                attempts.status, attempts.started_at, attempts.seconds, attempts.cause,
                attempts.error
            FROM attempts JOIN runs ON runs.id = attempts.run_id {_JOBS}""",
        "phases": f"""
            SELECT {_RUN}, totals.name AS phase, {_TOTAL}
            FROM {_TOTALS} AND totals.level = 'phase'""",
        "stages": f"""
            SELECT {_RUN}, totals.name AS stage, {_TOTAL}
            FROM {_TOTALS} AND totals.level = 'stage'""",
        # The CASE keeps a planner from casting the names of other levels.
        "partitions": f"""
            SELECT {_RUN}, CASE WHEN totals.level = 'partition'
                THEN CAST(totals.name AS INTEGER) END AS partition_index, {_TOTAL}
            FROM {_TOTALS} AND totals.level = 'partition'""",
        "days": f"""
            SELECT day, circuit, COUNT(*) AS proofs, {percentile(50)}, {percentile(90)},
                {percentile(99)}, MAX(seconds) AS longest
            FROM (
                SELECT {day} AS day, jobs.circuit, runs.total_ms / 1000 AS seconds,
                    ROW_NUMBER() OVER (
                        PARTITION BY {day}, jobs.circuit ORDER BY runs.total_ms) AS place,
                    COUNT(*) OVER (PARTITION BY {day}, jobs.circuit) AS among
                FROM runs {_JOBS} WHERE runs.status = 'completed' AND NOT runs.resumed
            ) AS ranked GROUP BY day, circuit""",
        "hours": f"""
            SELECT {floor("runs.finished_at", 3600)} AS hour, jobs.kind, jobs.circuit, runs.host,
                COUNT(*) AS proofs
            FROM runs {_JOBS} WHERE runs.status = 'completed' GROUP BY 1, 2, 3, 4""",
    }


def upgrade() -> None:
    op.create_table(
        "totals",
        sa.Column("level", sa.Text(), nullable=False),
        sa.Column("run_id", INTEGER, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("seconds", sa.Double(), nullable=False),
        sa.Column("critical_seconds", sa.Double(), nullable=False),
        sa.Column("device_seconds", sa.Double(), nullable=False),
        sa.Column("bytes_moved", INTEGER, nullable=False),
        sa.Column("peak_bytes", INTEGER, nullable=False),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_totals_run_id"),
        sa.PrimaryKeyConstraint("level", "run_id", "name", name="pk_totals"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "trials",
        sa.Column("id", INTEGER, nullable=False),
        sa.Column("label", sa.Text(), nullable=False),
        sa.Column("circuit", sa.Text(), nullable=False),
        sa.Column("conditions", sa.JSON(), nullable=False),
        sa.Column("sitting", sa.Text(), nullable=False),
        sa.Column("changes", sa.JSON(), nullable=False),
        sa.Column("started_at", sa.Double(), nullable=False),
        sa.Column("seconds", sa.Double(), nullable=False),
        sa.Column("phases", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_trials"),
    )
    op.create_index("ix_trials_label", "trials", ["label"])
    op.create_index("ix_jobs_sector_number", "jobs", ["sector_number"])
    for name, query in _views(op.get_bind().dialect.name == "sqlite").items():
        op.execute(f"CREATE VIEW cuzk_{name} AS {query}")
