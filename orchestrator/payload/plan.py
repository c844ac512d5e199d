"""What the runner tells one pytest run: `plan.json` in the round's folder."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .events import own_events

PLAN_FILE = "plan.json"


@dataclass(frozen=True)
class Plan:
    source: str
    args: list[str]
    extra_args: list[str]
    leave_out: list[str]
    done: list[str]
    only: list[str] | None
    fatal_collectors: list[str]
    """Those that crashed or hung in an earlier round."""
    instruments: dict[str, Any]
    simulator: bool
    durations: dict[str, float] = field(default_factory=dict)
    split_collection: bool = False
    sanitizer: list[str] = field(default_factory=list)
    """The compute-sanitizer command that each process which runs tests is under."""

    def write(self, folder: Path) -> None:
        (folder / PLAN_FILE).write_text(json.dumps(vars(self)), encoding="utf-8")


def round_folder() -> Path:
    return own_events().path.parent


def ids_file(worker: str) -> Path:
    """Where collection is split, a worker lists its tests here for the controller, which knows only pytest's ids."""
    return round_folder() / f"{worker}.ids"


_own: Plan | None = None


def use_plan(plan: Plan) -> Plan:
    """Called directly in a pytest that no runner started."""
    global _own
    _own = plan
    return plan


def own_plan() -> Plan:
    """The plan of the run that this pytest process belongs to."""
    return _own or use_plan(Plan(**json.loads((round_folder() / PLAN_FILE).read_text(encoding="utf-8"))))
