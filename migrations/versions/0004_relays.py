"""Requests that went to another prover, and the calls of a Lotus miner."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

INTEGER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "relays",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("role", sa.Text, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("request_id", sa.Text, nullable=False),
        sa.Column("job_id", sa.Text, nullable=False),
        sa.Column("received_at", sa.Double, nullable=False),
        sa.Column("ours", sa.Text, nullable=False),
        sa.Column("ours_ms", sa.Double),
        sa.Column("ours_error", sa.Text),
        sa.Column("theirs", sa.Text, nullable=False),
        sa.Column("theirs_ms", sa.Double),
        sa.Column("theirs_error", sa.Text),
        sa.Column("their_proof", sa.LargeBinary),
    )
    op.create_index("ix_relays_job_id", "relays", ["job_id"])
    op.create_index("ix_relays_received_at", "relays", ["received_at"])
    op.create_table(
        "lotus_calls",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("miner_id", INTEGER, nullable=False),
        sa.Column("sector_number", INTEGER, nullable=False),
        sa.Column("received_at", sa.Double, nullable=False),
        sa.Column("job_id", sa.Text),
        sa.Column("error", sa.Text),
    )
