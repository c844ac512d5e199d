"""Results refer to the work that their tests did, and jobs to the outlines of their files."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column("results", sa.Column("work_id", sa.Integer()))
    for name in ("works", "outlines"):
        op.create_table(
            name,
            sa.Column("id", sa.Integer(), primary_key=True),
            sa.Column("digest", sa.LargeBinary(), nullable=False, unique=True),
            sa.Column("record", sa.LargeBinary(), nullable=False),
        )
    op.create_table(
        "job_outlines",
        sa.Column("job_id", sa.Integer(), sa.ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("outline_id", sa.Integer(), primary_key=True),
        sqlite_with_rowid=False,
    )
