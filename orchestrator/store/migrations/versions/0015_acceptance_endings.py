"""Acceptances can be found by their keys' endings, and so by rule."""

import sqlalchemy as sa
from alembic import op

revision = "0015"
down_revision = "0014"


def upgrade() -> None:
    op.add_column("acceptances", sa.Column("ending", sa.Text()))
    op.execute("UPDATE acceptances SET ending = substr(key, instr(key, '-') + 1)")
    op.create_index("ix_acceptances_ending", "acceptances", ["series_id", "ending"])
