"""What the payload's exit status and the last line of its journal say about an attempt."""

import json
import os
from pathlib import Path
from typing import Any

from orchestrator.backends.protocol import Phase, State

_FROM_OUTSIDE = {1: "SIGHUP", 2: "SIGINT", 9: "SIGKILL", 15: "SIGTERM"}
_TAIL_BYTES = 4096


def state_after(status: int | None, journal: Path) -> State:
    """`status` is None where nobody saw it. A signal is negative for a child, and 128 more for a container."""
    last = _last_event(journal)
    if last.get("kind") == "end":
        return State(Phase.LOST, "it was stopped from outside") if last.get("stopped") else State(Phase.ENDED)
    if status is None:
        return State(Phase.LOST, "its process is gone")
    signal = -status if status < 0 else status - 128
    if signal in _FROM_OUTSIDE:
        return State(Phase.LOST, f"it was killed from outside ({_FROM_OUTSIDE[signal]})")
    return State(Phase.ENDED, f"the payload exited with status {status}" if status else "")


def is_whole(journal: Path) -> bool:
    return _last_event(journal).get("kind") == "end"


def _last_event(journal: Path) -> dict[str, Any]:
    try:
        with journal.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
            event = json.loads(file.read().splitlines()[-1])
    except (FileNotFoundError, IndexError, ValueError):
        return {}
    return event if isinstance(event, dict) else {}
