"""What people do is recorded and can be undone, waivers can live in the database, and one job can be cancelled."""

import json
import zlib
from datetime import datetime

import sqlalchemy as sa
from alembic import op

revision = "0016"
down_revision = "0015"


def upgrade() -> None:
    activities = op.create_table(
        "activities",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("action", sa.Text(), nullable=False),
        sa.Column("by", sa.Text(), nullable=False),
        sa.Column("at", sa.Float(), nullable=False),
        sa.Column("why", sa.Text(), nullable=False),
        sa.Column("summary", sa.Text(), nullable=False),
        sa.Column("keys", sa.JSON(), nullable=False),
        sa.Column("run", sa.Integer()),
        sa.Column("in_file", sa.Boolean(), nullable=False),
        sa.Column("undoable", sa.Boolean(), nullable=False),
    )
    subjects = op.create_table(
        "activity_subjects",
        sa.Column("subject", sa.Text(), primary_key=True),
        sa.Column("activity_id", sa.Integer(), sa.ForeignKey("activities.id"), primary_key=True),
    )
    op.create_index("ix_activity_subjects_activity_id", "activity_subjects", ["activity_id"])
    op.create_table(
        "waivers",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("activity_id", sa.Integer(), sa.ForeignKey("activities.id"), nullable=False),
        sa.Column("record", sa.JSON(), nullable=False),
        sqlite_autoincrement=True,
    )
    op.add_column("shards", sa.Column("cancel_requested", sa.Boolean(), nullable=False, server_default="0"))
    op.add_column("acceptances", sa.Column("activity_id", sa.Integer()))
    op.create_index("ix_acceptances_activity_id", "acceptances", ["activity_id"])
    _record_acceptances(activities, subjects)


def _record_acceptances(activities: sa.Table, subjects: sa.Table) -> None:
    """So that those made earlier show on their findings' pages, and can be undone. One command made one activity."""
    connection = op.get_bind()
    commands: dict[tuple[object, ...], dict[int, str]] = {}
    for number, run_id, key, packed in connection.exec_driver_sql(
        "SELECT id, run_id, key, record FROM acceptances ORDER BY id"
    ).all():
        it = json.loads(zlib.decompress(packed))
        if it["by"] != "waivers.toml":
            command = run_id, key.partition("-")[0], it["branch"], it["by"], it["at"], it["why"]
            commands.setdefault(command, {})[number] = key
    for number, ((run_id, topic, branch, by, at, why), made) in enumerate(commands.items(), 1):
        keys = sorted(set(made.values()))
        summary = f"accepted {len(keys)} finding{'s' * (len(keys) > 1)} on {branch}"
        told = {"by": by, "at": datetime.fromisoformat(str(at)).timestamp(), "why": why, "summary": summary}
        op.bulk_insert(
            activities, [{"id": number, "action": "accept", "keys": keys, "in_file": False, "undoable": True, **told}]
        )
        named = [f"run:{run_id}", f"key:{topic}", *(f"key:{key}" for key in keys)]
        op.bulk_insert(subjects, [{"subject": it, "activity_id": number} for it in dict.fromkeys(named)])
        connection.exec_driver_sql("UPDATE acceptances SET activity_id = ? WHERE id = ?", [(number, it) for it in made])
