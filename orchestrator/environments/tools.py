"""Commands that build an environment, and running them on this machine."""

import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.environments.redaction import complaint
from orchestrator.model.errors import Unavailable


@dataclass(frozen=True)
class Command:
    task: str
    """Completes "can't …"."""
    words: Sequence[str]
    variables: Mapping[str, str] = field(default_factory=dict)


def run_tool(task: str, command: Sequence[str | Path], variables: Mapping[str, str], text: str = "") -> str:
    """`task` completes "can't …"; `text` is the tool's input."""
    try:
        done = subprocess.run(
            command, env=variables, input=text, capture_output=True, encoding="utf-8", errors="replace"
        )
    except OSError as error:
        raise Unavailable(f"can't {task}: {error}") from error
    if done.returncode:
        raise Unavailable(f"can't {task}: {complaint(done.stderr) or f'exit status {done.returncode}'}")
    return done.stdout
