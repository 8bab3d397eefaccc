"""Incidents, deadlines, and the members of batches."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

INTEGER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.add_column("runs", sa.Column("deadline", sa.Double))
    op.create_index("ix_runs_finished_at", "runs", ["finished_at"])
    op.create_table(
        "incidents",
        sa.Column("id", INTEGER, primary_key=True),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("subject", sa.Text, nullable=False),
        sa.Column("message", sa.Text, nullable=False),
        sa.Column("job_id", sa.Text),
        sa.Column("host", sa.Text, nullable=False),
        sa.Column("at", sa.Double, nullable=False),
        sa.Column("notified", sa.Boolean, nullable=False),
        sa.Column("emitted", sa.Boolean, nullable=False),
    )
    op.create_index("ix_incidents_kind_subject_at", "incidents", ["kind", "subject", "at"])
    for column in ("at", "notified", "emitted"):
        op.create_index(f"ix_incidents_{column}", "incidents", [column])
    op.execute(
        "CREATE VIEW cuzk_incidents AS SELECT id AS incident_id, at AS occurred_at, kind, "
        "subject, message, job_id, host, notified FROM incidents"
    )
    op.create_table(
        "members",
        sa.Column("label", sa.Text, primary_key=True),
        sa.Column("source", sa.Text, primary_key=True),
        sa.Column("job_id", sa.Text),
        sa.Column("error", sa.Text),
    )
