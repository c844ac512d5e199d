"""Audits, acceptances and what they refer to."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "audits",
        sa.Column("job_id", sa.Integer(), sa.ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("is_history", sa.Boolean(), nullable=False),
        sa.Column("compared_with", sa.JSON()),
        sa.Column("source", sa.Text()),
        sa.Column("findings", sa.LargeBinary(), nullable=False),
        sa.Column("inheritance", sa.LargeBinary(), nullable=False),
    )
    op.create_table(
        "acceptances",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("series_id", sa.Integer(), sa.ForeignKey("series.id"), nullable=False, index=True),
        sa.Column("record", sa.LargeBinary(), nullable=False),
    )
    op.create_table(
        "definitions",
        sa.Column("source", sa.Text(), primary_key=True),
        sa.Column("record", sa.LargeBinary(), nullable=False),
    )
    op.create_table(
        "moves",
        sa.Column("job_id", sa.Integer(), primary_key=True),
        sa.Column("new_test_id", sa.Integer(), primary_key=True, index=True),
        sa.Column("old_test_id", sa.Integer(), nullable=False, index=True),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "explanations",
        sa.Column("first_run_id", sa.Integer(), sa.ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("key", sa.Text(), primary_key=True),
        sa.Column("record", sa.LargeBinary(), nullable=False),
    )
