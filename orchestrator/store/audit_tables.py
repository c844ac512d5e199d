"""The tables for audits. Each change here needs a file in `migrations/versions`."""

from sqlalchemy import JSON, Boolean, Column, ForeignKey, Index, Integer, LargeBinary, Table, Text

from orchestrator.store.tables import metadata, part_of

audits = Table(
    "audits",
    metadata,
    part_of("job_id", "jobs", primary_key=True),
    # Whether later jobs inherit from it: not where it has no results, or its probe disproved its environment.
    Column("is_history", Boolean, nullable=False),
    Column("compared_with", JSON),
    Column("source", Text),
    Column("findings", LargeBinary, nullable=False),
    Column("inheritance", LargeBinary, nullable=False),
)

# No key to its run: a person's decision outlives the results that prompted it.
acceptances = Table(
    "acceptances",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("series_id", Integer, ForeignKey("series.id"), nullable=False),
    Column("run_id", Integer, nullable=False),
    Column("key", Text, nullable=False),
    Column("record", LargeBinary, nullable=False),
    Index("ix_acceptances_run", "series_id", "run_id"),
    Index("ix_acceptances_key", "series_id", "key"),
)

# The cache that holds a source can be pruned, so what the audit reads of it is kept here.
definitions = Table(
    "definitions",
    metadata,
    Column("source", Text, primary_key=True),
    Column("record", LargeBinary, nullable=False),
)

# No key to its job: an old id stays findable after the job that first showed the move is pruned.
moves = Table(
    "moves",
    metadata,
    Column("job_id", Integer, primary_key=True),
    Column("new_test_id", Integer, primary_key=True, index=True),
    Column("old_test_id", Integer, nullable=False, index=True),
    sqlite_with_rowid=False,
)

# By the run that first showed the finding, so that an explanation lasts as long as the finding does.
explanations = Table(
    "explanations",
    metadata,
    part_of("first_run_id", "runs", primary_key=True),
    Column("key", Text, primary_key=True),
    Column("record", LargeBinary, nullable=False),
)
