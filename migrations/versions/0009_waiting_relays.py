"""The worker whose shadow has yet to compare a call, so that a killed one leaves a known gap."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.add_column("relays", sa.Column("worker_id", sa.Text))
