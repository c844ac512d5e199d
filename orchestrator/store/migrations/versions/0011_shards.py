"""A job that isn't complete has shards. Attempts, and places in the line for GPUs, belong to one."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.create_table(
        "shards",
        sa.Column("job_id", sa.Integer(), sa.ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("number", sa.Integer(), primary_key=True),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("detail", sa.Text(), nullable=False, server_default=""),
        sa.Column("machines", sa.JSON(), nullable=False, server_default="[]"),
        sa.Column("facts", sa.JSON()),
        sa.Column("collection", sa.LargeBinary()),
        sa.Column("durations", sa.LargeBinary()),
    )
    op.execute(
        "INSERT INTO shards (job_id, number, status, detail)"
        " SELECT id, 1, status, detail FROM jobs WHERE status IN ('queued', 'running')"
    )
    op.add_column("attempts", sa.Column("shard", sa.Integer(), nullable=False, server_default="1"))
    # A place in the line lapses within a minute, so none is worth keeping.
    op.drop_table("waits")
    op.create_table(
        "waits",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("job_id", sa.Integer(), sa.ForeignKey("jobs.id", ondelete="CASCADE"), nullable=False),
        sa.Column("host", sa.Text(), nullable=False),
        sa.Column("gpus", sa.JSON(), nullable=False),
        sa.Column("count", sa.Integer(), nullable=False),
        sa.Column("expires_at", sa.Float(), nullable=False),
        sa.Column("shard", sa.Integer(), nullable=False),
        sa.UniqueConstraint("job_id", "shard", "host"),
    )
