"""Each job's commit, the commits before it, its CODEOWNERS file, and what people attach to a finding."""

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    op.create_table(
        "origins",
        sa.Column("job_id", sa.Integer(), sa.ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("revision", sa.Text()),
        sa.Column("record", sa.Text(), nullable=False),
        sa.Column("checkout", sa.Text()),
    )
    op.create_table(
        "commits",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("has_files", sa.Boolean(), nullable=False),
        sa.Column("record", sa.LargeBinary(), nullable=False),
    )
    op.create_table(
        "codeowners",
        sa.Column("key", sa.Text(), primary_key=True),
        sa.Column("record", sa.LargeBinary(), nullable=False),
    )
    op.create_table(
        "attachments",
        sa.Column("key", sa.Text(), primary_key=True),
        sa.Column("kind", sa.Text(), primary_key=True),
        sa.Column("branch", sa.Text(), primary_key=True),
        sa.Column("record", sa.LargeBinary(), nullable=False),
    )
    op.execute(
        "INSERT INTO origins (job_id, revision, record) SELECT id, revision, json_object('commit', revision)"
        " FROM (SELECT id, json_extract(lock, '$.source.revision') AS revision FROM jobs) WHERE revision IS NOT NULL"
    )
