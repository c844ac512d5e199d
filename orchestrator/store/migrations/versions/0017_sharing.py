"""A GPU has two seats, so that two attempts can share it."""

import sqlalchemy as sa
from alembic import op

revision = "0017"
down_revision = "0016"


def upgrade() -> None:
    op.add_column("attempts", sa.Column("share", sa.JSON()))
    op.add_column("attempts", sa.Column("partners", sa.JSON(), nullable=False, server_default="[]"))
    op.add_column("waits", sa.Column("share", sa.JSON()))
    op.rename_table("leases", "whole_leases")
    op.create_table(
        "leases",
        sa.Column("gpu", sa.Text(), primary_key=True),
        sa.Column("seat", sa.Integer(), primary_key=True),
        sa.Column("attempt_id", sa.Integer(), sa.ForeignKey("attempts.id", ondelete="CASCADE"), nullable=False),
    )
    for seat in (0, 1):
        op.execute(f"INSERT INTO leases SELECT gpu, {seat}, attempt_id FROM whole_leases")
    op.drop_table("whole_leases")
