"""Closed findings are kept by key, and an audit hands on the findings that its job didn't look at."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.add_column("audits", sa.Column("standing", sa.LargeBinary()))
    op.create_table(
        "closures",
        sa.Column("job_id", sa.Integer(), primary_key=True),
        sa.Column("key", sa.Text(), primary_key=True),
        sa.Column("topic", sa.Text(), nullable=False),
        sa.Column("branch", sa.Text(), nullable=False),
        sa.Column("at", sa.Float(), nullable=False),
        sa.Column("record", sa.LargeBinary(), nullable=False),
    )
    op.create_index("ix_closures_key", "closures", ["key", "at"])
    op.create_index("ix_closures_topic", "closures", ["topic", "at"])
