"""Jobs, runs, attempts, phases, partial results, proofs and workers."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

INTEGER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "jobs",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("circuit", sa.Text()),
        sa.Column("miner_id", INTEGER),
        sa.Column("sector_number", INTEGER),
        sa.Column("partitions", INTEGER, nullable=False),
        sa.Column("key_digest", sa.Text()),
        sa.Column("test_key", sa.Boolean(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("run_id", INTEGER),
        sa.Column("request", sa.Text()),
        sa.Column("stored_bytes", INTEGER, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_jobs"),
    )
    op.create_index("ix_jobs_run_id", "jobs", ["run_id"])
    op.create_index("ix_jobs_stored_bytes", "jobs", ["stored_bytes"])
    op.create_table(
        "workers",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("host", sa.Text(), nullable=False),
        sa.Column("pid", INTEGER, nullable=False),
        sa.Column("lease_expires", sa.Double(), nullable=False),
        sa.Column("offer", sa.JSON()),
        sa.PrimaryKeyConstraint("id", name="pk_workers"),
    )
    op.create_table(
        "runs",
        sa.Column("id", INTEGER, nullable=False),
        sa.Column("job_id", sa.Text(), nullable=False),
        sa.Column("direct", sa.Boolean(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("label", sa.Text()),
        sa.Column("priority", INTEGER),
        sa.Column("resumed", sa.Boolean(), nullable=False),
        sa.Column("crashes", INTEGER, nullable=False),
        sa.Column("redone", INTEGER, nullable=False),
        sa.Column("cancelling", sa.Boolean(), nullable=False),
        sa.Column("flow_run_id", sa.Text()),
        sa.Column("dispatched_at", sa.Double()),
        sa.Column("worker_id", sa.Text()),
        sa.Column("host", sa.Text()),
        sa.Column("provenance", sa.JSON()),
        sa.Column("received_at", sa.Double(), nullable=False),
        sa.Column("queued_at", sa.Double(), nullable=False),
        sa.Column("started_at", sa.Double()),
        sa.Column("finished_at", sa.Double()),
        sa.Column("total_ms", sa.Double()),
        sa.Column("queue_ms", sa.Double()),
        sa.Column("srs_ms", sa.Double()),
        sa.Column("synth_ms", sa.Double()),
        sa.Column("gpu_ms", sa.Double()),
        sa.Column("cause", sa.Text()),
        sa.Column("error", sa.Text()),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name="fk_runs_job_id"),
        sa.PrimaryKeyConstraint("id", name="pk_runs"),
    )
    op.create_index("ix_runs_dispatched_at", "runs", ["dispatched_at"])
    op.create_index("ix_runs_job_id", "runs", ["job_id"])
    op.create_index("ix_runs_label_received_at", "runs", ["label", "received_at"])
    op.create_index("ix_runs_received_at", "runs", ["received_at"])
    op.create_index("ix_runs_status", "runs", ["status"])
    op.create_table(
        "attempts",
        sa.Column("id", INTEGER, nullable=False),
        sa.Column("run_id", INTEGER, nullable=False),
        sa.Column("stage", sa.Text(), nullable=False),
        sa.Column("partition", INTEGER),
        sa.Column("attempt", INTEGER, nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("started_at", sa.Double(), nullable=False),
        sa.Column("seconds", sa.Double()),
        sa.Column("cause", sa.Text()),
        sa.Column("error", sa.Text()),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_attempts_run_id"),
        sa.PrimaryKeyConstraint("id", name="pk_attempts"),
    )
    op.create_index("ix_attempts_run_id", "attempts", ["run_id"])
    op.create_table(
        "proofs",
        sa.Column("run_id", INTEGER, nullable=False),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sa.Column("test_key", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_proofs_run_id"),
        sa.PrimaryKeyConstraint("run_id", name="pk_proofs"),
    )
    op.create_table(
        "partial_results",
        sa.Column("attempt_id", INTEGER, nullable=False),
        sa.Column("job_id", sa.Text(), nullable=False),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(
            ["attempt_id"], ["attempts.id"], name="fk_partial_results_attempt_id"
        ),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name="fk_partial_results_job_id"),
        sa.PrimaryKeyConstraint("attempt_id", name="pk_partial_results"),
    )
    op.create_index("ix_partial_results_job_id", "partial_results", ["job_id"])
    op.create_table(
        "phases",
        sa.Column("id", INTEGER, nullable=False),
        sa.Column("attempt_id", INTEGER, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("started", sa.Double(), nullable=False),
        sa.Column("seconds", sa.Double(), nullable=False),
        sa.Column("partition", INTEGER),
        sa.Column("device", sa.Text()),
        sa.Column("device_seconds", sa.Double()),
        sa.Column("bytes_moved", INTEGER, nullable=False),
        sa.Column("peak_bytes", INTEGER, nullable=False),
        sa.Column("behind", sa.Text()),
        sa.ForeignKeyConstraint(["attempt_id"], ["attempts.id"], name="fk_phases_attempt_id"),
        sa.PrimaryKeyConstraint("id", name="pk_phases"),
    )
    op.create_index("ix_phases_attempt_id", "phases", ["attempt_id"])
