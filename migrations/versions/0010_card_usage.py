"""What each run took of its cards, and who else was on them."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    for name in ("joules", "throttled_share", "clock_mhz"):
        op.add_column("runs", sa.Column(name, sa.Double))
    op.add_column("runs", sa.Column("neighbours", sa.JSON))
