"""Runs git, which must never ask a question or write to a user's checkout."""

import os
import subprocess
from pathlib import Path

from orchestrator.environments.redaction import complaint
from orchestrator.model.errors import Unavailable

# A hook that calls the farm has these set for its own repository.
_BOUND_TO_A_REPOSITORY = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")


class NoAnswer(Unavailable):
    """Git ran out of time."""


def git(folder: Path, *words: str, seconds: float = 60) -> str:
    variables = {name: value for name, value in os.environ.items() if name not in _BOUND_TO_A_REPOSITORY}
    variables |= {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0"}
    try:
        done = subprocess.run(
            ["git", "-C", str(folder), *words],
            env=variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=seconds,
        )
    except FileNotFoundError as error:
        raise Unavailable("git isn't installed") from error
    except subprocess.TimeoutExpired as error:
        raise NoAnswer(f"git got no answer in {seconds:g} s") from error
    if done.returncode:
        raise Unavailable(complaint(done.stderr).removeprefix("fatal: "))
    return done.stdout.strip()


def ask(folder: Path, *words: str) -> str | None:
    """None where git has no answer, as outside a checkout."""
    try:
        return git(folder, *words)
    except Unavailable:
        return None
