"""The folder of an attempt, and `order.json` in it: what the orchestrator tells the payload to do."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

ENTRY = "run_job.py"
CODE_FOLDER = "payload"
PACKAGE = "farm_payload"
SPARE_FOLDER = "spare"
ORDER_FILE = "order.json"
SOURCE_FOLDER = "source"


@dataclass(frozen=True)
class Order:
    """In `args`, `env` and `setup`, `{source}` stands for the job's copy of the source."""

    subdir: str = "."
    """Where pytest starts, under the source folder."""
    args: list[str] = field(default_factory=list)
    extra_args: list[str] = field(default_factory=list)
    """The user's own. A path or node id among them replaces the paths in `args`."""
    leave_out: list[str] = field(default_factory=list)
    """Files and folders that are never collected."""
    pythonpath: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    unset: list[str] = field(default_factory=list)
    """Variables that the job mustn't inherit."""
    secrets: list[str] = field(default_factory=list)
    """The variables whose values the journal masks."""
    setup: list[str] = field(default_factory=list)
    wrapper: list[str] = field(default_factory=list)
    workers: int = 1
    timeout: float = 600
    job_timeout: float = 4 * 3600
    gpus: int = 0
    """How many the job was promised."""
    simulator: bool = False
    done: list[str] = field(default_factory=list)
    """Ids that have an outcome from an earlier attempt. They are neither run nor reported."""
    only: list[str] | None = None
    """Where given, all other ids are neither run nor reported."""
    durations: dict[str, float] = field(default_factory=dict)
    """Seconds that each test took last time, if it ran. A file's id stands for all its tests that aren't listed."""
    shard: int = 1
    shards: int = 1
    """It collects all the tests, and runs only its own. Each shard must get the same `durations`."""
    split_collection: bool = False
    """Whether a worker may leave some test files to the others."""
    independent: list[str] = field(default_factory=list)
    """Classes, files and folders whose tests may be parted under --dist loadscope or loadfile."""
    lazy_gc: bool = False
    instruments: dict[str, Any] = field(default_factory=dict)
    """Those of `session/instruments.py` to load before any test is imported, by name, with their settings."""

    def write(self, folder: Path) -> None:
        (folder / ORDER_FILE).write_text(json.dumps(asdict(self)), encoding="utf-8")

    @classmethod
    def read(cls, folder: Path) -> Order:
        return cls(**json.loads((folder / ORDER_FILE).read_text(encoding="utf-8")))
