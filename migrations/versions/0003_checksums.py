"""A checksum beside each proof."""

import zlib

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

INTEGER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.add_column("proofs", sa.Column("crc32", INTEGER, nullable=False, server_default="0"))
    ledger, fill = op.get_bind(), sa.text("UPDATE proofs SET crc32 = :crc WHERE run_id = :run")
    for run_id, data in ledger.execute(sa.text("SELECT run_id, data FROM proofs")).all():
        ledger.execute(fill, {"crc": zlib.crc32(data), "run": run_id})
