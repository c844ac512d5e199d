"""The tables. Each change here needs a file in `migrations/versions`."""

from sqlalchemy import (
    JSON,
    Boolean,
    Column,
    Float,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
)

from orchestrator.model.hosts import Share
from orchestrator.model.records import Partner
from orchestrator.store.columns import Moment, Shaped, part_of

metadata = MetaData()


identity = Table("identity", metadata, Column("token", Text, primary_key=True))

runs = Table(
    "runs",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("label", Text, unique=True),
    Column("branch", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("started_at", Moment, nullable=False, index=True),
    Column("notes", JSON, nullable=False),
    Column("owner", Text, index=True),
    Column("cancel_requested", Boolean, nullable=False, default=False),
    Index("ix_runs_branch", "branch", "started_at"),
    sqlite_autoincrement=True,
)

series = Table(
    "series",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("suite", Text, nullable=False),
    Column("environment", Text, nullable=False),
    # The environment's name without the driver. The series of one suite and family are each other's kin.
    Column("family", Text, nullable=False, server_default=""),
    # What stands for the environment in finding keys, where that isn't its name.
    Column("keyed_as", Text),
    # When the run of its first job began; null in a series from before there were families.
    Column("since", Moment),
    UniqueConstraint("suite", "environment"),
    Index("ix_series_family", "suite", "family"),
)

jobs = Table(
    "jobs",
    metadata,
    Column("id", Integer, primary_key=True),
    part_of("run_id", "runs"),
    Column("series_id", Integer, ForeignKey("series.id"), nullable=False),
    # Copies of the run's, so that one index walks a series in order. A scratch job has no branch.
    Column("branch", Text),
    Column("started_at", Moment, nullable=False),
    Column("status", Text, nullable=False),
    # The version of the rules that its stored findings come from; 0 whenever its results change.
    Column("audited", Integer, nullable=False, default=0),
    Column("partial", Boolean, nullable=False),
    Column("seconds", Float, nullable=False, default=0),
    Column("collected", Integer),
    Column("counts", JSON, nullable=False, default=dict),
    Column("environment", JSON, nullable=False),
    Column("detail", Text, nullable=False),
    Column("notes", JSON, nullable=False),
    # Last, because SQLite reads a row only as far as the columns asked for.
    Column("facts", JSON, nullable=False, default=dict),
    Column("lock", Text),
    Column("spec", Text),
    UniqueConstraint("run_id", "series_id"),
    Index("ix_jobs_history", "series_id", "branch", "started_at", "run_id"),
    Index("ix_jobs_recent", "series_id", "started_at", "run_id"),
    Index("ix_jobs_full", "series_id", "status", "partial"),
    Index("ix_jobs_audited", "audited", "started_at", "run_id"),
    sqlite_autoincrement=True,
)

shards = Table(
    "shards",
    metadata,
    part_of("job_id", "jobs", primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("status", Text, nullable=False),
    Column("detail", Text, nullable=False, server_default=""),
    Column("machines", JSON, nullable=False, server_default="[]"),
    # The rest only where the job has several: its probe's facts, the tests that it found, and what it is split by.
    Column("facts", JSON),
    Column("collection", LargeBinary),
    Column("durations", LargeBinary),
    Column("cancel_requested", Boolean, nullable=False, server_default="0"),
)

# Apart from its job, whose row ends in columns that are too long to read past.
origins = Table(
    "origins",
    metadata,
    part_of("job_id", "jobs", primary_key=True),
    Column("revision", Text),
    Column("record", Text, nullable=False),
    Column("checkout", Text),
)

commits = Table(
    "commits",
    metadata,
    Column("id", Text, primary_key=True),
    Column("has_files", Boolean, nullable=False),
    Column("record", LargeBinary, nullable=False),
)

codeowners = Table(
    "codeowners",
    metadata,
    Column("key", Text, primary_key=True),
    Column("record", LargeBinary, nullable=False),
)

# No key to a run: a finding can stay open for longer than its runs are kept.
attachments = Table(
    "attachments",
    metadata,
    Column("key", Text, primary_key=True),
    Column("kind", Text, primary_key=True),
    Column("branch", Text, primary_key=True),
    Column("record", LargeBinary, nullable=False),
)

attempts = Table(
    "attempts",
    metadata,
    Column("id", Integer, primary_key=True),
    part_of("job_id", "jobs"),
    Column("number", Integer, nullable=False),
    Column("backend", Text, nullable=False),
    Column("host", Text, nullable=False),
    Column("gpus", JSON, nullable=False),
    Column("cores", Integer, nullable=False),
    Column("started_at", Moment, nullable=False),
    Column("ended_at", Moment),
    Column("detail", Text, nullable=False, default=""),
    Column("shard", Integer, nullable=False, server_default="1"),
    Column("share", Shaped(Share)),
    Column("partners", Shaped(list[Partner]), nullable=False, server_default="[]"),
    Column("warm_from", Integer),
    UniqueConstraint("job_id", "number"),
    sqlite_autoincrement=True,
)

leases = Table(
    "leases",
    metadata,
    Column("gpu", Text, primary_key=True),
    Column("seat", Integer, primary_key=True),
    part_of("attempt_id", "attempts"),
)

tests = Table(
    "tests",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("suite", Text, nullable=False),
    Column("node_id", Text, nullable=False),
    UniqueConstraint("suite", "node_id"),
)

# All the text of a result, stored once however many tests and nights repeat it.
remarks = Table(
    "remarks",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("digest", LargeBinary, nullable=False, unique=True),
    Column("reason", Text),
    Column("location", Text),
    Column("cause_type", Text),
    Column("cause_message", Text),
    Column("cause_location", Text),
    # Compressed, because the addresses in a traceback make it a new one every night.
    Column("traceback", LargeBinary),
)

# No second index and no key to tests or remarks: either would double the size of the largest table.
results = Table(
    "results",
    metadata,
    part_of("job_id", "jobs", primary_key=True),
    Column("test_id", Integer, primary_key=True),
    Column("outcome", Integer, nullable=False),
    Column("collector", Boolean, nullable=False),
    Column("attempt", Integer, nullable=False),
    Column("milliseconds", Integer, nullable=False),
    Column("remark_id", Integer),
    Column("work_id", Integer),
    sqlite_with_rowid=False,
)

works, outlines = (
    Table(
        name,
        metadata,
        Column("id", Integer, primary_key=True),
        Column("digest", LargeBinary, nullable=False, unique=True),
        Column("record", LargeBinary, nullable=False),
    )
    for name in ("works", "outlines")
)

job_outlines = Table(
    "job_outlines",
    metadata,
    part_of("job_id", "jobs", primary_key=True),
    Column("outline_id", Integer, primary_key=True),
    sqlite_with_rowid=False,
)

artifacts = Table(
    "artifacts",
    metadata,
    Column("id", Integer, primary_key=True),
    part_of("job_id", "jobs", index=True),
    Column("attempt", Integer, nullable=False),
    Column("kind", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("size", Integer, nullable=False),
    Column("digest", LargeBinary, nullable=False),
    Column("deflated", LargeBinary, nullable=False),
    sqlite_autoincrement=True,
)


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
    Column("standing", LargeBinary),
)

# No key to its job: a closed finding's key keeps working after its runs are pruned.
closures = Table(
    "closures",
    metadata,
    Column("job_id", Integer, primary_key=True),
    Column("key", Text, primary_key=True),
    Column("topic", Text, nullable=False),
    Column("branch", Text, nullable=False),
    Column("at", Float, nullable=False),
    Column("record", LargeBinary, nullable=False),
    Index("ix_closures_key", "key", "at"),
    Index("ix_closures_topic", "topic", "at"),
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
    # The part of the key after the dash, which stands for a rule, a severity and an environment.
    Column("ending", Text),
    # Null for one that came from waivers.toml.
    Column("activity_id", Integer, index=True),
    Index("ix_acceptances_ending", "series_id", "ending"),
    Index("ix_acceptances_run", "series_id", "run_id"),
    Index("ix_acceptances_key", "series_id", "key"),
)

# No keys to runs or jobs, which are pruned.
activities = Table(
    "activities",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("action", Text, nullable=False),
    Column("by", Text, nullable=False),
    Column("at", Moment, nullable=False),
    Column("why", Text, nullable=False),
    Column("summary", Text, nullable=False),
    Column("keys", JSON, nullable=False),
    Column("run", Integer),
    Column("in_file", Boolean, nullable=False),
    Column("undoable", Boolean, nullable=False),
)

activity_subjects = Table(
    "activity_subjects",
    metadata,
    Column("subject", Text, primary_key=True),
    Column("activity_id", Integer, ForeignKey("activities.id"), primary_key=True, index=True),
)

waivers = Table(
    "waivers",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("activity_id", Integer, ForeignKey("activities.id"), nullable=False),
    Column("record", JSON, nullable=False),
    sqlite_autoincrement=True,
)

# Of the acceptances in waivers.toml. These too outlive their runs.
applications = Table(
    "applications",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("series_id", Integer, ForeignKey("series.id"), nullable=False),
    Column("branch", Text, nullable=False),
    Column("record", LargeBinary, nullable=False),
    Index("ix_applications_branch", "series_id", "branch"),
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

bisections = Table(
    "bisections",
    metadata,
    part_of("first_run_id", "runs", primary_key=True),
    Column("key", Text, primary_key=True),
    Column("record", LargeBinary, nullable=False),
)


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
