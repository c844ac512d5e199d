"""An attempt names the run that began its kernel caches, which only its notes did."""

import json
import zlib

import sqlalchemy as sa
from alembic import op

revision = "0018"
down_revision = "0017"


def upgrade() -> None:
    op.add_column("attempts", sa.Column("warm_from", sa.Integer()))
    execute = op.get_bind().exec_driver_sql
    for job, attempt, deflated in execute("SELECT job_id, attempt, deflated FROM artifacts WHERE kind = 'notes'"):
        for run in json.loads(zlib.decompress(deflated)).get("warm_from", [])[:1]:
            if type(run) is int:
                execute("UPDATE attempts SET warm_from = ? WHERE job_id = ? AND number = ?", (run, job, attempt))
