"""Sweeps' slots, firings, announcements and messages."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "slots",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("sweep", sa.Text(), nullable=False),
        sa.Column("schedule", sa.Text(), nullable=False),
        sa.Column("at", sa.Float(), nullable=False),
        sa.Column("missed", sa.Integer(), nullable=False),
    )
    op.create_index("ix_slots_order", "slots", ["sweep", "at"])
    op.create_table(
        "firings",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("sweep", sa.Text(), nullable=False, index=True),
        sa.Column("slot", sa.Float()),
        sa.Column("fired_at", sa.Float(), nullable=False),
        sa.Column("run_id", sa.Integer(), sa.ForeignKey("runs.id", ondelete="SET NULL"), index=True),
        sa.Column("owner", sa.Text()),
        sa.Column("kills", sa.Integer(), nullable=False),
        sa.Column("concluded", sa.Boolean(), nullable=False),
        sa.Column("error", sa.Text(), nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "announcements",
        sa.Column("sweep", sa.Text(), primary_key=True),
        sa.Column("key", sa.Text(), primary_key=True),
        sa.Column("suite", sa.Text(), nullable=False),
        sa.Column("environment", sa.Text(), nullable=False),
        sa.Column("recovery", sa.Text(), nullable=False),
        sa.Column("tests", sa.JSON(), nullable=False),
    )
    op.create_table(
        "outbox",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("posted_at", sa.Float(), nullable=False),
        sa.Column("tone", sa.Text(), nullable=False),
        sa.Column("title", sa.Text(), nullable=False),
        sa.Column("body", sa.Text(), nullable=False),
        sa.Column("delivered_to", sa.JSON(), nullable=False),
        sa.Column("error", sa.Text(), nullable=False),
        sqlite_autoincrement=True,
    )
