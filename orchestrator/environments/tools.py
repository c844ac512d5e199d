"""Runs uv and the conda helper, and makes their errors fit to store: short, and free of credentials."""

import re
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.model.errors import Unavailable

_SECRETS = re.compile(r"(?<=://)[^/\s]+(?=@)|(?<=/t/)[^/\s]+(?=/)")
_MAX_CHARACTERS = 900


def redact(text: str) -> str:
    """Hides the user and password in URLs, and conda's `/t/<token>/`."""
    return _SECRETS.sub("***", text)


def complaint(output: object) -> str:
    text = " ".join(re.sub(r"[│├╰─▶\u00d7]", " ", redact(str(output))).split())
    if len(text) <= _MAX_CHARACTERS:
        return text
    return f"{text[: _MAX_CHARACTERS // 3]} … {text[-2 * _MAX_CHARACTERS // 3 :]}"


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
