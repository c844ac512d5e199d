"""Series that differ only in the driver form a family, and a firing says whether a server made it."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("series", sa.Column("family", sa.Text(), nullable=False, server_default=""))
    op.add_column("series", sa.Column("keyed_as", sa.Text()))
    op.add_column("series", sa.Column("since", sa.Float()))
    op.execute("UPDATE series SET family = environment")
    op.create_index("ix_series_family", "series", ["suite", "family"])
    op.add_column("firings", sa.Column("by_hand", sa.Boolean(), nullable=False, server_default="0"))
