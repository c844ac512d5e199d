"""The tables for sweeps and their notifications."""

from sqlalchemy import JSON, Boolean, Column, ForeignKey, Index, Integer, Table, Text

from orchestrator.store.tables import Moment, metadata

# Every slot up to a sweep's newest row here is settled: fired, missed, or from before its schedule began.
slots = Table(
    "slots",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("sweep", Text, nullable=False),
    Column("schedule", Text, nullable=False),
    Column("at", Moment, nullable=False),
    # A row for missed slots stands for this many, and `at` is the last of them.
    Column("missed", Integer, nullable=False),
    Index("ix_slots_order", "sweep", "at"),
)

firings = Table(
    "firings",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("sweep", Text, nullable=False, index=True),
    Column("slot", Moment),
    Column("fired_at", Moment, nullable=False),
    Column("run_id", Integer, ForeignKey("runs.id", ondelete="SET NULL"), index=True),
    Column("owner", Text),
    Column("kills", Integer, nullable=False, default=0),
    Column("concluded", Boolean, nullable=False, default=False),
    Column("error", Text, nullable=False, default=""),
    Column("by_hand", Boolean, nullable=False, server_default="0"),
    sqlite_autoincrement=True,
)

# What a sweep's readers have been told is wrong, and haven't yet been told is over.
announcements = Table(
    "announcements",
    metadata,
    Column("sweep", Text, primary_key=True),
    Column("key", Text, primary_key=True),
    Column("suite", Text, nullable=False),
    Column("environment", Text, nullable=False),
    Column("recovery", Text, nullable=False),
    Column("tests", JSON, nullable=False),
)

outbox = Table(
    "outbox",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("posted_at", Moment, nullable=False),
    Column("tone", Text, nullable=False),
    Column("title", Text, nullable=False),
    Column("body", Text, nullable=False),
    Column("delivered_to", JSON, nullable=False, default=list),
    Column("error", Text, nullable=False, default=""),
    sqlite_autoincrement=True,
)
