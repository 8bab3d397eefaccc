"""What aggregating a finished job takes: its chain data, and an aggregate's partition proofs."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

INTEGER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.add_column("proofs", sa.Column("partition_proofs", sa.LargeBinary))
    op.create_table(
        "sectors",
        sa.Column("job_id", sa.Text, primary_key=True),
        sa.Column("registered_proof", INTEGER, nullable=False),
        sa.Column("comm_r", sa.Text, nullable=False),
        sa.Column("comm_d", sa.Text, nullable=False),
        sa.Column("ticket", sa.Text, nullable=False),
        sa.Column("seed", sa.Text, nullable=False),
        sa.Column("aggregate_id", sa.Text),
        sa.Column("settled", sa.Boolean, nullable=False),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name="fk_sectors_job_id"),
    )
    op.create_index("ix_sectors_settled", "sectors", ["settled"])
