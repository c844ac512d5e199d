"""Indexes for walks that grew with history, acceptances that can be looked up, and compressed tracebacks."""

import json
import zlib

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.create_index("ix_runs_branch", "runs", ["branch", "started_at"])
    op.drop_index("ix_jobs_audited")
    op.create_index("ix_jobs_audited", "jobs", ["audited", "started_at", "run_id"])
    op.create_index("ix_jobs_recent", "jobs", ["series_id", "started_at", "run_id"])
    op.create_index("ix_jobs_full", "jobs", ["series_id", "status", "partial"])
    _index_acceptances()
    _compress_tracebacks()


def _index_acceptances() -> None:
    connection = op.get_bind()
    stored = connection.exec_driver_sql("SELECT id, series_id, record FROM acceptances").all()
    op.drop_table("acceptances")
    op.create_table(
        "acceptances",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("series_id", sa.Integer(), sa.ForeignKey("series.id"), nullable=False),
        sa.Column("run_id", sa.Integer(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("record", sa.LargeBinary(), nullable=False),
    )
    op.create_index("ix_acceptances_run", "acceptances", ["series_id", "run_id"])
    op.create_index("ix_acceptances_key", "acceptances", ["series_id", "key"])
    for number, series_id, packed in stored:
        record = json.loads(zlib.decompress(packed))
        _, run_id, _ = record["run"]
        row = number, series_id, run_id, record["key"], packed
        connection.exec_driver_sql("INSERT INTO acceptances VALUES (?, ?, ?, ?, ?)", row)


def _compress_tracebacks() -> None:
    op.rename_table("remarks", "plain_remarks")
    op.create_table(
        "remarks",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("digest", sa.LargeBinary(), nullable=False, unique=True),
        sa.Column("reason", sa.Text()),
        sa.Column("location", sa.Text()),
        sa.Column("cause_type", sa.Text()),
        sa.Column("cause_message", sa.Text()),
        sa.Column("cause_location", sa.Text()),
        sa.Column("traceback", sa.LargeBinary()),
    )
    connection = op.get_bind()
    for *rest, traceback in connection.exec_driver_sql("SELECT * FROM plain_remarks"):
        deflated = None if traceback is None else zlib.compress(traceback.encode())
        connection.exec_driver_sql("INSERT INTO remarks VALUES (?, ?, ?, ?, ?, ?, ?, ?)", (*rest, deflated))
    op.drop_table("plain_remarks")
