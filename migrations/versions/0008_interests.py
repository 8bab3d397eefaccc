"""Interests in jobs, which replace the table of Lotus's calls, and what their rules need."""

import json
import math
from contextlib import suppress

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"

INTEGER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    _add_interests()
    _count_checkpoints()
    op.add_column("runs", sa.Column("job_timings", sa.JSON(none_as_null=True)))
    # Release 0.1.0 recorded a cancelled task as a failed one.
    op.execute(
        "UPDATE attempts SET status = 'cancelled' "
        "WHERE status = 'failed' AND cause = 'CancelledError'"
    )
    # A job whose second proof was cancelled gets its first one back.
    proved = "FROM runs WHERE runs.job_id = jobs.id AND runs.status = 'completed'"
    op.execute(
        f"UPDATE jobs SET run_id = (SELECT max(runs.id) {proved}) "
        "WHERE run_id IN (SELECT id FROM runs WHERE status = 'cancelled') "
        f"AND EXISTS (SELECT 1 {proved})"
    )


def _add_interests() -> None:
    interests = op.create_table(
        "interests",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("party", sa.Text, nullable=False),
        sa.Column("owner", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("details", sa.JSON, nullable=False),
        sa.Column("job_id", sa.Text),
        sa.Column("wants", sa.Boolean, nullable=False),
        sa.Column("told_run_id", INTEGER),
        sa.Column("added_at", sa.Double, nullable=False),
    )
    op.create_index("ix_interests_job_id", "interests", ["job_id"])
    op.create_index("ix_interests_party_owner_name", "interests", ["party", "owner", "name"])

    # Nothing says who submitted an unfinished job, so each is taken to have a client.
    op.execute(
        "INSERT INTO interests (id, party, owner, name, details, job_id, wants, added_at) "
        "SELECT 'client ' || jobs.id, 'client', '', '', '{}', jobs.id, NOT runs.cancelling, "
        "runs.received_at FROM runs JOIN jobs ON jobs.run_id = runs.id "
        "WHERE runs.status IN ('queued', 'running')"
    )
    stopping = "SELECT job_id FROM runs WHERE status = 'running' AND cancelling"
    stopping_jobs = set(op.get_bind().scalars(sa.text(stopping)))
    names = ("kind", "miner_id", "sector_number", "error")
    calls = [
        {"id": call["id"], "party": "lotus", "owner": "", "name": "", "job_id": call["job_id"]}
        | {"details": {name: call[name] for name in names}, "added_at": call["received_at"]}
        | {"wants": call["job_id"] not in stopping_jobs}
        for call in op.get_bind().execute(sa.text("SELECT * FROM lotus_calls")).mappings()
    ]
    op.bulk_insert(interests, calls)
    op.drop_table("lotus_calls")


def _count_checkpoints() -> None:
    """Whatever a job has stored beside its input is checkpoints."""
    column = sa.Column("checkpoint_bytes", INTEGER, nullable=False, server_default="0")
    op.add_column("jobs", column)
    holding = sa.text(
        "SELECT id, request, stored_bytes FROM jobs WHERE stored_bytes > 0 AND EXISTS "
        "(SELECT 1 FROM partial_results WHERE partial_results.job_id = jobs.id)"
    )
    change = sa.text("UPDATE jobs SET checkpoint_bytes = :size WHERE id = :id")
    for job_id, reference, stored_bytes in op.get_bind().execute(holding).all():
        # A job whose reference is damaged is pruned whole when its input's turn comes.
        with suppress(ValueError, TypeError, LookupError):
            input_bytes = math.prod(json.loads(reference)["arrays"]["request"]["shape"])
            size = max(stored_bytes - input_bytes, 0)
            op.get_bind().execute(change, {"id": job_id, "size": size})
